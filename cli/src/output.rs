//! Printing: data on stdout, the rest on stderr. Text from outside cannot steer the terminal, and
//! a reader that goes away ends the command quietly. Use these in place of `println!`.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, IsTerminal, Write as _},
    process::ExitCode,
};

use audit::escape_controls;
use serde::Serialize;

/// The reader of stdout has closed the pipe, as `head` does. `main` turns this into a quiet success.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

/// Treats a closed pipe as success, for a command that has more to do, or whose exit code matters, even if nobody reads
/// its output.
pub fn ignore_closed_pipe(printed: anyhow::Result<()>) -> anyhow::Result<()> {
    printed.or_else(|error| if error.is::<ClosedPipe>() { Ok(()) } else { Err(error) })
}

/// The exit code of a command that checks something. A closed pipe does not turn a failed check into a success.
pub fn verdict(printed: anyhow::Result<()>, has_passed: bool) -> anyhow::Result<ExitCode> {
    ignore_closed_pipe(printed).map(|()| exit_code(has_passed))
}

pub fn exit_code(has_passed: bool) -> ExitCode {
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints data for people. Line breaks and tabs stay.
pub fn line(text: impl Display) -> anyhow::Result<()> {
    write_line(&escape_controls(&text.to_string(), &['\n', '\t']))
}

/// Prints a remark on stderr. Line breaks and tabs stay.
pub fn note(text: impl Display) {
    // With stderr gone there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{}", escape_controls(&text.to_string(), &['\n', '\t']));
}

/// Prints one indented JSON document.
pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    write_json(&serde_json::to_string_pretty(value)?)
}

/// Prints JSON text. serde_json leaves some controls raw; they occur only in strings, where an escape means the same.
pub fn write_json(json: &str) -> anyhow::Result<()> {
    write_line(&escape_controls(json, &['\n', '\r', '\t']))
}

/// Prints labelled lines. One with no text is left out.
pub fn labelled_lines<'a>(lines: impl IntoIterator<Item = (&'a str, String)>) -> anyhow::Result<()> {
    let mut lines = lines.into_iter().filter(|(_, text)| !text.is_empty());
    lines.try_for_each(|(label, text)| write_line(&format!("  {label:<10} {}", plain(&text))))
}

/// Prints a line of our own in a colour, if stdout is a terminal.
pub fn styled(colour: Colour, text: &str) -> anyhow::Result<()> {
    write_line(&Painter::of(&io::stdout()).apply(colour, &escape_controls(text, &['\n'])))
}

fn write_line(text: &str) -> anyhow::Result<()> {
    write_safe(&[text, "\n"].concat())
}

/// Prints text that is known to hold nothing for a terminal to act on, and adds no line break.
pub fn write_safe(text: &str) -> anyhow::Result<()> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// `text` on one line, with nothing in it that a terminal would act on.
pub fn plain(text: &str) -> Cow<'_, str> {
    escape_controls(text, &[])
}

/// A text style. The values are ANSI SGR codes.
#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

/// Colours text for a terminal that wants it, and for nothing else.
#[derive(Clone, Copy)]
pub struct Painter(bool);

impl Painter {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        Self(stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb")
    }

    pub fn apply(self, colour: Colour, text: &str) -> String {
        if self.0 { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.into() }
    }
}

/// Aligned columns under a header. An empty cell shows as `-`, so that `awk` counts fields right.
pub struct Table {
    rows: Vec<Vec<String>>,
    /// The width of each column: that of its widest cell so far.
    widths: Vec<usize>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self { rows: Vec::new(), widths: Vec::new() };
        table.row(header);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cell = |text: &str| if text.is_empty() { "-".to_owned() } else { plain(text).into_owned() };
        let row: Vec<_> = cells.into_iter().map(|text| cell(text.as_ref())).collect();
        self.widths.resize(self.widths.len().max(row.len()), 0);
        self.widths.iter_mut().zip(&row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        self.rows.push(row);
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let lines = self.rows.iter().map(|row| {
            let cells = row.iter().zip(&self.widths);
            let padded = cells.map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.chars().count()));
            padded.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
        });
        write_safe(&lines.collect::<String>())
    }

    /// Prints the rows so far and forgets them, for a table that streams. Its columns only ever widen.
    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.print()?;
        self.rows.clear();
        Ok(())
    }
}
