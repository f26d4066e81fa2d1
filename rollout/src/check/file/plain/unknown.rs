//! Says why a line is refused: it is a statement of MCP Rigor that we do not take, or it is none at all.

use super::{
    Mistake, form,
    grammar::{FORMS, form_of},
};

pub const SNAPSHOTS: &str = "expect the fields that matter, or use `matches schema:`";
const ONE_SERVER: &str = "a file tests one server: run it against another with --url or `-- COMMAND`";
const OWN_TEST: &str = "tests share nothing: do the steps in one test, with `Save`, or in a flow";
const TABLES: &str = "write the rows into the file, under `For each row:`";
const NO_CODE: &str = "write the value under `Variables:`, or pass it as ${env.NAME}";

/// The first words of the statements that MCP Rigor has and we do not, each with what to do instead.
const REFUSED: &[(&str, &str)] = &[
    ("Named server", ONE_SERVER),
    ("Server options for", ONE_SERVER),
    ("On server", ONE_SERVER),
    ("Compare target", ONE_SERVER),
    ("Parity target", ONE_SERVER),
    ("Target options for", ONE_SERVER),
    ("Budget:", "use `Expect the call to finish within`"),
    ("Budget for", "use `Expect the call to finish within`"),
    ("Snapshots:", SNAPSHOTS),
    ("Ignore snapshot paths:", SNAPSHOTS),
    ("Import flows from", "copy the flows into this file"),
    ("Outputs:", "what a flow saves is there for the test that uses it"),
    ("Depends on:", OWN_TEST),
    ("After:", OWN_TEST),
    ("Export", OWN_TEST),
    ("Data source:", TABLES),
    ("For each row from", TABLES),
    ("For each row in", TABLES),
    ("Functions:", NO_CODE),
    ("Custom functions:", NO_CODE),
];

pub fn refusal(name: &str, help: &str) -> Mistake {
    Mistake::new(format!("toolweir does not take `{name}`"), help)
}

/// Why a line that has none of the forms is refused.
pub fn explain(line: &str) -> Mistake {
    if let Some((name, help)) = REFUSED.iter().find(|(name, _)| form::starts_with(line, name)) {
        return refusal(name.trim_end_matches(':'), help);
    }
    if form::captures("Set \"…\" using …", line).is_some() {
        return refusal("Set … using", NO_CODE);
    }
    // Only the words before the first value are repeated, since a value may be a secret.
    let words = line.split_inclusive(':').next().unwrap_or(line).split_whitespace();
    let is_word = |word: &&str| word.len() <= 16 && word.trim_end_matches([':', ',']).chars().all(char::is_alphabetic);
    let message = match words.take_while(is_word).take(4).collect::<Vec<_>>().join(" ") {
        start if start.is_empty() => "this is not a statement".into(),
        start => format!("this is not a statement: `{start} …`"),
    };
    let help = if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes in place of curly ones".into()
    } else if line.split_once(" #").is_some_and(|(before, _)| form_of(before.trim_end()).is_some()) {
        "a comment needs a line of its own".into()
    } else if line.starts_with('|') {
        "a table goes right under `For each row:`".into()
    } else {
        let nearest = form::nearest(line, FORMS.iter().map(|(form, _)| *form));
        format!("the nearest is `{}`", form::shown(nearest.unwrap_or_default()))
    };
    Mistake::new(message, help)
}
