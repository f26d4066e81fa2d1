//! Rules out, in one pass, that a JSON text holds any of some secrets. Nearly every reply ends here.

use fearless_simd::{Level, dispatch, prelude::*, u8x64};
use memchr::memmem;

const BLOCK: usize = 64;
/// How many of an anchor's first bytes are compared a block at a time.
const PROBED: usize = 3;
/// Longer anchors would be no rarer.
const MAX_ANCHOR: usize = 32;
/// What is read to search one block, for matches that start in it and end after it.
const WINDOW: usize = BLOCK + MAX_ANCHOR;

#[derive(Default)]
pub(crate) struct Prefilter {
    /// The end of each secret's longest run of letters and digits, which encoders leave alone.
    anchors: Vec<Vec<u8>>,
    probes: Vec<Probe>,
}

/// Each of an anchor's first bytes, repeated to fill a block.
#[repr(align(64))]
struct Probe([[u8; BLOCK]; PROBED]);

impl Prefilter {
    pub fn new(secrets: &[String]) -> Self {
        let mut anchors: Vec<_> = secrets.iter().map(|secret| anchor_of(secret).to_vec()).collect();
        anchors.sort_unstable();
        anchors.dedup();
        let probe = |anchor: &Vec<u8>| Some(Probe(anchor.first_chunk()?.map(|byte| [byte; BLOCK])));
        Self { probes: anchors.iter().filter_map(probe).collect(), anchors }
    }

    /// Whether `json` has an anchor, or a letter or digit written as `\u00XX`, which could hide one.
    pub fn may_match(&self, json: &[u8]) -> bool {
        let mut too_short = self.anchors.iter().filter(|anchor| anchor.len() < PROBED);
        !self.anchors.is_empty()
            && (too_short.any(|anchor| memmem::find(json, anchor).is_some())
                || dispatch!(Level::new(), simd => self.scan(simd, json)))
    }

    #[inline(always)]
    fn scan<S: Simd>(&self, simd: S, json: &[u8]) -> bool {
        // The ends are searched in padded copies, so that the rest is read in whole cache lines.
        if self.starts_in(simd, &padded(json)) {
            return true;
        }
        let mut rest = &json[json.as_ptr().align_offset(BLOCK).min(json.len())..];
        while let Some(window) = rest.first_chunk() {
            if self.starts_in(simd, window) {
                return true;
            }
            rest = &rest[BLOCK..];
        }
        self.starts_in(simd, &padded(rest)) || rest.len() > BLOCK && self.starts_in(simd, &padded(&rest[BLOCK..]))
    }

    /// Whether a match starts in the window's first block. A difference is zero where all the compared bytes are equal.
    #[inline(always)]
    fn starts_in<S: Simd>(&self, simd: S, window: &[u8; WINDOW]) -> bool {
        let [first, second, third] = [load(simd, window), load(simd, &window[1..]), load(simd, &window[2..])];
        // The backslash before `u00` may itself be written as an escape.
        let from_escape = (first ^ b'u') | (second ^ b'0') | (third ^ b'0');
        let mut from_anchors = u8x64::splat(simd, 1);
        for Probe([a, b, c]) in &self.probes {
            from_anchors =
                from_anchors.min((first ^ load(simd, a)) | (second ^ load(simd, b)) | (third ^ load(simd, c)));
        }
        let from_ascii = from_escape | ((load(simd, &window[3..]) & !7) ^ b'0');
        if !from_ascii.min(from_anchors).simd_eq(0).any_true() {
            return false;
        }
        // Go, Java and .NET escape all of `"&'+<=>`, which are ruled out here, still a block at a time.
        let (high, low) = (load(simd, &window[3..]), load(simd, &window[4..]));
        let is_alphanumeric = high.simd_gt(b'3') | high.simd_eq(b'3') & low.simd_le(b'9');
        let candidates = (from_ascii.simd_eq(0) & is_alphanumeric | from_anchors.simd_eq(0)).to_bitmask();
        candidates != 0 && self.confirms(window, candidates)
    }

    #[cold]
    fn confirms(&self, window: &[u8], mut candidates: u64) -> bool {
        while candidates != 0 {
            let rest = &window[candidates.trailing_zeros() as usize..];
            if is_escaped_alphanumeric(rest) || self.anchors.iter().any(|anchor| rest.starts_with(anchor)) {
                return true;
            }
            candidates &= candidates - 1;
        }
        false
    }
}

#[inline(always)]
fn load<S: Simd>(simd: S, bytes: &[u8]) -> u8x64<S> {
    u8x64::from_slice(simd, &bytes[..BLOCK])
}

fn is_escaped_alphanumeric(text: &[u8]) -> bool {
    let [b'u', b'0', b'0', high, low, ..] = *text else { return false };
    let digit = |digit: u8| char::from(digit).to_digit(16);
    digit(high).zip(digit(low)).is_some_and(|(high, low)| ((high << 4 | low) as u8).is_ascii_alphanumeric())
}

fn padded(text: &[u8]) -> [u8; WINDOW] {
    let mut window = [0; WINDOW];
    let length = text.len().min(WINDOW);
    window[..length].copy_from_slice(&text[..length]);
    window
}

fn anchor_of(secret: &str) -> &[u8] {
    let runs = secret.as_bytes().split(|byte| !byte.is_ascii_alphanumeric());
    let longest = runs.max_by_key(|run| run.len()).unwrap_or_default();
    &longest[longest.len().saturating_sub(MAX_ANCHOR)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_at_every_place_and_a_near_one_at_none() {
        let long = "Zq3xV8mK2pL9wR4tY7nB1cD6fG0hJ5sA";
        let filter = Prefilter::new(&["-A-".into(), format!("0123{long}"), "open-sesame".into()]);
        for (text, expected) in
            [("A", true), (long, true), ("sesame", true), (r"\u005cu007A", true), ("sesXme", false), (r"\u003c", false)]
        {
            for before in 0..200 {
                for after in [0, 1, 31, 32, 63, 64, 65, 200] {
                    let json = [&" ".repeat(before), text, &" ".repeat(after)].concat();
                    assert_eq!(filter.may_match(json.as_bytes()), expected, "{text} after {before}");
                }
            }
        }
    }
}
