//! Reading every row as it is stored, for `verify`.

use std::collections::{BTreeMap, VecDeque};

use tokio::{runtime::Handle, task::JoinHandle};

use super::tables::{Stretch, Tables};
use crate::{
    Error, Result,
    evidence::{FoundRow, LeafHasher, Place, Scan, StoredTile},
};

pub struct FullScan {
    tables: Tables,
    runtime: Handle,
    /// What has not been handed out, by run.
    stretches: BTreeMap<u64, VecDeque<Stretch>>,
    /// A run whose first stretch is being read while the last one is checked.
    ahead: Option<(u64, JoinHandle<Result<Vec<FoundRow>>>)>,
}

impl FullScan {
    pub fn open(config: &config::ClickHouse, runtime: Handle) -> Result<Self> {
        let tables = runtime.block_on(Tables::open(config))?;
        Ok(Self { tables, runtime, stretches: BTreeMap::new(), ahead: None })
    }

    fn start_reading(&self, stretch: Stretch) -> JoinHandle<Result<Vec<FoundRow>>> {
        self.runtime.spawn(read(self.tables.clone(), stretch))
    }
}

async fn read(tables: Tables, stretch: Stretch) -> Result<Vec<FoundRow>> {
    let mut hasher = LeafHasher::default();
    let mut rows = Vec::new();
    let run = stretch.run;
    tables
        .each_stored(&stretch, "", |row| {
            let leaf = row.is_sound.then(|| hasher.hash(&row.record));
            rows.push(FoundRow { place: Place { run, position: row.position }, id: row.record.id, leaf });
            true
        })
        .await?;
    rows.sort_unstable_by_key(|row| row.place.position);
    Ok(rows)
}

impl Scan for FullScan {
    fn heads(&mut self) -> Result<Vec<StoredTile>> {
        self.runtime.block_on(self.tables.heads())
    }

    fn tiles(&mut self, log: u64, first: u64, limit: u64) -> Result<Vec<StoredTile>> {
        self.runtime.block_on(self.tables.tiles(log, first, limit))
    }

    fn freeze(&mut self) -> Result<Vec<u64>> {
        for stretch in self.runtime.block_on(self.tables.stretches())? {
            self.stretches.entry(stretch.run).or_default().push_back(stretch);
        }
        Ok(self.stretches.keys().copied().collect())
    }

    fn next_rows(&mut self, run: u64) -> Result<Vec<FoundRow>> {
        while let Some(stretch) = self.stretches.get_mut(&run).and_then(VecDeque::pop_front) {
            let ahead = self.ahead.take().filter(|(of, _)| *of == run);
            let reading = ahead.map_or_else(|| self.start_reading(stretch), |(_, reading)| reading);
            self.ahead = self.stretches[&run].front().map(|next| (run, self.start_reading(next.clone())));
            let rows = self.runtime.block_on(reading).unwrap_or(Err(Error::Interrupted))?;
            // A stretch may have expired since it was listed.
            if !rows.is_empty() {
                return Ok(rows);
            }
        }
        Ok(Vec::new())
    }

    /// Queries read the same columns as this scan.
    fn hidden(&mut self) -> Result<Option<String>> {
        Ok(None)
    }
}
