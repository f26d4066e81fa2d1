//! Characters that a reviewer cannot see, or takes for others.

use std::{borrow::Cow, fmt::Write};

use unicode_general_category::{GeneralCategory as Category, get_general_category};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Cyrillic, Greek, Armenian and small capitals, each above the letter that it passes for.
const LOOK_ALIKES: [(&str, &str); 5] = [
    ("авсԁеһніјкӏмпорԛгѕтѵԝхуь", "abcdehhijklmnopqrstvwxyb"),
    ("АВСЕНІЈКМОРЅТХУ", "ABCEHIJKMOPSTXY"),
    ("αβϲεηικνορτυωχγΑΒΕΗΙΚΜΝΟΡΤΧΥΖ", "abcenikvoptuwxyABEHIKMNOPTXYZ"),
    ("օոսհցıɑɡɩ", "onuhgiagi"),
    ("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘʀꜱᴛᴜᴠᴡʏᴢ", "abcdefghijklmnoprstuvwyz"),
];

/// Whether `c` leaves no mark, or controls the display.
pub(super) fn is_hidden(c: char) -> bool {
    match c {
        '\n' | '\r' | '\t' | ' '..='~' => false,
        // Fillers and variation selectors, which count as letters or marks.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2800}' => true,
        '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{ffa0}' | '\u{e0000}'..='\u{e0fff}' => true,
        _ => matches!(
            get_general_category(c),
            Category::Control
                | Category::Format
                | Category::PrivateUse
                | Category::LineSeparator
                | Category::ParagraphSeparator
        ),
    }
}

/// One line in which hidden characters, line breaks and unusual spaces are JSON's `\u` escapes.
pub fn visible(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c == ' ' || !(is_hidden(c) || c.is_whitespace());
    if text.chars().all(is_plain) {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            _ if is_plain(c) => out.push(c),
            '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(out, "\\u{unit:04x}")),
        }
    }
    Cow::Owned(out)
}

/// The ASCII letter that `c`, from another alphabet, passes for.
pub(super) fn look_alike(c: char) -> Option<char> {
    if !matches!(c, '\u{131}'..='\u{5ff}' | '\u{1d00}'..='\u{1d22}' | '\u{a730}' | '\u{a731}') {
        return None;
    }
    LOOK_ALIKES.iter().find_map(|(others, latin)| latin.chars().nth(others.chars().position(|other| other == c)?))
}

/// The text as a model reads it: without what is hidden, accents, letter styles or look-alikes.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\r' | b'\t')) {
        return Cow::Borrowed(text);
    }
    let seen = text.nfkd().filter(|c| !is_hidden(*c) && !is_combining_mark(*c));
    Cow::Owned(seen.map(|c| look_alike(c).unwrap_or(c)).collect())
}

/// What is spelled in tag characters, or in variation selectors that stand for bytes.
pub(super) fn decode_invisible(text: &str) -> String {
    let ascii = |c: char| match u32::from(c) {
        code @ 0xe0020..=0xe007e => char::from_u32(code - 0xe0000),
        code @ 0xe0110..=0xe016e => char::from_u32(code - 0xe0100 + 16),
        _ => None,
    };
    text.chars().filter_map(ascii).collect()
}
