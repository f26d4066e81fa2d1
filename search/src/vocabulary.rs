//! What is known of English, and of how APIs name things.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};

use crate::words::term;

const STOP_WORDS: &str = "about after also am an and any are as at be because been before being both but by can could did \
    do does doing don for from had has have having he her here hers him his how if in into is it its just ll me might \
    more most must my myself need no nor not of on only or other our ours please re really shall she should so some \
    such than that the their theirs them then there these they this those through to too us ve very want was we were \
    what when where whether which while who whom whose why will with would you your yours";

/// Each line holds words that stand for each other in the names of operations.
const SYNONYMS: &[&str] = &[
    "create add new make",
    "delete remove erase",
    "update edit modify change patch",
    "get read fetch retrieve show view",
    "search find query lookup",
    "repository repo",
    "organization org",
    "directory folder dir",
    "image picture photo",
];

pub(crate) fn is_stop_word(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP_WORDS.split_whitespace().collect());
    WORDS.contains(word)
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
