//! What names may look like. Each error finishes the sentence "the name …".

/// Whether `name` is the gateway's own or its built-in tool's, which no command gives to an upstream.
pub fn is_reserved(name: &str) -> bool {
    ["toolweir", "list_toolsets"].iter().any(|reserved| reserved.eq_ignore_ascii_case(name))
}

/// A name made from any text: its words, joined by hyphens and cut to `longest` bytes.
pub fn legal_name(text: &str, longest: usize) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");
    name.truncate(longest);
    name.trim_end_matches('-').into()
}

/// Clients refuse longer tool names.
const MAX_TOOL_NAME: usize = 64;

fn fits(name: &str, longest: usize, punctuation: &[u8]) -> bool {
    (1..=longest).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || punctuation.contains(&b))
}

pub const MAX_UPSTREAM_NAME: usize = 32;
/// What follows `/mcp/` in the path where tools are searched. No upstream can have this name.
pub const SEARCH_ENDPOINT: &str = "_search";

/// Checks an upstream's name. The rules make `<upstream>__<tool>` split in exactly one way.
pub fn check_upstream(name: &str) -> Result<(), &'static str> {
    if !fits(name, MAX_UPSTREAM_NAME, b"_-") {
        Err("must be 1 to 32 letters, digits, `-` or `_`")
    } else if name.contains("__") || name.starts_with('_') || name.ends_with('_') {
        Err("cannot hold `__`, or start or end with `_`: `__` joins it to a tool's name")
    } else {
        Ok(())
    }
}

/// Checks the name of a grant, a key or a secret.
pub fn check_entry(name: &str) -> Result<(), &'static str> {
    fits(name, 64, b"_-.@+").then_some(()).ok_or("must be 1 to 64 letters, digits, or any of `-_.@+`")
}

pub(crate) fn check_alias(upstream: &str, alias: &str) -> Result<(), String> {
    let longest = MAX_TOOL_NAME.saturating_sub(upstream.len() + "__".len());
    fits(alias, longest, b"_-")
        .then_some(())
        .ok_or_else(|| format!("must be 1 to {longest} letters, digits, `-` or `_`"))
}

/// Checks the name of a database or a table, which goes into SQL.
pub(crate) fn check_identifier(name: &str) -> Result<(), &'static str> {
    let sound = fits(name, 128, b"_") && !name.starts_with(|c: char| c.is_ascii_digit());
    sound.then_some(()).ok_or("must be letters, digits or `_`, and not start with a digit")
}
