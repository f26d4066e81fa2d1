//! Lets one process at a time do something, such as use a refresh token that works once.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{Error, Record, Store, Version, sql};

/// After this long, the lease of a process that died is free. Work under a lease must time out well before.
const TERM: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Claim {
    until: Timestamp,
}

impl Record for Claim {
    const KIND: &'static str = "lease";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

/// Held until it is dropped.
pub struct Lease {
    store: Store,
    name: String,
    version: Version,
}

impl Store {
    /// Takes the lease of this name. `None` if another still holds it after `patience`.
    pub async fn lease(&self, name: &str, patience: Duration) -> Result<Option<Lease>, Error> {
        let latest = Instant::now() + patience;
        let mut pause = Duration::from_millis(10);
        loop {
            if let Some(version) = self.put_if(name, &Claim { until: Timestamp::now() + TERM }, None).await? {
                return Ok(Some(Lease { store: self.clone(), name: name.into(), version }));
            }
            if Instant::now() >= latest {
                return Ok(None);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

impl Lease {
    /// As dropping it, but returns once it is free. A process that is about to exit needs this.
    pub async fn release(self) {
        _ = self.store.remove::<Claim>(&self.name, Some(self.version)).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.store.send(sql::remove(Claim::KIND, &self.name, Some(self.version)));
    }
}
