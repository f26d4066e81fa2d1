//! The copy in memory of the records that calls need. They stay encrypted there, and are opened when read.

use foldhash::HashMap;

use crate::{Version, keys::Keys, sql::Row};

/// One mirrored record that was written or removed.
#[derive(Debug)]
pub struct Change {
    pub kind: String,
    pub id: String,
    pub owner: String,
}

/// What is new in memory.
#[derive(Debug)]
pub enum Changes {
    /// All was read afresh, so anything may have changed.
    All,
    These(Vec<Change>),
}

pub(crate) struct Entry {
    pub sealed: Box<[u8]>,
    pub version: Version,
    expires: i64,
}

#[derive(Default)]
pub(crate) struct Mirror {
    kinds: HashMap<String, HashMap<Box<str>, Entry>>,
}

impl Mirror {
    pub fn of(rows: Vec<Row>) -> Self {
        let mut mirror = Self::default();
        rows.into_iter().for_each(|row| mirror.apply(row));
        mirror
    }

    pub fn apply(&mut self, Row { kind, id, sealed, version, expires, .. }: Row) {
        let entries = self.kinds.entry(kind).or_default();
        match sealed {
            Some(sealed) => entries.insert(id.into(), Entry { sealed: sealed.into(), version, expires }),
            None => entries.remove(&*id),
        };
    }

    pub fn get(&self, kind: &str, id: &str, now: i64) -> Option<&Entry> {
        self.kinds.get(kind)?.get(id).filter(|entry| entry.expires > now)
    }

    pub fn all(&self, kind: &str, now: i64) -> impl Iterator<Item = (&str, &Entry)> {
        let entries = self.kinds.get(kind).into_iter().flatten();
        entries.filter(move |(_, entry)| entry.expires > now).map(|(id, entry)| (&**id, entry))
    }

    pub fn forget_expired(&mut self, now: i64) {
        self.kinds.values_mut().for_each(|entries| entries.retain(|_, entry| entry.expires > now));
    }

    /// How many records there are, and how many of them none of `keys` can open.
    pub fn count(&self, keys: &Keys) -> (usize, usize) {
        let entries = || self.kinds.values().flat_map(HashMap::values);
        (entries().count(), entries().filter(|entry| !keys.has_key_of(&entry.sealed)).count())
    }
}
