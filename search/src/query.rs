//! Ranks the tools of several indexes for one query.

use foldhash::HashMap;

use crate::{
    index::{Index, Term},
    vocabulary::{spelled_out, synonyms, worth_of},
    words::{each_word, term},
};

/// What follows is not read.
pub const MAX_QUERY_CHARS: usize = 1000;
const MAX_TERMS: usize = 48;
/// How many of a query's unknown words are taken for slips of the keyboard. Each costs a walk through the terms.
const MAX_CORRECTED: usize = 4;
/// A shorter term starts too many others.
const MIN_PREFIX: usize = 4;
const MIN_CORRECTED: usize = 4;

/// How much each kind of near match counts, where the term itself counts 1.
const SYNONYM: f32 = 0.6;
const PREFIX: f32 = 0.6;
const CORRECTION: f32 = 0.4;
/// How much more a term counts that the query repeats.
const REPEATED: f32 = 1.3;
/// How much less each term counts than the one before. A long query says first what it wants, and then why.
const FADING: f32 = 0.03;

/// One index, and for each of its tools whether the searcher may see it.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub index: &'a Index,
    pub visible: &'a [bool],
}

/// A tool that was found: the number of its part, and its number in that index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub part: usize,
    pub tool: usize,
}

pub struct Query<'a> {
    /// The whole text, in case it is a tool's name.
    name: &'a str,
    terms: Vec<Wanted>,
}

/// A term of the query, and how much it counts.
struct Wanted {
    text: String,
    worth: f32,
}

/// A term of one index that stands for a term of the query.
struct Match<'a> {
    part: usize,
    term: &'a Term,
    worth: f32,
}

impl<'a> Query<'a> {
    pub fn new(text: &'a str) -> Self {
        let text = text.char_indices().nth(MAX_QUERY_CHARS).map_or(text, |(end, _)| &text[..end]);
        let mut terms = Vec::<Wanted>::new();
        let mut add = |word: &str| {
            let Some(text) = term(word).filter(|_| terms.len() < MAX_TERMS) else { return };
            let worth = worth_of(word, &text) / (1.0 + FADING * terms.len() as f32);
            match terms.iter_mut().find(|known| known.text == text) {
                Some(known) => known.worth = known.worth.max(worth * REPEATED),
                None => terms.push(Wanted { text: text.into(), worth }),
            }
        };
        each_word(text, |word| {
            add(word);
            spelled_out(word).for_each(&mut add);
        });
        Self { name: text.trim_matches(|c: char| c.is_whitespace() || "\"'`".contains(c)), terms }
    }

    /// Whether it has no word to look for. It then finds every tool, in the order of the lists.
    pub fn is_blank(&self) -> bool {
        self.terms.is_empty()
    }

    /// Whether the whole query is this name.
    pub fn is_name(&self, name: &str) -> bool {
        self.name == name
    }

