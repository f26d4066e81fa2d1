//! A description's bytes as JSON text, whatever its encoding and whether it was JSON or YAML.

use std::{borrow::Cow, fmt};

use mcp::{Document, json};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::{MAX_BYTES, Unreadable};

/// Each value takes 24 bytes in the outline. Microsoft Graph's beta description has under two million.
const MAX_VALUES: usize = 4_000_000;
const MAX_DEPTH: usize = 120;

pub(super) fn parse(bytes: &[u8]) -> Result<Document<Cow<'_, str>>, Unreadable> {
    if bytes.len() > MAX_BYTES {
        return Err(Unreadable::too_large());
    }
    let text = decode(bytes);
    match text.trim_start().as_bytes().first() {
        None => Err(Unreadable("it is empty".into())),
        Some(b'<') => Err(Unreadable("it is HTML or XML, and not the description's JSON or YAML".into())),
        // YAML may start with a brace too, but whoever wrote one most likely meant JSON.
        Some(b'{') => outline(text).or_else(|error| outline(from_yaml(&decode(bytes)).map_err(|_| error)?.into())),
        Some(_) => outline(from_yaml(&text)?.into()),
    }
}

/// Windows editors write a byte order mark, and PowerShell writes UTF-16.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).into()
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest),
    }
}

fn outline(text: Cow<'_, str>) -> Result<Document<Cow<'_, str>>, Unreadable> {
    if memchr::memchr3_iter(b',', b'[', b'{', text.as_bytes()).count() > MAX_VALUES {
        return Err(Unreadable(format!("it has over {MAX_VALUES} values")));
    }
    Document::parse(text, |depth, _| depth < MAX_DEPTH).map_err(|error| Unreadable(format!("it is not JSON: {error}")))
}

/// Aliases are written out, and count against the same limits as the rest.
fn from_yaml(text: &str) -> Result<String, Unreadable> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: 2 * MAX_VALUES,
            max_nodes: MAX_VALUES,
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_BYTES,
            enforce_alias_anchor_ratio: false,
        },
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::FirstWins,
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(JsonText(json)) => Ok(json),
        Err(error) => Err(Unreadable(format!("its YAML cannot be read: {}", super::prose::line(&error.to_string())))),
    }
}

/// Any value, written as JSON while it is read, so that no tree is built.
struct JsonText(String);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text = String::new();
        Transcoder(&mut text).deserialize(deserializer).map(|()| Self(text))
    }
}

struct Transcoder<'a>(&'a mut String);

impl Transcoder<'_> {
    fn push<E: de::Error>(&mut self, text: &str) -> Result<(), E> {
        if self.0.len() + text.len() > MAX_BYTES {
            return Err(E::custom(format_args!("with its aliases written out, {}", Unreadable::too_large())));
        }
        self.0.push_str(text);
        Ok(())
    }

    fn close<E: de::Error>(&mut self, bracket: &str) -> Result<(), E> {
        self.0.truncate(self.0.trim_end_matches(',').len());
        self.push(bracket)
    }
}

impl<'de> DeserializeSeed<'de> for Transcoder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Transcoder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON has")
    }

    fn visit_unit<E: de::Error>(mut self) -> Result<(), E> {
        self.push("null")
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.visit_unit()
    }

    fn visit_bool<E: de::Error>(mut self, value: bool) -> Result<(), E> {
        self.push(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.visit_i128(value.into())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.visit_u128(value.into())
    }

    fn visit_i128<E: de::Error>(mut self, value: i128) -> Result<(), E> {
        self.push(&value.to_string())
    }

    fn visit_u128<E: de::Error>(mut self, value: u128) -> Result<(), E> {
        self.push(&value.to_string())
    }

    fn visit_f64<E: de::Error>(mut self, value: f64) -> Result<(), E> {
        self.push(&serde_json::Value::from(value).to_string())
    }

    fn visit_str<E: de::Error>(mut self, value: &str) -> Result<(), E> {
        self.push(&json::quote(value))
    }

    fn visit_bytes<E: de::Error>(self, value: &[u8]) -> Result<(), E> {
        self.visit_str(&String::from_utf8_lossy(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        self.push("[")?;
        while items.next_element_seed(Transcoder(self.0))?.is_some() {
            self.push(",")?;
        }
        self.close("]")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        self.push("{")?;
        // YAML's keys may be of any type, as `200` is among an operation's responses.
        while let Some(JsonText(key)) = members.next_key()? {
            self.push(&if key.starts_with('"') { key } else { json::quote(&key) })?;
            self.push(":")?;
            members.next_value_seed(Transcoder(self.0))?;
            self.push(",")?;
        }
        self.close("}")
    }
}
