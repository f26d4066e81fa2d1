//! Applies an upstream's `redact` and `redact_arguments` to the parts of a message that hold data.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use mcp::{
    Node,
    contents::{self, Part},
    json,
};
use redact::{Counts, Form, Rules};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

/// `json`, which is a message or a part of one, with markers. `structured` takes the place of its result's
/// `structuredContent`, which was left out so that it need not be outlined again.
pub(crate) fn redact(rules: &Rules, json: String, structured: Option<&str>, counts: &mut Counts) -> String {
    let Ok(document) = contents::outline(&json) else { return rules.redact(&json, Form::Json, counts).unwrap_or(json) };
    let stand_in = document.root().at(&["result", "structuredContent"]).map(Node::raw).zip(structured);
    let mut out = String::new();
    let mut done = 0;
    contents::visit(document.root(), &mut |part, raw| {
        let whole = stand_in.filter(|(place, _)| std::ptr::eq(*place, raw)).map(|(_, whole)| whole);
        let redacted = redact_part(rules, part, whole.unwrap_or(raw), counts);
        if let Some(new) = redacted.as_deref().or(whole) {
            let start = raw.as_ptr().addr() - json.as_ptr().addr();
            out.reserve(json.len() - done + new.len());
            out.extend([&json[done..start], new]);
            done = start + raw.len();
        }
    });
    if done == 0 { json } else { out + &json[done..] }
}

/// The kinds that match in `json`, which is a message or a part of one.
pub(crate) fn matches(rules: &Rules, json: &str) -> Counts {
    let mut counts = Counts::default();
    if !rules.is_empty() {
        match contents::outline(json) {
            Ok(it) => contents::visit(it.root(), &mut |part, raw| _ = redact_part(rules, part, raw, &mut counts)),
            Err(_) => _ = rules.redact(json, Form::Json, &mut counts),
        }
    }
    counts
}

fn redact_part(rules: &Rules, part: Part, raw: &str, counts: &mut Counts) -> Option<String> {
    let text = if matches!(part, Part::Data | Part::Keyword) { None } else { json::unquote(raw) };
    match (part, text) {
        (Part::Keyword, _) => rules.redact(raw, Form::Keyword, counts),
        (Part::Data, _) | (_, None) => rules.redact(raw, Form::Json, counts),
        (Part::Uri, Some(uri)) => rules.redact(&uri, Form::Uri, counts).map(|uri| json::quote(&uri)),
        (Part::TextBlob | Part::UntypedBlob, Some(blob)) => match decode(&blob) {
            Some(bytes) => redact_bytes(rules, bytes, part, counts).map(|bytes| json::quote(&BASE64.encode(bytes))),
            None => rules.redact(raw, Form::Json, counts),
        },
    }
}

fn decode(blob: &str) -> Option<Vec<u8>> {
    // Some encoders break lines, or use the alphabet for URLs.
    let tidied = || blob.split_ascii_whitespace().collect::<String>().replace('-', "+").replace('_', "/");
    BASE64.decode(blob).or_else(|_| BASE64.decode(tidied())).ok()
}

fn redact_bytes(rules: &Rules, bytes: Vec<u8>, part: Part, counts: &mut Counts) -> Option<Vec<u8>> {
    type ByteOrder = (fn([u8; 2]) -> u16, fn(u16) -> [u8; 2]);
    let order: Option<ByteOrder> = match bytes.first_chunk() {
        Some([0xff, 0xfe]) => Some((u16::from_le_bytes, u16::to_le_bytes)),
        Some([0xfe, 0xff]) => Some((u16::from_be_bytes, u16::to_be_bytes)),
        _ => None,
    };
    if let Some((read, write)) = order.filter(|_| part == Part::TextBlob) {
        let text = String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(read).collect::<Vec<_>>());
        return Some(rules.redact(&text, Form::Text, counts)?.encode_utf16().flat_map(write).collect());
    }
    match String::from_utf8(bytes) {
        Ok(text) if part == Part::TextBlob || !text.contains('\0') => {
            rules.redact(&text, Form::Text, counts).map(String::into_bytes)
        }
        // Read as Latin-1, text in any encoding that extends ASCII keeps its bytes.
        Err(error) if part == Part::TextBlob => {
            let text: String = error.as_bytes().iter().copied().map(char::from).collect();
            Some(rules.redact(&text, Form::Text, counts)?.chars().map(|c| c as u8).collect())
        }
        _ => None,
    }
}
