//! Names that models' APIs accept. Agents and grants remember them: the result for a given input must never change.

use foldhash::HashSet;
use http::Method;

const MAX_LENGTH: usize = 64;
const HASH_LENGTH: usize = 6;

/// How good a claim an operation has to a name that another has too. The least is the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    ExactId,
    RewrittenId,
    Route,
}

/// From the operation's id, or else from its method and path, as `get_pets_by_id`.
pub(super) fn of_tool(id: Option<&str>, method: &Method, path: &str) -> (String, Claim) {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if let Some(id) = id {
        let name = rewritten(id, is_allowed);
        // An id in another script would leave little or nothing.
        if !name.is_empty() && !id.contains(|c: char| c.is_alphabetic() && !c.is_ascii()) {
            let name = fitted(name, id);
            let claim = if name == id { Claim::ExactId } else { Claim::RewrittenId };
            return (name, claim);
        }
    }
    let route = format!("{} {}", method.as_str().to_ascii_lowercase(), path.replace('{', " by "));
    let name = rewritten(&route, is_allowed);
    (if path.is_ascii() { fitted(name, &route) } else { marked(&name, &route) }, Claim::Route)
}

/// `wire_name` as an argument may be called: `$filter` becomes `filter`, and `ids[]` becomes `ids`.
pub(super) fn of_argument(wire_name: &str) -> String {
    let name = rewritten(wire_name, is_word);
    if name.is_empty() { marked("argument", wire_name) } else { fitted(name, wire_name) }
}

/// The name under `$defs` of what `reference` leads to. `home` starts the references to named schemas.
pub(super) fn of_definition(reference: &str, home: &str) -> String {
    match reference.strip_prefix(home).filter(|name| (1..200).contains(&name.len()) && name.chars().all(is_word)) {
        Some(name) => name.to_owned(),
        None => marked(&rewritten(reference.rsplit('/').next().unwrap_or_default(), is_word), reference),
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// Each run of other characters becomes one `_`, or at either end nothing.
fn rewritten(text: &str, is_allowed: impl Fn(char) -> bool) -> String {
    text.split(|c| !is_allowed(c)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn fitted(name: String, original: &str) -> String {
    if name.len() > MAX_LENGTH { marked(&name, original) } else { name }
}

/// The start of `name`, which is ASCII, and a hash of what sets it apart.
pub(super) fn marked(name: &str, distinction: &str) -> String {
    let stem = &name[..name.len().min(MAX_LENGTH - HASH_LENGTH - 1)];
    format!("{stem}_{}", &blake3::hash(distinction.as_bytes()).to_hex()[..HASH_LENGTH])
}

/// The argument names that one tool has given out. Conditions take names that differ only in case for the same.
#[derive(Default)]
pub(super) struct Taken(HashSet<String>);

impl Taken {
    /// `name` if it is free, or else with its `place` before it.
    pub fn take(&mut self, name: String, place: &str, wire_name: &str) -> Option<String> {
        if self.0.insert(name.to_ascii_lowercase()) {
            return Some(name);
        }
        let placed = format!("{place}_{name}");
        let choices = [fitted(placed.clone(), &placed), marked(&placed, wire_name)];
        choices.into_iter().find(|name| self.0.insert(name.to_ascii_lowercase()))
    }
}
