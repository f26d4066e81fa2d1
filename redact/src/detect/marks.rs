//! Finds, 64 bytes at a time, the places at which a detector has to look. Each byte is one bit of a mask.

use std::ops::ControlFlow;

use fearless_simd::{Level, dispatch, prelude::*, u8x64};

const WINDOW: usize = 64;
/// Windows overlap, so that each place is judged with this much of what stands before and after it.
const BEHIND: usize = 6;
const AHEAD: usize = 19;
const STEP: usize = WINDOW - BEHIND - AHEAD;

/// The places among the [`STEP`] bytes from `start` on.
pub(super) struct Marks {
    pub start: usize,
    /// The last backslash of `\/`, or of a `\u` that stands for visible ASCII.
    pub disguises: u64,
    /// The start of a word that is as long as a token, and starts like one.
    pub long_words: u64,
    /// The colon of `://`.
    pub urls: u64,
    /// The start of `-----B`.
    pub armor: u64,
    /// A part of a label: `ss` in "ssn" and "access key", `cia` in "social", `y=` in "AccountKey=".
    pub labels: u64,
    pub cards: u64,
    pub ibans: u64,
    pub ssns: u64,
    /// `@` and `%40`.
    pub at_signs: u64,
}

type Visit<'a> = &'a mut dyn FnMut(&Marks) -> ControlFlow<()>;

/// Calls `visit`, in order, for each stretch of `text` that has a mark.
pub(super) fn scan(text: &[u8], visit: Visit<'_>) -> ControlFlow<()> {
    dispatch!(Level::new(), simd => scan_with(simd, text, visit))
}

pub(super) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(bit)
    })
}

#[inline(always)]
fn scan_with<S: Simd>(simd: S, text: &[u8], visit: Visit<'_>) -> ControlFlow<()> {
    for start in (0..text.len()).step_by(STEP) {
        let window = match start.checked_sub(BEHIND).and_then(|from| text[from..].first_chunk::<WINDOW>()) {
            Some(window) => u8x64::from_slice(simd, window),
            None => u8x64::from_slice(simd, &padded(text, start)),
        };
        if let Some(marks) = marks_of(window, start) {
            visit(&marks)?;
        }
    }
    ControlFlow::Continue(())
}

#[cold]
fn padded(text: &[u8], start: usize) -> [u8; WINDOW] {
    let mut window = [0; WINDOW];
    let part = &text[start.saturating_sub(BEHIND)..text.len().min(start + WINDOW - BEHIND)];
    window[BEHIND.saturating_sub(start)..][..part.len()].copy_from_slice(part);
    window
}

/// `mask >> n` asks about the byte `n` places ahead, and `mask << n` about the one `n` places behind.
#[inline(always)]
fn marks_of<S: Simd>(bytes: u8x64<S>, start: usize) -> Option<Marks> {
    let lower = bytes | 0x20;
    macro_rules! is {
        ($bytes:ident, $byte:literal) => {
            $bytes.simd_eq($byte).to_bitmask()
        };
        ($bytes:ident, $first:literal..=$last:literal) => {
            ($bytes - $first).simd_le($last - $first).to_bitmask()
        };
    }
    let (digit, letter) = (is!(bytes, b'0'..=b'9'), is!(lower, b'a'..=b'z'));
    let (backslash, slash, percent) = (is!(bytes, b'\\'), is!(bytes, b'/'), is!(bytes, b'%'));
    let (dash, dot, underscore, zero) = (is!(bytes, b'-'), is!(bytes, b'.'), is!(bytes, b'_'), is!(bytes, b'0'));
    let alphanumeric = digit | letter;
    let unicode = backslash & is!(bytes, b'u') >> 1;

    // A word also starts after `\n`, `\u00e9`, `%20` and a terminal's `[32m`.
    let after_code = (backslash ^ unicode) << 2 | unicode << 6 | percent << 3 | digit << 2 & is!(bytes, b'm') << 1;
    let word = alphanumeric & (!(alphanumeric << 1) | after_code);
    let number = word & !(dot << 1 & digit << 2);

    let digits2 = digit & digit >> 1;
    let digits4 = digits2 & digits2 >> 2;
    let wide = bytes.simd_gt(0x7f).to_bitmask() | unicode | backslash & backslash >> 1;
    let gap = is!(bytes, b' ') | dash | dot;
    let any_gap = gap | wide;
    let unbroken = digits4 >> 4 & digits4 >> 8;
    let grouped = gap >> 4 & digits4 >> 5 & (any_gap >> 9 | any_gap >> 11) | wide >> 4;
    let ssn_groups = gap >> 3 & digits2 >> 4 & (gap >> 6 & digits4 >> 7 | wide >> 6) | wide >> 3;

    let joint = dash | dot | underscore;
    let token = alphanumeric | joint;
    let token2 = token & token >> 1;
    let token4 = token2 & token2 >> 2;
    let token8 = token4 & token4 >> 4;
    let dashes2 = dash & dash >> 1;
    let (a, i, s, y) = (is!(lower, b'a'), is!(lower, b'i'), is!(lower, b's'), is!(bytes, b'y'));
    // A prefix has a joint in its first ten bytes, or is `A…`, `dapi` or `eyJ`. Few words within base64 are such.
    let joint2 = joint | joint >> 1;
    let joint4 = joint2 | joint2 >> 2;
    let prefix = joint4 >> 2 | joint4 >> 6 | a | a >> 1 & i >> 3 | y >> 1;
    let labels = s & s >> 1 & (is!(lower, b'n') | is!(lower, b'k') | underscore) >> 2
        | is!(lower, b'c') & i >> 1 & a >> 2
        | y & is!(bytes, b'=') >> 1;

    let own = |mask: u64| mask >> BEHIND & ((1 << STEP) - 1);
    let disguises = backslash & slash >> 1 | unicode & zero >> 2 & zero >> 3 & is!(bytes, b'2'..=b'7') >> 4;
    // The slash is that of `hooks.slack.com/`.
    let long_words = word & letter & prefix & token8 & token8 >> 7 & (token4 >> 16 | slash >> 15);
    let urls = is!(bytes, b':') & slash >> 1 & slash >> 2;
    let armor = dashes2 & dashes2 >> 2 & dash >> 4 & is!(bytes, b'B') >> 5;
    let cards = number & is!(bytes, b'2'..=b'6') & digits4 & (unbroken | grouped);
    let ibans = word & letter & letter >> 1 & digits2 >> 2;
    let ssns = number & digits2 & digit >> 2 & ssn_groups;
    let at_signs = is!(bytes, b'@') | percent & is!(bytes, b'4') >> 1 & zero >> 2;
    if own(disguises | long_words | urls | armor | labels | cards | ibans | ssns | at_signs) == 0 {
        return None;
    }
    Some(Marks {
        start,
        disguises: own(disguises),
        long_words: own(long_words),
        urls: own(urls),
        armor: own(armor),
        labels: own(labels),
        cards: own(cards),
        ibans: own(ibans),
        ssns: own(ssns),
        at_signs: own(at_signs),
    })
}
