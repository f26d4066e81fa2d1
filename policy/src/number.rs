//! JSON numbers have any size and precision. CEL's and serde_json's do not.

/// From here on, doubles skip whole numbers.
pub(crate) const EXACT_LIMIT: u64 = 1 << 53;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Int(i64),
    Uint(u64),
    Double(f64),
}

pub(crate) fn is_number(raw: &str) -> bool {
    raw.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

/// The JSON number `raw`, unless holding it would make it equal to another one.
pub(crate) fn exact(raw: &str) -> Option<Number> {
    if let Ok(int) = raw.parse() {
        return Some(Number::Int(int));
    }
    if let Ok(uint) = raw.parse() {
        return Some(Number::Uint(uint));
    }
    // Each double stands for one decimal, its shortest, so 0.1 is held and 0.10000000000000000001 is not.
    let double: f64 = raw.parse().ok()?;
    let held = double.abs() < EXACT_LIMIT as f64 && digits(raw).eq(digits(&format!("{double:e}")));
    held.then_some(Number::Double(double))
}

fn digits(number: &str) -> impl Iterator<Item = u8> {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(|byte| *byte != b'.')
}
