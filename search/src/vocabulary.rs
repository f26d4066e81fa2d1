//! What is known of English, and of how APIs name things.

use std::{borrow::Cow, sync::LazyLock};

use foldhash::{HashMap, HashSet};

use crate::words::term;

/// They are neither indexed nor looked for.
const STOP_WORDS: &str = "about also am an and any anything are as at be because been being both but by can could did do \
    does doing don either even for from had has have having he hello her here hers hey hi him his how if in into is it its \
    just kindly ll may me might more most much must my myself nor not of on onto or our ours please quite re really shall \
    she should so some someone something such than thank thanks that the their theirs them then there these they this \
    those through to too upon us ve very was we were what when where whether which while who whom whose why will with \
    would you your yours";

/// The words of asking, and others that fit nearly any tool. Terse descriptions lack them, so they look rare, and would
/// count for more than the word that matters. They still decide between tools that are otherwise alike.
const VAGUE_WORDS: &str = "ability able access accurate across additional advanced after all allow along among another \
    app appreciate around ask assist available based before best better between capability certain come comprehensive \
    consider curious current data depth detail different diverse during each easily easy effectively enable engage \
    enhance ensure essential every example experience explore extensive feature find first gather give go good great \
    help high idea important improve include information innovative insight interested know last latest let like look \
    lot make many need new next no now obtain offer one online only option other out over own particular plugin \
    popular possible potential practical prefer provide range receive recent recommend regarding related relevant \
    reliable require right see seek several specific suggest support sure take technique tell thing think throughout \
    today tool top try unique up use utilize various want way well wide wish within without wonder";
const VAGUE: f32 = 0.5;

/// Adjectives, adverbs and participles say less than the nouns and verbs beside them.
const MODIFIER_ENDINGS: &[&str] = &["ly", "ing", "ed", "ive", "ful", "ous", "able"];
const MODIFIER: f32 = 0.7;

/// Each line holds words that stand for each other in the names of operations.
const SYNONYMS: &[&str] = &[
    "create add new make insert post",
    "delete remove erase destroy",
    "update edit modify change patch",
    "get read fetch retrieve show view",
    "list show",
    "search find query lookup",
    "write save",
    "run execute exec",
    "rename move",
    "repository repo",
    "organization organisation org",
    "directory folder dir",
    "document doc",
    "database db",
    "environment env",
    "message msg",
    "kubernetes k8s",
    "issue ticket",
    "email mail",
    "image picture photo",
];

/// Short forms of several words.
const ABBREVIATIONS: &[(&str, &str)] = &[("pr", "pull request"), ("prs", "pull request"), ("mr", "merge request")];

pub(crate) fn is_stop_word(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    WORDS.contains(word)
}

/// How much a word of a query says about the tool that is wanted, from 0 to 1.
pub(crate) fn worth_of(word: &str, its_term: &str) -> f32 {
    static TERMS: LazyLock<HashSet<Cow<'_, str>>> = LazyLock::new(|| VAGUE_WORDS.split(' ').filter_map(term).collect());
    if TERMS.contains(its_term) {
        VAGUE
    } else if MODIFIER_ENDINGS.iter().any(|ending| word.len() > ending.len() + 3 && word.ends_with(ending)) {
        MODIFIER
    } else {
        1.0
    }
}

/// The words that this one is short for.
pub(crate) fn spelled_out(word: &str) -> impl Iterator<Item = &'static str> {
    ABBREVIATIONS.iter().find(|(short, _)| *short == word).into_iter().flat_map(|(_, words)| words.split(' '))
}

/// The other terms that may stand for this one.
pub(crate) fn synonyms(of: &str) -> &'static [String] {
    static TERMS: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
        let mut all = HashMap::<_, Vec<_>>::default();
        for line in SYNONYMS {
            let terms: Vec<String> = line.split(' ').filter_map(term).map(Into::into).collect();
            for one in &terms {
                all.entry(one.clone()).or_default().extend(terms.iter().filter(|other| *other != one).cloned());
            }
        }
        all
    });
    TERMS.get(of).map_or(&[], Vec::as_slice)
}
