//! Frames: a marker, the payload's length and CRC-32 (32 bits each), and the payload, whose first byte is its type.

use std::{ops::Range, path::Path};

use super::VERSION;
use crate::{
    Error, Result,
    record::Record,
    wire::{Input, put_varint},
};

/// Never occurs in UTF-8, so a caller's text cannot pass for a frame while we search past damage.
const MARKER: [u8; 2] = [0xff, 0xfe];
const HEAD: usize = 10;
const MAX_PAYLOAD: usize = 16 << 20;
/// The first frame of every file, in every version: this, then the version.
const HEADER: &[u8] = b"\0toolweir journal";

/// How much of a row a frame holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Intent = 1,
    Outcome = 2,
    Whole = 3,
}

impl Part {
    pub fn of(payload: &[u8]) -> Option<Self> {
        [Self::Intent, Self::Outcome, Self::Whole].into_iter().find(|part| payload.first() == Some(&(*part as u8)))
    }

    /// Whether the frame starts a row. Each row has exactly one such frame, so these are counted as rows.
    pub fn opens_row(self) -> bool {
        self != Self::Outcome
    }
}

/// Appends a frame around the bytes that `payload` appends.
pub fn put(out: &mut Vec<u8>, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD]);
    payload(out);
    let (head, payload) = out[start..].split_at_mut(HEAD);
    head[..2].copy_from_slice(&MARKER);
    head[2..6].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    head[6..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
}

pub fn put_record(out: &mut Vec<u8>, part: Part, record: &Record<'_>) {
    put(out, |out| {
        out.push(part as u8);
        record.encode(out);
    });
}

pub fn header() -> Vec<u8> {
    header_of(VERSION)
}

pub fn header_of(version: u64) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out, |out| {
        out.extend_from_slice(HEADER);
        put_varint(out, version);
    });
    out
}

/// Fails if `payload` is the header of a newer format.
pub fn check_version(payload: &[u8], path: &Path) -> Result<()> {
    match payload.strip_prefix(HEADER).and_then(|rest| Input(rest).varint()) {
        Some(found) if found > VERSION => Err(Error::Newer { what: path.display().to_string(), found, known: VERSION }),
        _ => Ok(()),
    }
}

/// What [`find`] saw at an offset.
pub enum Found {
    /// A valid frame, with the range of its payload.
    Frame(Range<usize>),
    /// The bytes run out. If this is a frame, it ends at this offset.
    Short(usize),
    Damage,
}

/// What starts at `bytes[at]`.
pub fn find(bytes: &[u8], at: usize) -> Found {
    let mut input = Input(&bytes[at..]);
    let (Some(marker), Some(length), Some(sum)) = (input.array(), input.array(), input.array()) else {
        return Found::Short(at + HEAD);
    };
    let length = u32::from_le_bytes(length) as usize;
    if marker != MARKER || !(1..=MAX_PAYLOAD).contains(&length) {
        return Found::Damage;
    }
    let payload = at + HEAD..at + HEAD + length;
    match bytes.get(payload.clone()) {
        None => Found::Short(payload.end),
        Some(found) if crc32fast::hash(found) == u32::from_le_bytes(sum) => Found::Frame(payload),
        Some(_) => Found::Damage,
    }
}

/// The next place after `at` where a frame could start.
pub fn skip_damage(bytes: &[u8], at: usize) -> usize {
    bytes[at + 1..].iter().position(|byte| *byte == MARKER[0]).map_or(bytes.len(), |offset| at + 1 + offset)
}

/// The payloads of the sound frames that `bytes` starts with.
pub fn payloads(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let Found::Frame(payload) = find(bytes, at) else { return None };
        at = payload.end;
        Some(&bytes[payload])
    })
}
