//! Reads `statements.txt`. The compiler's own tests include this file too, to see that no statement is left out.

pub struct Case {
    /// Such as `shop | failed | expected ok`.
    pub heading: &'static str,
    pub passing: String,
    pub failing: String,
}

pub fn all() -> Vec<Case> {
    let cases = include_str!("statements.txt").split("\n=== ").skip(1).map(|case| case.split_once('\n').unwrap());
    cases.map(|(heading, text)| Case { heading, passing: choose(text, 0), failing: choose(text, 1) }).collect()
}

/// Keeps one side of each `«left¦right»`.
fn choose(text: &str, side: usize) -> String {
    text.split(['«', '»']).map(|part| part.split('¦').nth(side).unwrap_or(part)).collect()
}
