//! Strings of a given length on the wire. All but [`line`] come from a seed, so no branch predictor learns them.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::json;

use super::END_MARKER;

const ENGLISH: &str = "the of and to a in is that for it as with on be by this are or from at when which each not \
    request branch release customer invoice timeout cache owner review deploy message thread budget schedule report \
    returns creates matches failed pending archived previous optional newest because between without configuration";

const MULTILINGUAL: &str = "the order was sent from and to with 2027 café naïve Größe Zürich señal años için Łódź заказ \
    отправлен вчера ошибка παραγγελία 注文は発送されました 東京 订单已经发货 请稍后再试 주문 배송 طلب ऑर्डर € → ✓ 🚚 🎉";

pub fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(words.split_whitespace().collect::<Vec<_>>()).unwrap_or_default()
}

pub fn word(rng: &mut Rng) -> &'static str {
    pick(rng, ENGLISH)
}

pub fn sentence(rng: &mut Rng) -> String {
    sentence_of(rng, ENGLISH)
}

fn sentence_of(rng: &mut Rng, words: &str) -> String {
    let words: Vec<_> = words.split_whitespace().collect();
    (0..rng.usize(4..20)).map(|_| words[rng.usize(..words.len())]).collect::<Vec<_>>().join(" ") + "."
}

/// One line with escapes and non-ASCII, repeated.
pub fn line(bytes: usize) -> String {
    const LINE: &str =
        "Order 4711 for \"Müller & Söhne\" left Zürich on time;\tsee C:\\depot\\東京.txt for the €12 fee.\n";
    let room = bytes.saturating_sub(END_MARKER.len());
    let line = json!(LINE).to_string().len() - 2;
    LINE.repeat(room / line) + &"x".repeat(room % line) + END_MARKER
}

/// English, with an escape every few hundred bytes.
pub fn prose(rng: &mut Rng, bytes: usize) -> String {
    let piece = || match (sentence(rng), rng.u8(..24)) {
        (sentence, 0) => format!("\"{sentence}\" "),
        (sentence, 1) => format!("— {sentence} "),
        (sentence, 2..5) => format!("{sentence}\n\n"),
        (sentence, _) => format!("{sentence} "),
    };
    fill(bytes, piece, |piece| json!(piece).to_string().len() - 2).concat() + END_MARKER
}

/// Many scripts, measured as [`ascii`] writes them.
pub fn multilingual(rng: &mut Rng, bytes: usize) -> String {
    fill(bytes, || sentence_of(rng, MULTILINGUAL) + " ", |piece| ascii(piece).len()).concat() + END_MARKER
}

/// Measurements, each with an id, a time and a position.
pub fn numbers(rng: &mut Rng, bytes: usize) -> String {
    let point = || {
        let (id, time) = (rng.u64(..10u64.pow(16)), 1_800_000_000_000 + rng.u64(..1 << 32));
        json!([id, time, rng.f64() * 90.0, rng.f64() * 180.0, rng.u16(..), rng.u32(..)]).to_string()
    };
    format!("[{}] {END_MARKER}", fill(bytes, point, |point| point.len() + 1).join(","))
}

/// The lines of some of this program's files.
pub fn code(bytes: usize) -> String {
    let files = [
        include_str!("../scenarios.rs"),
        include_str!("../gateway.rs"),
        include_str!("../mock.rs"),
        include_str!("tools.rs"),
    ];
    let mut lines = files.into_iter().flat_map(|file| file.split_inclusive('\n')).cycle();
    fill(bytes, || lines.next().unwrap_or_default(), |line| json!(line).to_string().len() - 2).concat() + END_MARKER
}

pub fn base64(rng: &mut Rng, bytes: usize) -> String {
    let mut data = vec![0; bytes / 4 * 3];
    rng.fill(&mut data);
    BASE64_STANDARD.encode(data)
}

/// Pieces until their sizes add up to `bytes`.
pub fn fill<T>(bytes: usize, piece: impl FnMut() -> T, size: impl Fn(&T) -> usize) -> Vec<T> {
    let mut total = 0;
    let has_room = |piece: &T| {
        let before = total;
        total += size(piece);
        before < bytes
    };
    std::iter::repeat_with(piece).take_while(has_room).collect()
}

/// JSON with `\uXXXX` for all that is not ASCII, as Python writes it.
pub fn ascii(json: &str) -> String {
    json.encode_utf16().fold(String::new(), |mut out, unit| {
        match u8::try_from(unit) {
            Ok(byte @ ..0x80) => out.push(byte.into()),
            _ => _ = write!(out, "\\u{unit:04x}"),
        }
        out
    })
}
