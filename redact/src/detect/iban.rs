//! International bank account numbers: a country, its length, and ISO 7064's remainder of 1 by 97.

use std::{ops::Range, sync::LazyLock};

use super::{byte, separator};

/// The countries of the IBAN registry, each with the length of its numbers.
const REGISTRY: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 \
    DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 \
    KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 \
    PS29 PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 \
    YE30";

static LENGTHS: LazyLock<[u8; 1024]> = LazyLock::new(|| {
    let mut lengths = [0; 1024];
    for entry in REGISTRY.split(' ').map(str::as_bytes) {
        lengths[country(entry)] = (entry[2] - b'0') * 10 + entry[3] - b'0';
    }
    lengths
});

/// A number for two letters, in either case.
fn country(letters: &[u8]) -> usize {
    usize::from(letters[0] & 31) << 5 | usize::from(letters[1] & 31)
}

/// The IBAN that starts with the two letters and two digits at `start`, in one piece or in groups.
pub(super) fn at(text: &str, start: usize) -> Option<Range<usize>> {
    let head = text.as_bytes().get(start..start + 4)?;
    let rest = LENGTHS[country(head)].checked_sub(4)?;
    // In lower case, only spaces set it apart from a UUID's groups.
    let takes_dashes = head[0].is_ascii_uppercase();
    let mut remainder = 0;
    let mut end = start + 4;
    for _ in 0..rest {
        if !byte(text, end).is_ascii_alphanumeric() {
            end = separator(text, end).filter(|(it, _)| *it == b' ' || takes_dashes)?.1;
        }
        remainder = append(remainder, byte(text, end))?;
        end += 1;
    }
    let remainder = head.iter().try_fold(remainder, |remainder, byte| append(remainder, *byte))?;
    (remainder == 1 && !byte(text, end).is_ascii_alphanumeric()).then_some(start..end)
}

/// A letter counts as two digits, from 10 for A.
fn append(remainder: u32, byte: u8) -> Option<u32> {
    let value = char::from(byte).to_digit(36)?;
    Some((remainder * if value < 10 { 10 } else { 100 } + value) % 97)
}
