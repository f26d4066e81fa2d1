//! Whether a command printed what a page shows.
//!
//! Runs of spaces count as one. `…` stands for any text, and on a line of its own for any lines. Ids, times, digests and
//! measured durations stand for any other of their kind.

use regex::{Captures, Regex};

const AUDIT_ID: &str = "[0-9][0-9a-z]{19}";
const VARYING: [&str; 4] = [
    "[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z",
    "[0-9a-f]{12,16}",
    r"(?:[0-9]+µs|[0-9]+\.[0-9]m?s|[0-9]+m[0-9]{2}s)",
    r"[0-9]+\.[0-9]+\.[0-9]+",
];
/// Zero stays zero.
const COUNT: &str = "[1-9][0-9]*";

/// If it did, each audit id of the page with the one that was printed in its place.
pub fn compare(shown: &str, printed: &str, counts_vary: bool) -> Option<Vec<(String, String)>> {
    let mut kinds = [&[AUDIT_ID][..], &VARYING].concat();
    kinds.extend(counts_vary.then_some(COUNT));
    let token = Regex::new(&format!("({})|.", kinds.join(")|("))).unwrap();
    let mut pattern = String::new();
    let mut ids = Vec::new();
    for line in squeezed(shown).lines() {
        if line == "…" {
            pattern += "(?:.*\n)*?";
            continue;
        }
        pattern +=
            &token.replace_all(line, |found: &Captures| match found.iter().skip(1).position(|it| it.is_some()) {
                Some(0) => {
                    ids.push(found[0].to_owned());
                    format!("({AUDIT_ID})")
                }
                Some(kind) => kinds[kind].into(),
                None if &found[0] == "…" => ".*".into(),
                None => regex::escape(&found[0]),
            });
        pattern += "\n";
    }
    let printed = squeezed(printed);
    let found = Regex::new(&format!("^{pattern}$")).unwrap().captures(&printed)?;
    Some(ids.into_iter().zip(found.iter().skip(1).flatten().map(|id| id.as_str().into())).collect())
}

fn squeezed(text: &str) -> String {
    text.trim().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn only_what_varies_is_let_off() {
    for (shown, printed, counts_vary, fits) in [
        ("took 58µs at 2027-01-02T13:20:33Z", "took  1.5ms  at 2028-11-12T01:02:03.456Z", false, true),
        ("a\n…\nd …", "a\nb\nc\nd and more", false, true),
        ("a\n…\nd", "a\nb\nc", false, false),
        ("a", "a\nb", false, false),
        ("error 403", "error 401", false, false),
        ("ends after 2m", "ends after 5m", false, false),
        ("9 retries, 0 rewrites", "12 retries, 0 rewrites", true, true),
        ("9 retries", "0 retries", true, false),
    ] {
        assert_eq!(compare(shown, printed, counts_vary).is_some(), fits, "{shown}");
    }
}
