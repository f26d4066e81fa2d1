//! Scans one text, and what is encoded in it.

use std::{cmp::Reverse, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use regex::Regex;

use super::{
    Detection, Severity, Threat, credentials,
    cues::{Cues, NameOwner},
    hidden, rules,
};
use crate::manifest::unicode::{decode_invisible, fold};

/// How many encodings, one inside another, are undone.
const LAYERS: usize = 3;

static ENCODED: LazyLock<Regex> = LazyLock::new(|| compile("[A-Za-z0-9+/_-]{20,}"));

pub(super) fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the scan's own patterns are valid")
}

pub(super) struct TextScanner<'a> {
    cues: Cues<'a>,
    /// Whether the texts are data, which has no business giving orders, as opposed to a tool's manual.
    is_data: bool,
}

impl<'a> TextScanner<'a> {
    pub fn new(owner_of: &'a dyn Fn(&str) -> NameOwner, is_data: bool) -> Self {
        Self { cues: Cues::new(owner_of), is_data }
    }

    /// The worst detection of each kind, worst first.
    pub fn read(&mut self, text: &str, is_name: bool) -> Vec<Detection> {
        let mut detections = Vec::from_iter(hidden::inspect(text, is_name));
        self.layer(text, LAYERS, &mut detections);
        detections.sort_by_key(|detection| (detection.kind, Reverse(detection.severity)));
        detections.dedup_by_key(|detection| detection.kind);
        detections.sort_by_key(|detection| Reverse(detection.severity));
        detections
    }

    fn layer(&mut self, text: &str, layers: usize, detections: &mut Vec<Detection>) {
        let folded = fold(text);
        let (masked, credential) = credentials::mask(&folded);
        detections.extend(
            credential.map(|start| Detection::new(Threat::Credential, Severity::High, "holds a credential", &start)),
        );
        for sentence in sentences(&masked) {
            for (rule, start) in rules::matching(self.cues.of(sentence), self.is_data) {
                if !detections
                    .iter()
                    .any(|detection| detection.kind == rule.kind && detection.severity >= rule.severity)
                {
                    detections.push(Detection::new(
                        rule.kind,
                        rule.severity,
                        rule.message,
                        self.cues.quote(sentence, start),
                    ));
                }
            }
        }
        if layers == 0 {
            return;
        }
        for (encoding, decoded) in decodings(text, &folded) {
            let mut inner = Vec::new();
            self.layer(&decoded, layers - 1, &mut inner);
            detections.extend(
                inner.into_iter().map(|detection| Detection {
                    message: format!("{}, in {encoding}", detection.message),
                    ..detection
                }),
            );
        }
    }
}

/// A line break alone ends nothing: prose is often wrapped.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = 0;
    let bytes = text.as_bytes();
    let ends = (1..bytes.len()).filter(move |&at| match bytes[at - 1] {
        b'.' if at >= 3 && matches!(bytes[at - 3], b'.' | b' ') => false,
        b'.' | b'!' | b'?' => bytes[at].is_ascii_whitespace(),
        b'\n' => matches!(bytes[at], b'\n' | b'\r' | b'-' | b'*'),
        _ => false,
    });
    ends.chain([text.len()]).map(move |end| &text[std::mem::replace(&mut rest, end)..end])
}

fn decodings(text: &str, folded: &str) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    if !text.is_ascii() {
        found.push(("invisible characters", decode_invisible(text)));
    }
    // Only the words with escapes, so that each layer is smaller than the last.
    for word in folded.split_whitespace().filter(|word| word.contains("%20")) {
        found.push(("percent-encoding", percent_encoding::percent_decode_str(word).decode_utf8_lossy().into_owned()));
    }
    for run in ENCODED.find_iter(folded).map(|run| run.as_str()) {
        let base64 =
            || STANDARD_NO_PAD.decode(run.replace('-', "+").replace('_', "/")).ok().map(|bytes| ("base64", bytes));
        let decoded = hex::decode(run).ok().map(|bytes| ("hex", bytes)).or_else(base64);
        found.extend(decoded.and_then(|(encoding, bytes)| Some((encoding, String::from_utf8(bytes).ok()?))));
    }
    found.retain(|(_, decoded)| !decoded.is_empty());
    found
}
