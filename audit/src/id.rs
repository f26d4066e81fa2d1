//! Row ids.

use std::{
    cell::Cell,
    fmt,
    hash::{BuildHasher, RandomState},
    str::FromStr,
    time::{SystemTime, UNIX_EPOCH},
};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;

/// Crockford's base 32, whose text sorts as its numbers do.
pub(crate) const ALPHABET: &str = "0123456789abcdefghjkmnpqrstvwxyz";
const TAG_BITS: u32 = 45;
const LENGTH: usize = 20;

/// A row's id: 20 characters that sort by time.
///
/// It is the microsecond and a random tag. Each thread has its own tag, never uses a microsecond twice, and draws a
/// new tag when the clock steps back. So ids are unique with no state shared among threads, restarts or replicas.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Id {
    pub(crate) micros: u64,
    pub(crate) tag: u64,
}

impl Id {
    /// A new id for the present moment.
    pub(crate) fn generate() -> Self {
        thread_local!(static LAST: Cell<Id> = Cell::new(Id { micros: 0, tag: random_tag() }));
        let id = LAST.get().next_at(now_micros());
        LAST.set(id);
        id
    }

    fn next_at(self, now: u64) -> Self {
        const STEP_BACK: u64 = 10_000;
        if now + STEP_BACK < self.micros {
            return Self { micros: now, tag: random_tag() };
        }
        Self { micros: now.max(self.micros + 1), tag: self.tag }
    }

    pub(crate) fn digits(self) -> [u8; LENGTH] {
        let bits = u128::from(self.micros) << TAG_BITS | u128::from(self.tag);
        std::array::from_fn(|at| ALPHABET.as_bytes()[(bits >> (5 * (LENGTH - 1 - at))) as usize & 31])
    }

    /// When the request was recorded.
    pub fn time(self) -> Timestamp {
        time_of(self.micros)
    }
}

pub(crate) fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

pub(crate) fn time_of(micros: u64) -> Timestamp {
    Timestamp::from_microsecond(micros as i64).unwrap_or(Timestamp::MAX)
}

pub(crate) fn micros_of(time: Timestamp) -> u64 {
    time.as_microsecond().max(0) as u64
}

/// A random number, seeded by the operating system.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

fn random_tag() -> u64 {
    random() >> (64 - TAG_BITS)
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.digits()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digit = |bits: u128, c: char| Some(bits << 5 | ALPHABET.find(c.to_ascii_lowercase())? as u128);
        let bits =
            Some(text.trim()).filter(|text| text.len() == LENGTH).and_then(|text| text.chars().try_fold(0, digit));
        bits.map(|bits| Self { micros: (bits >> TAG_BITS) as u64, tag: bits as u64 & ((1 << TAG_BITS) - 1) })
            .ok_or_else(|| Error::Query("an audit id is 20 letters and digits, such as 01k4dcxq7r2m9fz3e8ta".into()))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_as_numbers_and_as_text() {
        let ids: Vec<Id> = (0..1000).map(|_| Id::generate()).collect();
        for pair in ids.windows(2) {
            assert!(pair[0] < pair[1] && pair[0].to_string() < pair[1].to_string());
            assert_eq!(format!(" {} ", pair[0]).to_uppercase().parse::<Id>().unwrap(), pair[0]);
        }
        assert!("01k4".parse::<Id>().is_err());
    }

    #[test]
    fn a_clock_that_steps_back_is_followed_under_a_new_tag() {
        let last = Id { micros: 5_000_000, tag: 7 };
        assert_eq!(last.next_at(4_999_999), Id { micros: 5_000_001, tag: 7 });
        let next = last.next_at(1_000_000);
        assert!(next.micros == 1_000_000 && next.tag != 7);
    }
}
