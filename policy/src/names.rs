//! The names under which `/mcp` offers tools and prompts.

use std::collections::BTreeMap;

use config::Name;

use crate::grant::fingerprint;

const MAX_LENGTH: usize = 64;
/// Clients add up to 18 characters of their own.
const SHORTENED_LENGTH: usize = 46;
/// How much of an upstream's name a shortened name keeps.
const SHORTENED_UPSTREAM: usize = 32;
const HASH_LENGTH: usize = 6;

/// The offered names of one upstream's tools, or of its prompts.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Exposed {
    /// One for each given name, in order. `None` where it is part of a collision.
    pub names: Vec<Option<String>>,
    pub collisions: Vec<Collision>,
}

/// Names that would be offered as one. None of them is, since a call could mean any.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{originals:?} would all be offered as `{exposed}`, so none is: tell them apart with `aliases`")]
pub struct Collision {
    pub exposed: String,
    pub originals: Vec<String>,
}

/// A name that is given twice does not collide with itself.
pub fn expose<'a>(upstream: &str, aliases: &BTreeMap<Name, Name>, names: impl IntoIterator<Item = &'a str>) -> Exposed {
    let names: Vec<_> = names.into_iter().map(|name| (name, exposed_name(upstream, aliases, name))).collect();
    let mut owners = BTreeMap::<&str, Vec<&str>>::new();
    for (name, exposed) in &names {
        owners.entry(exposed).or_default().push(name);
    }
    owners.retain(|_, originals| {
        originals.sort_unstable();
        originals.dedup();
        originals.len() > 1
    });
    let collision = |(exposed, originals): (&&str, &Vec<&str>)| Collision {
        exposed: (*exposed).to_owned(),
        originals: originals.iter().map(|name| (*name).to_owned()).collect(),
    };
    Exposed {
        names: names.iter().map(|(_, exposed)| (!owners.contains_key(&**exposed)).then(|| exposed.clone())).collect(),
        collisions: owners.iter().map(collision).collect(),
    }
}

/// `<upstream>__<name>` within `[A-Za-z0-9_-]{1,64}`. Agents and their permissions remember these:
/// the result for a given input must never change.
pub fn exposed_name(upstream: &str, aliases: &BTreeMap<Name, Name>, name: &str) -> String {
    let name = aliases.get(name).map_or(name, |alias| alias);
    let plain = format!("{upstream}__{name}");
    if plain.len() <= MAX_LENGTH && plain.chars().all(is_allowed) {
        return plain;
    }
    let suffix = suffix(upstream, name);
    let mut stem: String = rewrite(&plain).collect();
    if stem.len() + suffix.len() > MAX_LENGTH {
        let parts = rewrite(upstream).take(SHORTENED_UPSTREAM).chain("__".chars()).chain(rewrite(name));
        stem = parts.take(SHORTENED_LENGTH - suffix.len()).collect();
    }
    stem + &suffix
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn rewrite(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|c| if is_allowed(c) { c } else { '_' })
}

fn suffix(upstream: &str, name: &str) -> String {
    let quotients = std::iter::successors(Some(fingerprint([upstream, name])), |rest| Some(rest / 36));
    let digits = quotients.filter_map(|rest| char::from_digit((rest % 36) as u32, 36));
    std::iter::once('_').chain(digits.take(HASH_LENGTH)).collect()
}
