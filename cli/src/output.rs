//! Printing: data on stdout, the rest on stderr. Text from outside cannot steer the terminal, and
//! a reader that goes away ends the command quietly. Use these in place of `println!`.

use std::{
    borrow::Cow,
    fmt::{self, Display, Write as _},
    io::{self, Write as _},
};

use serde::Serialize;

/// Whoever read stdout has gone, as `head` does.
#[derive(Debug)]
pub struct ClosedPipe;

impl Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for ClosedPipe {}

/// Prints data for people. Line breaks and tabs stay.
pub fn line(text: impl Display) -> anyhow::Result<()> {
    write_line(&escape(&text.to_string(), &['\n', '\t']))
}

/// Prints a remark on stderr. Line breaks and tabs stay.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string(), &['\n', '\t']));
}

/// Prints one indented JSON document.
pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    write_json(&serde_json::to_string_pretty(value)?)
}

/// Prints JSON text. serde_json leaves some controls raw; they occur only in strings, where an escape means the same.
pub fn write_json(json: &str) -> anyhow::Result<()> {
    write_line(&escape(json, &['\n', '\r', '\t']))
}

fn write_line(text: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{text}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// `text` on one line, with nothing in it that a terminal would act on.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape(text, &[])
}

/// Spells out control characters, other than `keep`, and the marks that reorder text.
fn escape<'a>(text: &'a str, keep: &[char]) -> Cow<'a, str> {
    let steers = |c: char| {
        (c.is_control() && !keep.contains(&c)) || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' if steers(c) => escaped.push_str("\\n"),
            c if steers(c) => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped.into()
}

/// Aligned columns under a header. An empty cell shows as `-`, so that `awk` counts fields right.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.row(header);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cell = |text: &str| if text.is_empty() { "-".to_owned() } else { plain(text).into_owned() };
        self.rows.push(cells.into_iter().map(|text| cell(text.as_ref())).collect());
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest =
            |column| self.rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
        let widths: Vec<usize> = (0..columns).map(|column| widest(column).unwrap_or(0)).collect();
        let lines = self.rows.iter().map(|row| {
            let padded =
                row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        });
        write_line(&lines.collect::<Vec<_>>().join("\n"))
    }
}