    /// The best `limit` tools, best first. Those that the query names come before all others.
    pub fn search(&self, parts: &[Part<'_>], limit: usize) -> Vec<Hit> {
        let scores = self.scores(parts);
        let mut hits = self.named(parts, &scores);
        hits.truncate(limit);
        let others: Vec<_> = if self.is_blank() { visible(parts).take(limit).collect() } else { best(&scores, limit) };
        for hit in others {
            if hits.len() < limit && !hits.contains(&hit) {
                hits.push(hit);
            }
        }
        hits
    }

    /// For a name that is no tool's: the tools that it was most likely meant for.
    pub fn nearest_names(&self, parts: &[Part<'_>], limit: usize) -> Vec<Hit> {
        const CANDIDATES: usize = 30;
        const COMPARED_CHARS: usize = 128;
        let plain = |name: &str| name.chars().take(COMPARED_CHARS).flat_map(char::to_lowercase).collect::<String>();
        let asked = plain(self.name);
        let distance = |name: &str| strsim::osa_distance(&asked, &plain(name));
        let mut hits = self.search(parts, CANDIDATES);
        // A slip of a few letters tells more than the words do. Beyond that, their order stands.
        let far = asked.len() / 4 + 1;
        hits.sort_by_cached_key(|hit| {
            parts[hit.part].index.names_of(hit.tool).map(distance).into_iter().fold(far, usize::min)
        });
        hits.truncate(limit);
        hits
    }

    /// An exposed name goes before an upstream's own, and that before another letter case.
    fn named(&self, parts: &[Part<'_>], scores: &[Vec<f32>]) -> Vec<Hit> {
        let lower = self.name.to_lowercase();
        let mut hits = Vec::new();
        for (number, part) in parts.iter().enumerate() {
            hits.extend(
                part.index.named(&lower).filter(|tool| part.shows(*tool)).map(|tool| Hit { part: number, tool }),
            );
        }
        hits.dedup();
        let rank = |hit: &Hit| parts[hit.part].index.names_of(hit.tool).map(|name| name != self.name);
        let score = |hit: &Hit| scores[hit.part][hit.tool];
        hits.sort_by(|a, b| rank(a).cmp(&rank(b)).then(score(b).total_cmp(&score(a))));
        hits
    }

    /// For each part, each tool's score. A tool that is not visible has 0.
    fn scores(&self, parts: &[Part<'_>]) -> Vec<Vec<f32>> {
        let mut scores: Vec<_> = parts.iter().map(|part| vec![0.0; part.index.len()]).collect();
        // What the present term has added to each score. A tool gets the best of its matches, and not their sum.
        let mut added = scores.clone();
        let total = parts.iter().map(|part| part.visible.iter().filter(|it| **it).count()).sum::<usize>() as f32;
        let rarity = |tools: usize| (1.0 + (total - tools as f32 + 0.5) / (tools as f32 + 0.5)).ln();
        let mut corrections = 0..MAX_CORRECTED;
        for Wanted { text: wanted, worth: own_worth } in &self.terms {
            let mut matches = matches_of(wanted, parts);
            let mut counts = count(&matches, parts);
            if counts.values().all(|tools| *tools == 0) && is_correctable(wanted) && corrections.next().is_some() {
                matches = corrections_of(wanted, parts);
                counts = count(&matches, parts);
            }
            // A rare near match must not outrank the common word that was asked for.
            let own_count = counts.get(&**wanted).copied().unwrap_or_default();
            for Match { part, term, worth } in &matches {
                let worth = own_worth * worth * rarity(counts[&*term.text].max(own_count));
                let (scores, added, part) = (&mut scores[*part], &mut added[*part], parts[*part]);
                for posting in term.postings.iter().filter(|posting| part.shows(posting.tool as usize)) {
                    let tool = posting.tool as usize;
                    let gain = (worth * posting.weight - added[tool]).max(0.0);
                    scores[tool] += gain;
                    added[tool] += gain;
                }
            }
            added.iter_mut().for_each(|added| added.fill(0.0));
        }
        scores
    }
}

impl Part<'_> {
    fn shows(&self, tool: usize) -> bool {
        self.visible.get(tool) == Some(&true)
    }
}

fn visible<'p>(parts: &'p [Part<'p>]) -> impl Iterator<Item = Hit> {
    parts.iter().enumerate().flat_map(|(number, part)| {
        (0..part.index.len()).filter(|tool| part.shows(*tool)).map(move |tool| Hit { part: number, tool })
    })
}

/// The term itself, its synonyms, and the terms that it starts or starts with: `config` and `configuration`.
fn matches_of<'a>(wanted: &str, parts: &[Part<'a>]) -> Vec<Match<'a>> {
    let mut matches = Vec::new();
    let synonyms = synonyms(wanted);
    for (part, Part { index, .. }) in parts.iter().enumerate() {
        let mut add = |term: Option<&'a Term>, worth| matches.extend(term.map(|term| Match { part, term, worth }));
        add(index.term(wanted), 1.0);
        synonyms.iter().for_each(|synonym| add(index.term(synonym), SYNONYM));
        if is_plain_word(wanted) && wanted.len() >= MIN_PREFIX {
            let longer = index.terms_from(wanted).filter(|term| term.text.len() > wanted.len());
            longer.for_each(|term| add(Some(term), PREFIX));
            (MIN_PREFIX..wanted.len()).for_each(|length| add(index.term(&wanted[..length]), PREFIX));
        }
    }
    matches
}

fn is_plain_word(term: &str) -> bool {
    term.bytes().all(|byte| byte.is_ascii_lowercase())
}

fn is_correctable(term: &str) -> bool {
    is_plain_word(term) && term.len() >= MIN_CORRECTED
}

/// The terms that differ by one letter that is missing, added, wrong or swapped. The first letter is rarely the one.
fn corrections_of<'a>(wanted: &str, parts: &[Part<'a>]) -> Vec<Match<'a>> {
    let mut matches = Vec::new();
    for (part, Part { index, .. }) in parts.iter().enumerate() {
        let near = index.terms_from(&wanted[..1]).filter(|term| is_one_slip(wanted.as_bytes(), term.text.as_bytes()));
        matches.extend(near.map(|term| Match { part, term, worth: CORRECTION }));
    }
    matches
}

/// An edit distance of at most 1, without the table that working out a distance takes.
pub(crate) fn is_one_slip(a: &[u8], b: &[u8]) -> bool {
    let same = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    match (&a[same..], &b[same..]) {
        ([], rest) | (rest, []) => rest.len() <= 1,
        ([x, y, a @ ..], [v, w, b @ ..]) if (x, y) == (w, v) && a == b => true,
        (a, b) => a[1..] == b[1..] || a[1..] == *b || *a == b[1..],
    }
}

/// How many visible tools have each of the matched terms.
fn count<'a>(matches: &[Match<'a>], parts: &[Part<'_>]) -> HashMap<&'a str, usize> {
    let mut counts = HashMap::default();
    for Match { part, term, .. } in matches {
        let tools = term.postings.iter().filter(|posting| parts[*part].shows(posting.tool as usize)).count();
        *counts.entry(&*term.text).or_default() += tools;
    }
    counts
}

/// Among equals, the first in the lists.
fn best(scores: &[Vec<f32>], limit: usize) -> Vec<Hit> {
    let mut best = Vec::<(f32, Hit)>::new();
    let mut least = 0.0;
    for (part, scores) in scores.iter().enumerate() {
        for (tool, &score) in scores.iter().enumerate() {
            if score > least {
                best.insert(best.partition_point(|(other, _)| *other >= score), (score, Hit { part, tool }));
                best.truncate(limit);
                least = best.last().filter(|_| best.len() == limit).map_or(0.0, |(score, _)| *score);
            }
        }
    }
    best.into_iter().map(|(_, hit)| hit).collect()
}
