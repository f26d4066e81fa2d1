//! Rows and statistics as JSON Lines and CSV. Callers' text can act on neither a spreadsheet nor a terminal.

use std::{borrow::Cow, fmt::Write};

use serde::Serialize;

use crate::{Field, Line, Row, row::Number};

/// A file format for exported rows and statistics.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    JsonLines,
    Csv,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::JsonLines => "application/jsonl",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// What comes once, before any [`Format::rows`].
    pub fn header(self) -> String {
        let names = ["id", "time"].into_iter().chain(Field::ALL.map(Field::name)).chain(Number::ALL.map(Number::name));
        if self == Self::Csv { csv([names.map(str::to_owned)]) } else { String::new() }
    }

    /// Renders rows as whole lines with no header, so that chunks can follow one another.
    pub fn rows(self, rows: &[Row]) -> String {
        if self == Self::JsonLines {
            return json_lines(rows);
        }
        csv(rows.iter().map(|row| {
            let texts = Field::ALL.map(|field| text(row.text(field)));
            let costs = [row.total_us, row.upstream_us, row.gateway_us, row.request_bytes, row.response_bytes];
            let numbers = [row.count.to_string(), cell(row.upstream_status), cell(row.error_code)];
            [row.id.to_string(), format!("{:.6}", row.time)]
                .into_iter()
                .chain(texts)
                .chain(numbers)
                .chain(costs.map(cell))
        }))
    }

    /// Renders statistics in full, with the header if the format has one.
    pub fn stats(self, lines: &[Line]) -> String {
        if self == Self::JsonLines {
            return json_lines(lines);
        }
        let header = "time,name,upstream,count,denied,errors,faulted,denial_rate,error_rate,p50_us,p95_us,p99_us\n";
        let body = csv(lines.iter().map(|Line { time, name, upstream, summary }| {
            [cell(*time), text(name.as_deref()), text(upstream.as_deref())]
                .into_iter()
                .chain([summary.count, summary.denied, summary.errors, summary.faulted].map(|count| count.to_string()))
                .chain([summary.denial_rate, summary.error_rate].map(|rate| rate.to_string()))
                .chain([summary.p50_us, summary.p95_us, summary.p99_us].map(cell))
        }));
        [header, &body].concat()
    }
}

fn json_lines(values: &[impl Serialize]) -> String {
    // Neither type can fail to serialize. Within a string the escapes mean what they replace.
    values.iter().flat_map(serde_json::to_string).map(|json| without_controls(json) + "\n").collect()
}

fn csv(records: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    // Writing to memory fails only for records of unequal length, and these are all alike.
    records.into_iter().for_each(|record| _ = writer.write_record(record));
    writer.into_inner().ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
}

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn text(text: Option<&str>) -> String {
    let text = text.unwrap_or_default();
    let formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    without_controls(if formula { format!("'{text}") } else { text.into() })
}

/// `text` on one line, with nothing in it that a terminal would act on.
pub fn without_controls(text: String) -> String {
    match escape_controls(&text, &[]) {
        Cow::Borrowed(_) => text,
        Cow::Owned(escaped) => escaped,
    }
}

/// Spells out control characters, other than `keep`, and the marks that reorder text, as JSON would.
pub fn escape_controls<'a>(text: &'a str, keep: &[char]) -> Cow<'a, str> {
    let must_escape = |c: char| {
        (c.is_control() && !keep.contains(&c)) || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(must_escape) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        match c {
            '\n' if must_escape(c) => escaped.push_str("\\n"),
            c if must_escape(c) => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
            c => escaped.push(c),
        }
    }
    escaped.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row() -> Row {
        Row {
            tool: Some(" =1+1".into()),
            client: Some("a,\"b\"\n\u{1b}[2J\u{9b}\u{202e}é".into()),
            error_code: Some(-32602),
            response_bytes: Some(7),
            ..Row::default()
        }
    }

    #[test]
    fn csv_holds_no_formula_or_control() {
        let text = Format::Csv.header() + &Format::Csv.rows(&[row()]);
        let mut reader = csv::Reader::from_reader(text.as_bytes());
        let cells: std::collections::HashMap<String, String> = reader.deserialize().next().unwrap().unwrap();
        assert_eq!(cells["tool"], "' =1+1");
        assert_eq!(cells["client"], r#"a,"b"\n\u001b[2J\u009b\u202eé"#);
        assert_eq!([&cells["error_code"], &cells["response_bytes"], &cells["key"]], ["-32602", "7", ""]);
        assert_eq!(cells.len(), serde_json::to_value(row()).unwrap().as_object().unwrap().len());
    }

    #[test]
    fn json_lines_hold_no_control_and_lose_nothing() {
        let text = Format::JsonLines.rows(&[row(), row()]);
        assert_eq!(text.matches(char::is_control).collect::<String>(), "\n\n");
        assert_eq!(serde_json::from_str::<Row>(text.lines().next().unwrap()).unwrap(), row());
    }
}
