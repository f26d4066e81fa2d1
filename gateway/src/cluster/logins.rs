//! Sign-ins to upstreams. Each replica's file follows the newest in the fleet, and replicas take turns to refresh:
//! an issuer that rotates refresh tokens ends the sign-in when it sees one twice.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use config::{Config, Flow, LoginStore, Name, Standing, Transport};
use redis::Script;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use upstream::oauth::Fleet;

use super::{
    Cluster, ClusterError, POLL,
    ledger::{Ledger, Record},
    rounds::RECONNECT,
    valkey::Valkey,
};

/// Longer than a request to an issuer may take.
const TURN: Duration = Duration::from_secs(30);
/// By then every replica has found a restarted Valkey, and has put back what it knows.
const REFILLED_AFTER: Duration = RECONNECT.saturating_mul(8);

static UNLOCK: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("unlock.lua")));

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SignIn {
    upstream: Name,
    standing: Standing,
}

impl Record for SignIn {
    const TOPIC: &str = "logins";

    fn name(&self) -> String {
        self.upstream.to_string()
    }

    fn rank(&self) -> impl Ord {
        self.standing.rank()
    }
}

pub(super) struct SharedLogins {
    pub ledger: Ledger<SignIn>,
    data_dir: PathBuf,
}

impl SharedLogins {
    pub fn new(data_dir: &Path) -> Self {
        Self { ledger: Ledger::default(), data_dir: data_dir.into() }
    }

    /// A file that cannot be read or written is reported by the upstream that needs it.
    pub async fn mirror_all(&self, config: &Config) {
        let signs_in = |upstream: &&std::sync::Arc<config::Upstream>| {
            matches!(&upstream.transport, Transport::Http(http)
                if http.oauth.as_ref().is_some_and(|oauth| oauth.flow == Flow::AuthorizationCode))
        };
        let mut names: BTreeSet<_> = self.ledger.select(|it| Some(it.upstream.clone()));
        names.extend(config.enabled_upstreams().filter(signs_in).map(|upstream| upstream.name.clone()));
        for name in names {
            // The file is locked during a refresh, which must not hold up the round.
            let _ = tokio::time::timeout(POLL * 2, self.mirror(&name)).await;
        }
    }

    /// Makes the file and the ledger agree. Returns whether this replica may refresh without asking the others.
    async fn mirror(&self, upstream: &str) -> Result<bool, String> {
        let store = LoginStore::new(&self.data_dir, upstream);
        let shared = self.ledger.get(upstream);
        let mirror = move || {
            shared.map_or(Ok(()), |shared| store.adopt(shared.standing))?;
            store.standing()
        };
        let mirrored = tokio::task::spawn_blocking(mirror).await.map_err(|cause| cause.to_string())?;
        let Some((standing, may_refresh)) = mirrored.map_err(|cause| cause.to_string())? else { return Ok(true) };
        self.ledger.offer(SignIn { upstream: upstream.into(), standing });
        Ok(may_refresh)
    }
}

#[async_trait]
impl Fleet for Cluster {
    async fn caught_up(&self) {
        self.joined().await;
    }

    async fn begin_refresh(&self, upstream: &str) -> Result<(), String> {
        let may_refresh_alone = self.logins.mirror(upstream).await?;
        let latest = Instant::now() + TURN + POLL;
        while let Some(valkey) = self.valkey.load_full() {
            let is_refilled = may_refresh_alone || valkey.since.elapsed() >= REFILLED_AFTER;
            match if is_refilled { self.lock(&valkey, upstream).await } else { Ok(false) } {
                Ok(true) if self.exchange().await => return self.logins.mirror(upstream).await.map(drop),
                Ok(false) if Instant::now() < latest => sleep(POLL / 4).await,
                Ok(false) => return Err("another replica is taking too long to refresh the sign-in".into()),
                _ => break,
            }
        }
        let refusal = "Valkey is out of reach, so only the replica that last refreshed the sign-in may do so again";
        if self.logins.mirror(upstream).await? { Ok(()) } else { Err(refusal.into()) }
    }

    async fn end_refresh(&self, upstream: &str) {
        // Until the new token is published, it is safer that nobody else has a turn.
        if self.logins.mirror(upstream).await.is_ok()
            && self.exchange().await
            && let Some(valkey) = self.valkey.load_full()
        {
            let _ = valkey.run::<()>(UNLOCK.key(lock_of(&valkey, upstream)).arg(&self.instance)).await;
        }
    }
}

impl Cluster {
    async fn lock(&self, valkey: &Valkey, upstream: &str) -> Result<bool, ClusterError> {
        let key = lock_of(valkey, upstream);
        let mut commands = redis::pipe();
        commands.cmd("SET").arg(&key).arg(&self.instance).arg("NX").arg("EX").arg(TURN.as_secs()).ignore();
        // A turn that this replica could not end is still its own.
        let (holder,): (Vec<u8>,) = valkey.send(commands.getrange(&key, 0, 64)).await?;
        Ok(holder == self.instance.as_bytes())
    }
}

fn lock_of(valkey: &Valkey, upstream: &str) -> String {
    valkey.key(format_args!("refresh:{upstream}"))
}
