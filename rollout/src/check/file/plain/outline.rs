//! Reads a file's lines as statements, and sorts them into its settings, flows and tests.

use std::{iter::Peekable, vec};

use serde_saphyr::{Location, Spanned};

use super::{
    Mistake, form,
    grammar::{self, Found, InTest, Setting, Statement},
    location, placed, unknown,
    values::{self, Members, Table},
};
use crate::check::file::{Name, diagnostics::Diagnostics};

/// After so many lines that cannot be read, the file is taken for something else.
const MAX_MISTAKES: usize = 100;

#[derive(Default)]
pub struct Outline {
    pub settings: Vec<Spanned<Setting>>,
    pub flows: Vec<Body>,
    pub tests: Vec<Body>,
}

/// A test or a flow.
pub struct Body {
    pub name: Name,
    pub statements: Vec<Written>,
}

pub struct Written {
    pub statement: InTest,
    pub at: Location,
    /// Its size in the file, with its block.
    pub bytes: usize,
}

#[derive(Clone, Copy)]
struct Line<'a> {
    number: usize,
    indent: usize,
    raw: &'a str,
    text: &'a str,
}

impl Line<'_> {
    fn at(&self) -> Location {
        location(self.number, self.indent + 1)
    }

    fn is_blank(&self) -> bool {
        self.text.is_empty() || self.text.starts_with('#')
    }
}

type Lines<'a> = Peekable<vec::IntoIter<Line<'a>>>;

/// Where the next statement goes.
#[derive(Clone, Copy, PartialEq)]
enum Open {
    Nothing,
    Test,
    Flow,
}

pub fn read(diagnostics: &Diagnostics<'_>) -> Outline {
    let lines = (1..).zip(diagnostics.text.trim_start_matches('\u{feff}').lines()).map(|(number, raw)| Line {
        number,
        indent: raw.len() - raw.trim_start_matches([' ', '\t']).len(),
        raw,
        text: raw.trim(),
    });
    let mut lines = lines.collect::<Vec<_>>().into_iter().peekable();
    let mut outline = Outline::default();
    let mut open = Open::Nothing;
    let mut mistakes = 0;
    while let Some(line) = lines.by_ref().find(|line| !line.is_blank()).filter(|_| mistakes < MAX_MISTAKES) {
        let added = statement(line, &mut lines).and_then(|(statement, bytes)| {
            outline.add(&mut open, line, statement, bytes).map_err(|mistake| (line.at(), mistake))
        });
        if let Err((at, mistake)) = added {
            mistakes += 1;
            mistake.report(diagnostics, at);
        }
    }
    if outline.tests.is_empty() && mistakes == 0 {
        diagnostics.add_at(None, "the file has no test", Some("start one with `Test: \"what it shows\"`".into()));
    }
    outline
}

impl Outline {
    fn add(&mut self, open: &mut Open, line: Line<'_>, statement: Statement, bytes: usize) -> Result<(), Mistake> {
        let at = line.at();
        let is_inside = line.indent > 0 && *open != Open::Nothing;
        let setting = match statement {
            Statement::Test(name) => {
                *open = Open::Test;
                self.tests.push(Body { name: placed(name, at), statements: Vec::new() });
                return Ok(());
            }
            Statement::Flow(name) => {
                *open = Open::Flow;
                self.flows.push(Body { name: placed(name, at), statements: Vec::new() });
                return Ok(());
            }
            Statement::InTest(InTest::Key(_) | InTest::Client(_)) if !is_inside && !self.tests.is_empty() => {
                let help = "indent it under a test, or put it above the first to have it hold for all";
                return Err(Mistake::new("it is not clear which tests this is for", help));
            }
            Statement::InTest(InTest::Key(name)) if !is_inside => Setting::Key(name),
            Statement::InTest(InTest::Client(name)) if !is_inside => Setting::Client(name),
            // It needs no indent, since MCP Rigor asks for none.
            Statement::InTest(statement) => {
                let bodies = if *open == Open::Test { &mut self.tests } else { &mut self.flows };
                let outside = || Mistake::new("this belongs in a test", "put it under a `Test:` or a `Flow:`");
                let statements = &mut bodies.last_mut().ok_or_else(outside)?.statements;
                let is_outdented = !is_inside && statements.first().is_some_and(|first| first.at.column() > 1);
                // It may be meant for the next test, and would then skip the wrong one.
                if is_outdented && matches!(statement, InTest::Skip(_) | InTest::Capabilities(_) | InTest::Protocols(_))
                {
                    return Err(Mistake::new("it is not clear which test this is for", "indent it under that test"));
                }
                statements.push(Written { statement, at, bytes });
                return Ok(());
            }
            Statement::Setting(_) if is_inside => {
                return Err(Mistake::new("this holds for the whole file", "put it above the tests, with no indent"));
            }
            Statement::Setting(setting) => setting,
        };
        self.settings.push(placed(setting, at));
        Ok(())
    }
}

