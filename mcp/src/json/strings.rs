//! Finds the end of a JSON string and checks it, 64 bytes at a time.
//!
//! Most of a large message is strings, and text has an escape in every line. General parsers stop at each one; here a
//! block becomes bit masks, one bit a byte, so that its escapes cost the same whether it has none or twenty.
//!
//! Everything is inlined into the caller, which is compiled once for each instruction set.

use fearless_simd::{prelude::*, u8x32, u8x64};

const BLOCK: usize = 64;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;

pub(super) struct StringEnd {
    /// Just past the closing quote.
    pub end: usize,
    pub has_escapes: bool,
}

/// Finds the end of the string whose opening quote is just before `from`. `None` if it is not valid JSON.
#[inline(always)]
pub(super) fn find_end<S: Simd>(simd: S, bytes: &[u8], from: usize) -> Option<StringEnd> {
    let rest = bytes.get(from..)?;
    // Names and most values are short and plain.
    if let Some(head) = rest.first_chunk::<32>() {
        let lanes = u8x32::from_slice(simd, head);
        let first = (lanes.simd_eq(b'"') | lanes.simd_eq(b'\\') | lanes.simd_lt(b' ')).to_bitmask().trailing_zeros();
        if head.get(first as usize) == Some(&b'"') {
            return Some(StringEnd { end: from + first as usize + 1, has_escapes: false });
        }
    }
    let (blocks, tail) = rest.as_chunks::<BLOCK>();
    let mut carry = Carry::default();
    for (index, block) in blocks.iter().enumerate() {
        if let Some(quote) = carry.read(u8x64::from_slice(simd, block))? {
            return Some(StringEnd { end: from + index * BLOCK + quote + 1, has_escapes: carry.escapes != 0 });
        }
    }
    // The padding is control characters, so a string that runs into it is refused.
    let mut padded = [0; BLOCK];
    padded[..tail.len()].copy_from_slice(tail);
    let quote = carry.read(u8x64::from_slice(simd, &padded))??;
    Some(StringEnd { end: bytes.len() - tail.len() + quote + 1, has_escapes: carry.escapes != 0 })
}

/// What one block leaves for the next.
#[derive(Default)]
struct Carry {
    /// 1 if the first byte follows a backslash that escapes it.
    escaped: u64,
    /// The bytes that must be the hex digits of a `\u`.
    digits: u64,
    /// Not zero once the string has had an escape.
    escapes: u64,
}

impl Carry {
    /// Scans one block. `Some(Some(_))` is the offset of the closing quote, `Some(None)` means that the string goes on,
    /// and `None` that it is invalid.
    #[inline(always)]
    fn read<S: Simd>(&mut self, block: u8x64<S>) -> Option<Option<usize>> {
        let quotes = block.simd_eq(b'"').to_bitmask();
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = self.escaped_by(backslashes);
        let closing = quotes & !escaped;
        // Up to and with the first closing quote; everything if there is none.
        let inside = closing ^ closing.wrapping_sub(1);
        let mut invalid = block.simd_lt(b' ').to_bitmask();
        let usual = (block.simd_eq(b'n') | block.simd_eq(b't') | block.simd_eq(b'r')).to_bitmask();
        let unusual = escaped & !(usual | quotes | backslashes);
        if unusual | self.digits != 0 {
            invalid |= self.invalid_escapes(unusual, block);
        }
        self.escapes |= escaped & inside;
        (invalid & inside == 0).then_some((closing != 0).then_some(closing.trailing_zeros() as usize))
    }

    /// The mask of the bytes that a backslash escapes.
    ///
    /// In a run of backslashes every other one, from its first, escapes the next byte. Adding a run's lowest bit to it
    /// clears the run, which sorts the runs by whether they start on an even bit.
    #[inline(always)]
    fn escaped_by(&mut self, backslashes: u64) -> u64 {
        let runs = backslashes & !self.escaped;
        let odd_runs = runs & runs.wrapping_add(runs & !(runs << 1) & EVEN_BITS);
        let escaping = runs & (odd_runs ^ EVEN_BITS);
        escaping << 1 | std::mem::replace(&mut self.escaped, escaping >> 63)
    }

    /// The escapes that JSON does not have, and the digits of `\u` that are not hex.
    #[inline(always)]
    fn invalid_escapes<S: Simd>(&mut self, escaped: u64, block: u8x64<S>) -> u64 {
        let known = (block.simd_eq(b'/') | block.simd_eq(b'b') | block.simd_eq(b'f')).to_bitmask();
        let units = escaped & block.simd_eq(b'u').to_bitmask();
        let digits = units << 1 | units << 2 | units << 3 | units << 4 | self.digits;
        self.digits = units >> 63 | units >> 62 | units >> 61 | units >> 60;
        let hex = ((block - b'0').simd_lt(10) | ((block | 0x20) - b'a').simd_lt(6)).to_bitmask();
        (escaped & !(known | units)) | (digits & !hex)
    }
}
