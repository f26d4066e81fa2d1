//! The values inside statements: YAML, lists, commands and tables.

use serde_json::{Map, Value};

use super::{Mistake, form};

const MAX_ROWS: usize = 1000;

pub type Members = Map<String, Value>;

/// Reads YAML 1.2, in which `no` and `1_000` are texts.
pub fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    // A file has many small documents, so what aliases may repeat is bound to each one's own size.
    let size = 16 * (text.len() + 16);
    let options = serde_saphyr::options! {
        strict_booleans: true,
        allow_numeric_underscores: false,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_total_scalar_bytes: size },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: text.len() },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// A value as YAML reads it. What is no YAML, such as `"C:\dir"` or `#1`, is text.
pub fn value(text: &str) -> Value {
    let read = yaml(text).ok().filter(|_| !text.starts_with('#'));
    read.unwrap_or_else(|| unquote(text).into())
}

pub fn unquote(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Splits at each `separator` outside quotes. A comma inside brackets does not split either.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let (mut start, mut quoted_until, mut depth) = (0, 0, 0_usize);
    // An apostrophe inside a word opens nothing.
    let mut may_open = true;
    for (at, character) in text.char_indices() {
        match character {
            _ if at < quoted_until => {}
            '"' | '\'' if may_open => {
                quoted_until = form::quoted(&text[at..]).map_or(0, |(_, after)| text.len() - after.len());
            }
            '[' | '{' if separator == ',' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ if character == separator && depth == 0 => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
        may_open = character == separator || "=[{,:".contains(character) || (may_open && character == ' ');
    }
    parts.push(text[start..].trim());
    parts
}

/// Texts with commas between them, each with or without quotes.
pub fn list(text: &str) -> Vec<String> {
    split(text, ',').into_iter().map(unquote).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// A command's words. No shell reads them: quotes keep a word together, and a backslash is itself.
pub fn command(text: &str) -> Result<Vec<String>, Mistake> {
    let mut words = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut word = String::new();
        while let Some(first) = rest.chars().next().filter(|first| !first.is_whitespace()) {
            let (part, after) = match first {
                '"' | '\'' => form::quoted(rest).ok_or("a quote in the command is not closed")?,
                _ => rest.split_at(first.len_utf8()),
            };
            word += part;
            rest = after;
        }
        words.push(word);
        rest = rest.trim_start();
    }
    Ok(words)
}

/// The rows of a table, taken line by line.
#[derive(Default)]
pub struct Table {
    columns: Vec<String>,
    pub rows: Vec<Members>,
}

impl Table {
    pub fn add(&mut self, line: &str) -> Result<(), Mistake> {
        const LONGEST_COLUMN_NAME: usize = 128;
        let inner = line.strip_prefix('|').and_then(|line| line.strip_suffix('|'));
        let cells = split(inner.ok_or("a row starts and ends with `|`")?, '|');
        // Markdown has such a line under the header.
        let is_rule = |cell: &&str| cell.contains("--") && cell.chars().all(|it| matches!(it, '-' | ':'));
        if self.columns.is_empty() {
            self.columns = cells.iter().map(|cell| unquote(cell).into()).collect();
            let names: std::collections::HashSet<_> = self.columns.iter().collect();
            let is_unfit = |name: &&String| name.is_empty() || name.len() > LONGEST_COLUMN_NAME;
            if names.len() < cells.len() || names.iter().any(is_unfit) {
                return Err("each column needs a short name of its own".into());
            }
        } else if cells.len() != self.columns.len() {
            return Err(format!("this row has {} cells, and the header {}", cells.len(), self.columns.len()).into());
        } else if self.rows.len() == MAX_ROWS {
            return Err(Mistake::new(format!("a table has at most {MAX_ROWS} rows"), "split it over several tests"));
        } else if !(self.rows.is_empty() && cells.iter().all(is_rule)) {
            self.rows.push(self.columns.iter().cloned().zip(cells.into_iter().map(value)).collect());
        }
        Ok(())
    }
}
