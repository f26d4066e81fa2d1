//! Wildcards that mean the same in every store.

/// `*` stands for any text and `?` for one character. Nothing else is special, so a URI can be pasted in as it is.
/// No pattern matches a field that is absent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(pub String);

impl Pattern {
    /// The only text that matches, if there are no wildcards.
    pub fn exact(&self) -> Option<&str> {
        (!self.0.contains(['*', '?'])).then_some(&self.0)
    }

    /// Whether it may be meant for a tool's name as agents see it, with its upstream in front.
    pub fn has_upstream(&self) -> bool {
        self.0.contains(super::SEPARATOR)
    }

    pub fn matches(&self, text: &str) -> bool {
        if text.is_empty() {
            return false;
        }
        let mut pattern = self.0.chars();
        let mut text = text.chars();
        // Where to try again, with the last `*` taking one more character.
        let mut retry = None;
        loop {
            match pattern.next() {
                Some('*') if pattern.as_str().is_empty() => return true,
                Some('*') => retry = Some((pattern.clone(), text.clone())),
                wanted => match (wanted, text.next()) {
                    (None, None) => return true,
                    (Some(wanted), Some(found)) if wanted == '?' || wanted == found => {}
                    (_, None) => return false,
                    _ => {
                        let Some((after_star, rest)) = &mut retry else { return false };
                        rest.next();
                        pattern = after_star.clone();
                        text = rest.clone();
                    }
                },
            }
        }
    }

    /// The same pattern for SQL's `LIKE`.
    pub fn to_like(&self) -> String {
        self.0.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_").replace('*', "%").replace('?', "_")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn model(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            ([], text) => text.is_empty(),
            (['*', rest @ ..], _) => (0..=text.len()).any(|skip| model(rest, &text[skip..])),
            ([wanted, rest @ ..], [found, text @ ..]) => (*wanted == '?' || wanted == found) && model(rest, text),
            _ => false,
        }
    }

    proptest! {
        #[test]
        fn agrees_with_the_definition(
            pattern in prop::collection::vec(prop::sample::select(&['a', 'é', '*', '?'][..]), 0..7),
            text in prop::collection::vec(prop::sample::select(&['a', 'é'][..]), 1..7),
        ) {
            prop_assert_eq!(Pattern(pattern.iter().collect()).matches(&String::from_iter(&text)), model(&pattern, &text));
        }
    }
}
