//! One topic's records, as this replica holds them and as a hash in Valkey.
//!
//! Of two records with one name the higher rank wins, wherever and however often they meet. So replicas agree without
//! taking turns, an emptied Valkey is filled again, and an old record that someone puts back changes nothing. Each is
//! stored under a digest of itself, so that no write can overwrite a newer one.

use std::{
    collections::{BTreeMap, HashSet},
    sync::LazyLock,
};

use parking_lot::Mutex;
use redis::Script;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    ClusterError, Millis,
    valkey::{MAX_RECORD, Valkey},
};

/// The field that changes with every write to a topic.
pub(super) const VERSION: &str = "version";
/// The most that is read of one topic.
const MAX_BYTES: usize = 64 << 20;
const WRITES_AT_ONCE: usize = 500;

static PAGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("page.lua")));

/// The next cursor, and fields with their sealed records.
type Page = (u64, Vec<(Vec<u8>, Vec<u8>)>);

pub(super) trait Record: Clone + Serialize + DeserializeOwned {
    const TOPIC: &str;

    fn name(&self) -> String;

    fn rank(&self) -> impl Ord {}

    fn expires(&self) -> Millis {
        Millis::MAX
    }
}

pub(super) struct Ledger<R>(Mutex<State<R>>);

struct State<R> {
    /// Each with its text, which is passed on as it came: a newer toolweir may have written more than we read.
    records: BTreeMap<String, (R, Vec<u8>)>,
    /// Of the topic in Valkey, when that last held all of `records`.
    version: Option<Vec<u8>>,
}

impl<R> Default for Ledger<R> {
    fn default() -> Self {
        Self(State { records: BTreeMap::new(), version: None }.into())
    }
}

impl<R: Record> State<R> {
    fn merge(&mut self, record: R, text: &[u8]) -> bool {
        let name = record.name();
        let is_news = self.records.get(&name).is_none_or(|old| (record.rank(), text) > (old.0.rank(), &old.1));
        if is_news {
            self.records.insert(name, (record, text.into()));
        }
        is_news
    }
}

impl<R: Record> Ledger<R> {
    /// The next exchange publishes it, unless it is outranked.
    pub fn offer(&self, record: R) {
        let mut state = self.0.lock();
        if serde_json::to_vec(&record).is_ok_and(|text| state.merge(record, &text)) {
            state.version = None;
        }
    }

    pub fn get(&self, name: &str) -> Option<R> {
        self.0.lock().records.get(name).map(|(record, _)| record.clone())
    }

    pub fn len(&self) -> usize {
        self.0.lock().records.len()
    }

    pub fn select<T, All: FromIterator<T>>(&self, wanted: impl FnMut(&R) -> Option<T>) -> All {
        self.0.lock().records.values().map(|(record, _)| record).filter_map(wanted).collect()
    }

    /// Makes both sides alike, unless Valkey's `version` shows that they are.
    pub async fn exchange(&self, valkey: &Valkey, version: &[u8], now: Millis) -> Result<(), ClusterError> {
        // Set first, so that an offer in the meantime undoes it.
        if self.0.lock().version.replace(version.into()).is_some_and(|seen| seen == version) && !version.is_empty() {
            return Ok(());
        }
        let unfinished = Unfinished(self);
        let stored = self.read(valkey, now).await?;
        self.write(valkey, stored, version.is_empty(), now).await?;
        std::mem::forget(unfinished);
        Ok(())
    }

    /// Returns the fields that are there, but for those that only a newer toolweir can read.
    async fn read(&self, valkey: &Valkey, now: Millis) -> Result<HashSet<Vec<u8>>, ClusterError> {
        let mut fields = HashSet::new();
        let mut cursor = 0u64;
        let mut bytes = 0;
        loop {
            let mut script = PAGE.key(valkey.key(R::TOPIC));
            let (next, page): Page = valkey.run(script.arg(cursor).arg(MAX_RECORD)).await?;
            for (field, mut sealed) in page.into_iter().filter(|(field, _)| field != VERSION.as_bytes()) {
                bytes += 64 + field.len() + sealed.len();
                match valkey.cipher.open(R::TOPIC, &mut sealed) {
                    Some(text) if valkey.cipher.name(text).as_bytes() == field => {
                        let Ok(record) = serde_json::from_slice::<R>(text) else { continue };
                        if now < record.expires() {
                            self.0.lock().merge(record, text);
                        }
                        fields.insert(field);
                    }
                    // Forged or damaged. It goes now, so that the true record can take its place.
                    _ => valkey.send(redis::pipe().hdel(valkey.key(R::TOPIC), field).ignore()).await?,
                }
            }
            if bytes > MAX_BYTES {
                return Err(ClusterError::TooMuch(R::TOPIC));
            }
            cursor = next;
            if cursor == 0 {
                return Ok(fields);
            }
        }
    }

    /// Adds what Valkey lacks, and then removes what is outranked or has expired.
    async fn write(
        &self,
        valkey: &Valkey,
        mut stored: HashSet<Vec<u8>>,
        lacks_version: bool,
        now: Millis,
    ) -> Result<(), ClusterError> {
        self.0.lock().records.retain(|_, (record, _)| now < record.expires());
        let entry_if_lacking = |(_, text): &(R, Vec<u8>)| {
            let field = valkey.cipher.name(text);
            let sealed = (!stored.remove(field.as_bytes())).then(|| valkey.cipher.seal(R::TOPIC, text.clone()))??;
            (sealed.len() <= MAX_RECORD).then_some((field, sealed))
        };
        let lacking: Vec<_> = self.0.lock().records.values().filter_map(entry_if_lacking).collect();
        let key = valkey.key(R::TOPIC);
        let stale = Vec::from_iter(stored);
        for batch in lacking.chunks(WRITES_AT_ONCE).chain((lacks_version && lacking.is_empty()).then_some(&[][..])) {
            // Or a Valkey that lost this write would be back at the version that we have seen, and pass for complete.
            self.0.lock().version = None;
            let mut command = redis::pipe();
            valkey
                .send::<()>(command.cmd("HSET").arg(&key).arg(batch).arg(VERSION).arg(fastrand::u64(..)).ignore())
                .await?;
        }
        for batch in stale.chunks(WRITES_AT_ONCE) {
            valkey.send::<()>(redis::pipe().hdel(&key, batch).ignore()).await?;
        }
        Ok(())
    }
}

/// Has an exchange that failed, or was dropped with its connection, done again.
struct Unfinished<'a, R>(&'a Ledger<R>);

impl<R> Drop for Unfinished<'_, R> {
    fn drop(&mut self) {
        self.0.0.lock().version = None;
    }
}
