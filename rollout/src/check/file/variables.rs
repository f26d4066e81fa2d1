//! `${name}` in a test's text.

use std::ops::Range;

use serde_json::{Map, Value};

/// What comes before the name of an environment variable.
pub const ENVIRONMENT: &str = "env.";

/// Gives the value of a name, or `None` to leave its `${name}` as it is written.
pub type Lookup<'a> = dyn FnMut(&str) -> Result<Option<Value>, String> + 'a;

/// The place and the name of each `${name}`.
fn references(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let start = done + text[done..].find("${")?;
        done = start + text[start..].find('}')? + 1;
        Some((start..done, &text[start + 2..done - 1]))
    })
}

pub fn has_reference(text: &str) -> bool {
    references(text).next().is_some()
}

/// The name, if `text` is one `${name}` and nothing else.
pub fn sole_reference(text: &str) -> Option<&str> {
    references(text).next().filter(|(place, _)| place.len() == text.len()).map(|(_, name)| name)
}

/// The value of `name`, which may reach into one with dots, as `row.city` does.
pub fn find<'a>(values: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    values.get(name).or_else(|| {
        let (first, rest) = name.split_once('.')?;
        rest.split('.').try_fold(values.get(first)?, member)
    })
}

/// An object's member, or a list's item.
pub fn member<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    value.get(name).or_else(|| value.get(name.parse::<usize>().ok()?))
}

/// A value as it reads inside a longer text.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// Something that may hold `${name}`. What is put in its place is not searched again, as it may come from the server.
pub trait Fill {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String>;
}

impl Fill for String {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        let mut filled = String::new();
        let mut done = 0;
        for (place, name) in references(self) {
            if let Some(value) = lookup(name)? {
                filled += &self[done..place.start];
                filled += &as_text(&value);
                done = place.end;
            }
        }
        self.replace_range(..done, &filled);
        Ok(())
    }
}

/// A text that is one `${name}` takes the value with its type.
impl Fill for Value {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        match self {
            Self::Array(items) => items.fill(lookup),
            Self::Object(members) => members.fill(lookup),
            Self::String(text) => match sole_reference(text) {
                Some(name) => lookup(name).map(|value| value.into_iter().for_each(|value| *self = value)),
                None => text.fill(lookup),
            },
            _ => Ok(()),
        }
    }
}

impl Fill for Map<String, Value> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.values_mut().try_for_each(|value| value.fill(lookup))
    }
}

impl<T: Fill> Fill for Vec<T> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.iter_mut().try_for_each(|item| item.fill(lookup))
    }
}

impl<T: Fill> Fill for Option<T> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.iter_mut().try_for_each(|item| item.fill(lookup))
    }
}

impl<T: Fill> Fill for serde_saphyr::Spanned<T> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.value.fill(lookup)
    }
}

/// Implements [`Fill`] for a struct, by the fields that may hold `${name}`.
macro_rules! fills {
    ($type:ty: $($field:tt),+) => {
        impl $crate::check::file::variables::Fill for $type {
            fn fill(&mut self, lookup: &mut $crate::check::file::variables::Lookup<'_>) -> Result<(), String> {
                $($crate::check::file::variables::Fill::fill(&mut self.$field, lookup)?;)+
                Ok(())
            }
        }
    };
}
pub(super) use fills;
