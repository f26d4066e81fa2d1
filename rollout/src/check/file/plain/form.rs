//! Matches a line against the form of a statement.
//!
//! A form is a row of words, in any letter case. `a/b` is either word, and `[a]` may be left out. These stand for
//! something else: `"…"` is a quoted text, `N` a whole number, `TIME` a number with its unit, and `…` the rest of the
//! line. If the form ends in `BLOCK` and the line in a colon, indented lines follow it.

pub const BLOCK: &str = "BLOCK";
const QUOTED: &str = "\"…\"";
const REST: &str = "…";

/// What stands in the form's placeholders, in order, if the line has that form.
pub fn captures<'a>(form: &str, line: &'a str) -> Option<Vec<&'a str>> {
    let mut found = Vec::new();
    let mut rest = line;
    for part in form.split(' ').filter(|part| *part != BLOCK) {
        rest = rest.trim_start();
        let (captured, after) = match part {
            QUOTED => quoted(rest).filter(|(_, after)| ends_word(after))?,
            REST => (!rest.is_empty()).then_some((rest, ""))?,
            "N" => number(rest).filter(|(_, after)| ends_word(after))?,
            "TIME" => time(rest)?,
            words => {
                let optional = words.strip_prefix('[').and_then(|words| words.strip_suffix(']'));
                let after = optional.unwrap_or(words).split('/').find_map(|word| after_word(rest, word));
                rest = after.or(optional.map(|_| rest))?;
                continue;
            }
        };
        found.push(captured);
        rest = after;
    }
    rest.is_empty().then_some(found)
}

/// Whether the line begins with these words.
pub fn starts_with(line: &str, words: &str) -> bool {
    words.split(' ').try_fold(line, |rest, word| after_word(rest.trim_start(), word)).is_some()
}

fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (first, after) = text.split_at_checked(word.len())?;
    (first.eq_ignore_ascii_case(word) && (word.ends_with(':') || ends_word(after))).then_some(after)
}

fn ends_word(after: &str) -> bool {
    after.chars().next().is_none_or(char::is_whitespace)
}

/// The text between the quotes with which `text` begins, and what follows them.
pub fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    text[1..].split_once(quote)
}

fn number(text: &str) -> Option<(&str, &str)> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let after = digits.trim_start_matches(|it: char| it.is_ascii_digit());
    (after.len() < digits.len()).then(|| text.split_at(text.len() - after.len()))
}

fn time(text: &str) -> Option<(&str, &str)> {
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let after = unit.trim_start().trim_start_matches(|it: char| it.is_ascii_alphabetic());
    (unit.len() < text.len() && ends_word(after)).then(|| text.split_at(text.len() - after.len()))
}

/// The form as a person would write it.
pub fn shown(form: &str) -> String {
    let words = form.split(' ').filter(|part| *part != BLOCK && !part.starts_with('['));
    let words = words.map(|part| match part {
        "TIME" => "5 seconds",
        "N" => "3",
        words => words.split('/').next().unwrap_or(words),
    });
    words.collect::<Vec<_>>().join(" ")
}

/// The one of `forms` that the line is most like.
pub fn nearest<'a>(line: &str, forms: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_COMPARED: usize = 200;
    let mut typed = Vec::new();
    let mut rest = &line[..line.floor_char_boundary(LONGEST_COMPARED)];
    while !rest.is_empty() {
        let bare = || rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        let (word, after) = quoted(rest).map_or_else(bare, |(_, after)| (QUOTED, after));
        typed.push(word.to_lowercase());
        rest = after.trim_start();
    }
    typed.retain(|word| word != "with:");
    let likeness = |form: &str| {
        let shown = shown(form).to_lowercase();
        let fixed = shown.trim_end_matches(REST).trim_end();
        // What stands in the place of `…` could be anything.
        let words = if fixed.len() < shown.len() { fixed.split(' ').count() } else { typed.len() };
        let distance = strsim::osa_distance(&typed[..words.min(typed.len())].join(" "), fixed);
        fixed.chars().count() as isize - 2 * distance as isize
    };
    forms.min_by_key(|form| -likeness(form))
}
