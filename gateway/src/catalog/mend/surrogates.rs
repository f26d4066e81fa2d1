//! Halves of UTF-16 pairs, which a JavaScript server writes when it cuts a text inside an emoji. Python's parser refuses
//! the whole message.

const ESCAPE_LENGTH: usize = r"\u0000".len();

/// Valid JSON text with each lone surrogate replaced by U+FFFD. `None` if it has none.
pub(super) fn without_lone(json: &str) -> Option<String> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok();
    let mut mended: Option<String> = None;
    let mut from = 0;
    while let Some(at) = json.get(from..).and_then(|rest| rest.find('\\')).map(|found| from + found) {
        from = at + 2;
        match unit_at(at) {
            Some(0xd800..0xdc00) if matches!(unit_at(at + ESCAPE_LENGTH), Some(0xdc00..0xe000)) => {
                from = at + 2 * ESCAPE_LENGTH;
            }
            Some(0xd800..0xe000) => {
                mended.get_or_insert_with(|| json.into()).replace_range(at..at + ESCAPE_LENGTH, r"\ufffd");
            }
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_halves_are_replaced() {
        assert_eq!(without_lone(r#""\ud83d\ude00 \\ud83d \n \u00e9""#), None);
        assert_eq!(without_lone(r#""\ud83d\ud83d\ude00\uDE00""#).unwrap(), r#""\ufffd\ud83d\ude00\ufffd""#);
    }
}
