//! What an approval is for. Two calls are the same only if no upstream could tell them apart.

use std::sync::Arc;

use mcp::{Document, Node};
use policy::{
    Action, Caller, Kind,
    manifest::{Canonical, Tool},
};

use crate::Approvals;

/// A person has to read them, and they must fit one record.
pub const MAX_ARGUMENTS: usize = 64 << 10;
pub const MAX_DEPTH: usize = 32;
const MAX_NAME: usize = 4096;

/// Why a call cannot be put to a person. No message holds an argument's value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("its arguments are larger than {} KiB", MAX_ARGUMENTS >> 10)]
    TooLarge,
    #[error("its name or URI is longer than {MAX_NAME} bytes")]
    LongName,
    #[error("its arguments are nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("its arguments could be read in two ways: {0}")]
    Ambiguous(&'static str),
}

/// A tool's or a prompt's definition, as raw JSON.
#[derive(Clone, Copy)]
pub struct Definition<'a>(pub &'a str);

impl Definition<'_> {
    fn digest(self) -> String {
        Tool::parse(self.0).map_or_else(|_| self.0.into(), |parsed| parsed.digest().to_string())
    }

    /// Spacing and the order of members do not count.
    pub fn is_same_as(self, other: Definition<'_>) -> bool {
        self.0 == other.0 || self.digest() == other.digest()
    }

    pub(crate) fn description(self) -> Option<String> {
        Some(Document::shallow(self.0).ok()?.root().text_of("description")?.into())
    }
}

/// One caller's use of one definition, with one set of arguments.
pub struct Call<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) action: Action<'a>,
    pub(crate) definition: Option<Definition<'a>>,
    /// Stands for all of the above.
    pub(crate) digest: Arc<str>,
}

impl Call<'_> {
    pub(crate) fn method(&self) -> &'static str {
        method_of(self.action.kind)
    }
}

impl Approvals {
    /// A resource has no `definition`.
    pub fn identify<'a>(
        &self,
        caller: &'a Caller,
        action: Action<'a>,
        definition: Option<Definition<'a>>,
    ) -> Result<Call<'a>, Unfit> {
        if action.name.len() > MAX_NAME {
            return Err(Unfit::LongName);
        }
        let arguments = action.arguments.map(|arguments| canonical(arguments.raw())).transpose()?.unwrap_or_default();
        let defined = definition.map(Definition::digest).unwrap_or_default();
        let mut hasher = blake3::Hasher::new_keyed(&self.digest_key);
        for part in [&*caller.id, action.upstream, method_of(action.kind), action.name, &defined, &arguments] {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part.as_bytes());
        }
        Ok(Call { caller, action, definition, digest: hasher.finalize().to_hex()[..32].into() })
    }
}

fn method_of(kind: Kind) -> &'static str {
    let method = match kind {
        Kind::Tool { .. } => mcp::Method::CallTool,
        Kind::Prompt => mcp::Method::GetPrompt,
        Kind::Resource => mcp::Method::ReadResource,
    };
    method.as_str()
}

/// Numbers stay as they were written, since one parser tells `1.0` from `1` and another rounds what a third keeps.
fn canonical(arguments: &str) -> Result<String, Unfit> {
    if arguments.len() > MAX_ARGUMENTS {
        return Err(Unfit::TooLarge);
    }
    // The message has been parsed already, so only the depth can be at fault.
    let parsed = Canonical::parse(arguments, MAX_DEPTH).map_err(|_| Unfit::TooDeep)?;
    let document = Document::whole(arguments).map_err(|_| Unfit::TooDeep)?;
    // Some parsers ignore letter case and keep the last, so there the order of such members would count.
    let repeats = |node: Node<'_>| node.is_object() && node.repeated_member().is_some();
    if document.root().with_descendants().any(repeats) {
        return Err(Unfit::Ambiguous("an object has two members whose names differ at most in letter case"));
    }
    if has_lone_surrogate(arguments) {
        return Err(Unfit::Ambiguous("a string has half of a surrogate pair"));
    }
    Ok(parsed.compact())
}

fn has_lone_surrogate(json: &str) -> bool {
    let mut bytes = json.bytes().enumerate();
    // Each `\u` escape as its code unit, and anything else as a unit that is no surrogate.
    let units = std::iter::from_fn(|| {
        let (at, byte) = bytes.next()?;
        if byte != b'\\' || bytes.next()?.1 != b'u' {
            return Some(0);
        }
        bytes.nth(3)?;
        u16::from_str_radix(json.get(at + 2..at + 6)?, 16).ok()
    });
    char::decode_utf16(units).any(|decoded| decoded.is_err())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    #[test]
    fn what_a_parser_could_tell_apart_stays_apart() {
        let numbers = ["1", "1.0", "1e0", "0", "-0", "9007199254740992", "9007199254740993", "1e999", "2e999"];
        let others =
            [r#""1""#, r#""é""#, r#""e\u0301""#, r#""\u200b""#, r#""\\u200b""#, r#""""#, "[1,2]", "[2,1]", "null"];
        let all = numbers.iter().chain(&others).map(|value| canonical(&format!(r#"{{"a":{value}}}"#)).unwrap());
        assert_eq!(all.collect::<std::collections::HashSet<_>>().len(), numbers.len() + others.len());
    }

    #[test]
    fn what_parsers_disagree_on_is_refused() {
        for text in [
            r#"{"a":1,"a":1}"#,
            r#"{"x":[{"to":1,"\u0074o":2}]}"#,
            r#"{"to":1,"TO":2}"#,
            r#"{"a":"\ud800"}"#,
            r#"{"\udc00":1}"#,
            r#"{"a":"\ud83d \ude00"}"#,
        ] {
            assert!(matches!(canonical(text), Err(Unfit::Ambiguous(_))), "{text}");
        }
        assert!(canonical(r#"{"a":"\\ud800 \ud83d\ude00","b":[1,1]}"#).is_ok());
        assert_eq!(canonical(&format!("{}{}", "[".repeat(40), "]".repeat(40))), Err(Unfit::TooDeep));
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), any::<String>().prop_map(Value::from)];
        leaf.prop_recursive(3, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::btree_map("[a-z\u{200b}]{0,3}", inner, 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    /// The same value with its members reversed, blanks between tokens, and every character escaped.
    fn respelled(value: &Value) -> String {
        let text = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>();
        match value {
            Value::String(string) => format!("\"{}\"", text(string)),
            Value::Array(items) => format!("[ {}\n]", items.iter().map(respelled).collect::<Vec<_>>().join(" ,")),
            Value::Object(members) => {
                let members = members.iter().rev().map(|(name, it)| format!("\"{}\"\t: {}", text(name), respelled(it)));
                format!("{{ {} }}", members.collect::<Vec<_>>().join(","))
            }
            other => other.to_string(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), ..ProptestConfig::default() })]

        #[test]
        fn spelling_does_not_count_and_nothing_else_is_lost(value in values()) {
            let shown = canonical(&value.to_string()).unwrap();
            prop_assert_eq!(&canonical(&respelled(&value)).unwrap(), &shown);
            prop_assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), value);
        }
    }
}
