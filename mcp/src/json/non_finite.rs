//! `NaN` and `Infinity`, which JSON lacks and Python's `json.dumps` writes all the same.

/// `text` with each of them as `null`, as JavaScript and pydantic write them. `None` if it has none outside its strings.
pub(crate) fn nullify_non_finite(text: &str) -> Option<String> {
    let mut mended = String::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'N' | b'I' | b'-' if !is_in_string && at >= copied => {
                if let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| text[at..].starts_with(*word)) {
                    mended.extend([&text[copied..at], "null"]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{config, json_text};

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn only_the_words_outside_strings_change(other in json_text(), word in "NaN|-?Infinity") {
            let around = |value: &str| format!(r#"[{other},"\"{word}\\",{value},-1,{other},{value}]"#);
            prop_assert_eq!(nullify_non_finite(&around(&word)), Some(around("null")));
            prop_assert_eq!(nullify_non_finite(&around("null")), None);
        }
    }
}