/// Reads the statement that begins at `line`, and takes the lines that belong to it. Also returns its size.
fn statement(line: Line<'_>, lines: &mut Lines<'_>) -> Result<(Statement, usize), (Location, Mistake)> {
    let here = |mistake| (line.at(), mistake);
    let Some((form, build, captures)) = grammar::form_of(line.text) else {
        // What is indented under it is its own, and no further mistake.
        indented_under(line, lines);
        return Err(here(unknown::explain(line.text)));
    };
    let has_block = form.ends_with(form::BLOCK) && line.text.ends_with(':');
    let under = if has_block { indented_under(line, lines) } else { Vec::new() };
    check_indent(line)?;
    let block = if has_block { block(line, &under)? } else { Members::new() };
    let mut statement = build(Found { at: line.at(), captures, block }).map_err(here)?;
    if let Statement::InTest(InTest::Rows(rows)) = &mut statement {
        *rows = table(line, lines)?;
    }
    Ok((statement, under.iter().fold(line.text.len(), |bytes, line| bytes + line.raw.len())))
}

fn check_indent(line: Line<'_>) -> Result<(), (Location, Mistake)> {
    let indent = &line.raw[..line.raw.len() - line.raw.trim_start().len()];
    let mistake = if indent.contains('\t') {
        "indent with spaces, not tabs"
    } else if indent.contains(|it| it != ' ') {
        "the indent holds a no-break space or the like; type plain ones"
    } else if !indent.len().is_multiple_of(2) {
        "indent by a multiple of two spaces"
    } else {
        return Ok(());
    };
    Err((line.at(), mistake.into()))
}

fn indented_under<'a>(parent: Line<'_>, lines: &mut Lines<'a>) -> Vec<Line<'a>> {
    let mut under: Vec<_> =
        std::iter::from_fn(|| lines.next_if(|it| it.is_blank() || it.indent > parent.indent)).collect();
    // A comment further out is no part of a text of several lines.
    under.iter_mut().filter(|it| it.indent <= parent.indent).for_each(|it| it.raw = "");
    under
}

fn block(parent: Line<'_>, under: &[Line<'_>]) -> Result<Members, (Location, Mistake)> {
    let Some(first) = under.iter().find(|line| !line.is_blank()) else {
        return Err((parent.at(), Mistake::new("nothing follows the colon", "add indented lines of `name: value`")));
    };
    check_indent(*first)?;
    if let Some(line) = stray_statement(under) {
        let help =
            format!("indent it as far as line {}; if it is text, put `|` after the name above it", parent.number);
        return Err((line.at(), Mistake::new("this statement is among the values of the one above", help)));
    }
    let text: String = under.iter().flat_map(|line| [line.raw, "\n"]).collect();
    // The library's own message may quote a value, which may be a secret.
    values::yaml(&text).map_err(|error| {
        let line = error.location().and_then(|at| under.get((at.line() as usize).checked_sub(1)?));
        let help = "give each name once, indent them alike, and quote text that holds `: ` or starts with a bracket";
        (line.unwrap_or(first).at(), Mistake::new("this cannot be read as lines of `name: value`", help))
    })
}

/// YAML would take a statement that is indented too far for a name or for more of a value, and it would never run.
fn stray_statement<'a>(block: &[Line<'a>]) -> Option<Line<'a>> {
    // Lines that are indented further than this are a text that began with `|` or `>`.
    let mut text_under = usize::MAX;
    block.iter().copied().filter(|line| !line.is_blank()).find(|line| {
        if line.indent > text_under {
            return false;
        }
        let last_word = line.text.split(" #").next().and_then(|text| text.split_whitespace().last());
        text_under = if last_word.is_some_and(|word| word.starts_with(['|', '>'])) { line.indent } else { usize::MAX };
        // `id: 7` and `skip:` have a statement's form too.
        let starts_with_name = line.text.split_whitespace().next().is_some_and(|word| word.contains(':'));
        !starts_with_name && grammar::form_of(line.text).is_some()
    })
}

fn table(parent: Line<'_>, lines: &mut Lines<'_>) -> Result<Vec<Members>, (Location, Mistake)> {
    let mut table = Table::default();
    let rows: Vec<_> = std::iter::from_fn(|| lines.next_if(|it| it.is_blank() || it.text.starts_with('|'))).collect();
    for line in rows.into_iter().filter(|line| !line.is_blank()) {
        table.add(line.text).map_err(|mistake| (line.at(), mistake))?;
    }
    if table.rows.is_empty() {
        return Err((parent.at(), "a table needs a header and at least one row".into()));
    }
    Ok(table.rows)
}
