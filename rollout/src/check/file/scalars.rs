//! The small shapes that the file is made of.

use std::{fmt, marker::PhantomData, ops::Deref, str::FromStr, time::Duration};

use policy::{FaultKind, FaultSpec};
use serde::{
    Deserialize, Deserializer,
    de::{
        self, MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use serde_json::Value;

use super::{
    Equivalents, KeySource, Name,
    variables::{Fill, Lookup},
};

/// The longest duration that a checklist may give. Even twice this is a time to live that the gateway accepts for a
/// fault.
const LONGEST_TIME: Duration = Duration::from_hours(6);

#[derive(Clone, Copy, Debug)]
pub struct Time(pub Duration);

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Parsed::deserialize(from).map(|Parsed(time)| time)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = config::parse_duration(text)?;
        let usable = !time.is_zero() && time <= LONGEST_TIME;
        usable.then_some(Self(time)).ok_or_else(|| "a time must be above zero and at most 6h".into())
    }
}

/// A string that is deserialized through `T`'s `FromStr`.
#[derive(Clone, Debug)]
pub struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // A mistake that is found inside the visitor is reported at the value's place.
        struct Text<T>(PhantomData<T>);

        impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for Text<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                text.parse().map_err(E::custom)
            }
        }

        from.deserialize_string(Text(PhantomData)).map(Self)
    }
}

/// A mapping in the file's order, which knows where each of its names is.
#[derive(Clone, Debug)]
pub struct OrderedMap<T>(pub(super) Vec<(Name, T)>);

impl<T> OrderedMap<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(other, _)| other.value == name).map(|(_, value)| value)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| &*name.value)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut (Name, T)> {
        self.0.iter_mut()
    }

    /// Takes out the first entry that `is_wanted`.
    pub fn remove(&mut self, is_wanted: impl Fn(&str, &T) -> bool) -> Option<T> {
        let place = self.0.iter().position(|(name, value)| is_wanted(&name.value, value))?;
        Some(self.0.remove(place).1)
    }
}

impl<T: Fill> Fill for OrderedMap<T> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.iter_mut().try_for_each(|(_, value)| value.fill(lookup))
    }
}

impl<T> Default for OrderedMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for OrderedMap<T> {
    type Target = [(Name, T)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OrderedMap<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for OrderedMap<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names, each with its value after a colon")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// A type that the file may also write as one scalar or a list, in place of its full mapping.
pub trait Shorthand: Sized {
    const EXPECTED: &str;

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E>;

    fn from_list<'de, A: SeqAccess<'de>>(_list: A) -> Result<Self, A::Error> {
        Err(de::Error::custom(format_args!("expected {}, not a list", Self::EXPECTED)))
    }
}

/// `T` in full, or in its shorthand.
#[derive(Clone, Debug, Default)]
pub struct OrShorthand<T>(pub T);

impl<T: Fill> Fill for OrShorthand<T> {
    fn fill(&mut self, lookup: &mut Lookup<'_>) -> Result<(), String> {
        self.0.fill(lookup)
    }
}

impl<T> Deref for OrShorthand<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Shorthand + Deserialize<'de>> Deserialize<'de> for OrShorthand<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ShorthandVisitor(PhantomData)).map(Self)
    }
}

struct ShorthandVisitor<T>(PhantomData<T>);

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E: de::Error>(self, scalar: $type) -> Result<T, E> {
            T::from_scalar(scalar.into())
        }
    )*};
}

impl<'de, T: Shorthand + Deserialize<'de>> Visitor<'de> for ShorthandVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    scalars!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        T::from_scalar(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map))
    }
}

pub fn word<T: Shorthand, E: de::Error>(scalar: &Value) -> Result<&str, E> {
    scalar.as_str().ok_or_else(|| E::custom(format_args!("expected {}", T::EXPECTED)))
}

impl Shorthand for KeySource {
    const EXPECTED: &str = "{ env: VARIABLE } or { file: PATH }";

    /// The word may be the key itself, so it is not repeated.
    fn from_scalar<E: de::Error>(_: Value) -> Result<Self, E> {
        Err(E::custom(format_args!("a key is never written in this file: give {}", Self::EXPECTED)))
    }
}

impl Shorthand for FaultSpec {
    const EXPECTED: &str = "a kind of fault, such as timeout, or { kind: latency, delay: 2s }";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        FaultKind::spelled(word::<Self, E>(&scalar)?).map(Self::new)
    }
}

impl Shorthand for Equivalents {
    const EXPECTED: &str = "a tool, or a list of tools that are equally good";

    fn from_scalar<E: de::Error>(scalar: Value) -> Result<Self, E> {
        Ok(Self(vec![word::<Self, E>(&scalar)?.into()]))
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        Self::deserialize(SeqAccessDeserializer::new(list))
    }
}
