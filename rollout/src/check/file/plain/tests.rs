//! Properties of the compiler, tried on the files with which the black-box tests run each statement.

#[path = "../../../../../tests/check/plain/cases.rs"]
mod cases;

use std::path::Path;

use fastrand::Rng;

use super::{
    form,
    grammar::{FORMS, form_of},
};
use crate::check::{Checklist, file::diagnostics::Diagnostics};

const FILE: &str = "test.mcpr";

fn files() -> Vec<String> {
    cases::all().into_iter().flat_map(|case| [case.passing, case.failing]).collect()
}

/// Each line, with its form if it is a statement.
fn lines_with_forms(text: &str) -> impl Iterator<Item = (&str, Option<&'static str>)> {
    let mut block_indent = usize::MAX;
    text.lines().map(move |line| {
        let indent = line.len() - line.trim_start().len();
        if indent > block_indent {
            return (line, None);
        }
        let form = form_of(line.trim()).map(|(form, ..)| form);
        let has_block = form.is_some_and(|form| form.ends_with(form::BLOCK)) && line.ends_with(':');
        block_indent = if has_block { indent } else { usize::MAX };
        (line, form)
    })
}

#[test]
fn every_statement_is_in_a_case_that_passes_and_fails() {
    let cases = cases::all();
    let has = |text: &str, form| lines_with_forms(text).any(|(_, its)| its == Some(form));
    for (form, _) in FORMS {
        assert!(cases.iter().any(|case| has(&case.passing, *form) && has(&case.failing, *form)), "{form}");
    }
    cases.iter().for_each(|case| assert_ne!(case.passing, case.failing, "{}", case.heading));
}

/// All that a file compiles to, and its mistakes.
fn compiled(text: &str) -> String {
    let diagnostics = Diagnostics::new(Path::new(FILE), text);
    let list = super::compile(&diagnostics);
    let server = (&list.url, &list.command, &list.cwd, &list.env, &list.headers, &list.token_from);
    let settings = (&list.name, &list.timeout, &list.redact, &list.key);
    let mistakes = diagnostics.report.finish().err().map(|error| error.to_string());
    format!("{server:?} {settings:?} {:?} {mistakes:?}", list.behaviour)
}

/// Changes the case of the line's keywords, and of nothing that stands in a placeholder.
fn in_random_case(line: &str, form: &str, random: &mut Rng) -> String {
    let captures = form::captures(form, line.trim()).unwrap();
    let is_value = |at: usize| captures.iter().any(|it| it.as_bytes().as_ptr_range().contains(&line[at..].as_ptr()));
    let change = |(at, letter): (usize, char)| match random.bool() {
        _ if is_value(at) => letter,
        true => letter.to_ascii_uppercase(),
        false => letter.to_ascii_lowercase(),
    };
    line.char_indices().map(change).collect()
}

#[test]
fn a_bom_line_ends_and_the_case_of_keywords_change_nothing() {
    let mut random = Rng::with_seed(22);
    for text in files() {
        let expected = compiled(&text);
        for _ in 0..2 {
            let mut changed = String::from(if random.bool() { "\u{feff}" } else { "" });
            for (line, form) in lines_with_forms(&text) {
                changed += &form.map_or(line.into(), |form| in_random_case(line, form, &mut random));
                changed += if random.bool() { "\r\n" } else { "\n" };
            }
            assert_eq!(compiled(&changed), expected, "{changed}");
        }
    }
}

#[test]
fn no_text_makes_it_panic() {
    const PIECES: [&str; 28] = [
        "\"",
        "'",
        "${",
        "}",
        "${row}",
        "${a.0}",
        "[",
        "]",
        "{",
        "|",
        ":",
        ",",
        ".",
        "#",
        "=",
        "-",
        "\\",
        "*a",
        "&a ",
        "\n",
        "\r",
        "\t",
        "  ",
        "\u{a0}",
        "\u{feff}",
        "é",
        "💧",
        "99999999999999999999",
    ];
    let mut random = Rng::with_seed(22);
    let files = files();
    let lines: Vec<_> = files.iter().flat_map(|text| text.split_inclusive('\n')).collect();
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut text = random.choice(&files).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let at = text.floor_char_boundary(random.usize(..=text.len()));
            match random.u8(..4) {
                0 => text.replace_range(at..text.floor_char_boundary(at + random.usize(..12)), ""),
                1 => text.insert_str(text[..at].rfind('\n').map_or(0, |end| end + 1), random.choice(&lines).unwrap()),
                _ => text.insert_str(at, random.choice(PIECES).unwrap()),
            }
        }
        let parsed = std::panic::catch_unwind(|| Checklist::parse(Path::new(FILE), &text).is_ok());
        accepted += usize::from(parsed.unwrap_or_else(|_| panic!("{text:?}")));
    }
    assert!(accepted > 75, "only {accepted} files got past the parser, so little else was tried");
}
