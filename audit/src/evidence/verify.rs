//! Verifying a store: gathers what to hold it to, and starts the pass.

use std::{collections::BTreeMap, path::Path};

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::runtime::Handle;

use super::{
    Checkpoint, Finding, FindingKind, LegacyRows, PublicKey, Report, Scan, StoredTile,
    checkpoint::Statement,
    pass::{Expected, Pass, Pin},
    report::Differences,
    tree::{Tree, retention_micros, store_name},
    witness,
};
use crate::{
    Error, Result, clickhouse,
    id::{micros_of, now_micros},
    journal::{self, JournalDir},
    sqlite,
    store::blocking,
};

/// What to hold a store to, besides its own checkpoints and those in `data_dir`.
#[derive(Debug, Clone, Default)]
pub struct Verification {
    /// The only keys to trust. Without any, the gateway's own.
    pub keys: Vec<PublicKey>,
    /// Checkpoints that were kept elsewhere.
    pub checkpoints: Vec<Checkpoint>,
    /// Differences in rows from before this are not reported.
    pub since: Option<Timestamp>,
}

/// Reads every row of the store that `config` names, whether or not gateways write to it, and changes nothing.
pub async fn verify(config: &config::Audit, data_dir: &Path, options: Verification) -> Result<Report> {
    let (config, data_dir, runtime) = (config.clone(), data_dir.to_owned(), Handle::current());
    blocking(move || {
        // The store is never behind `data_dir`, so that is read first.
        let trust = Trust::new(&config, &data_dir, &options)?;
        check(&config, trust, options.since, &mut *open(&config, &data_dir, runtime)?)
    })
    .await
}

/// The furthest checkpoint of each tree, from the store or `data_dir`. Earlier trees whose rows have all expired are
/// left out, since they may name a retention that no longer holds.
pub async fn latest_checkpoints(config: &config::Audit, data_dir: &Path) -> Result<Vec<Checkpoint>> {
    let (config, data_dir, runtime) = (config.clone(), data_dir.to_owned(), Handle::current());
    blocking(move || {
        let heads = open(&config, &data_dir, runtime)?.heads()?;
        let stored = heads.iter().filter_map(StoredTile::signed).map(|(checkpoint, _)| checkpoint);
        let mut all = witness::furthest(stored.chain(local_checkpoints(&config, &data_dir)?).collect());
        if let Some(latest) = all.iter().map(|it| it.says.clone()).max_by_key(|says| says.time) {
            all.retain(|it| it.says.log == latest.log || it.says.newest >= latest.expired);
        }
        Ok(all)
    })
    .await
}

fn open(config: &config::Audit, data_dir: &Path, runtime: Handle) -> Result<Box<dyn Scan>> {
    Ok(match &config.clickhouse {
        Some(server) => Box::new(clickhouse::FullScan::open(server, runtime)?),
        None => Box::new(sqlite::FullScan::open(data_dir)?),
    })
}

fn local_checkpoints(config: &config::Audit, data_dir: &Path) -> Result<Vec<Checkpoint>> {
    let saved = journal::Checkpoint::load(&JournalDir::new(data_dir))?.tree;
    let own = saved.as_deref().and_then(Tree::decode).filter(|(tree, _)| tree.store == store_name(config));
    Ok(own.map(|(_, checkpoint)| checkpoint).into_iter().chain(witness::load(config, data_dir)?).collect())
}

/// What is known from outside the store.
struct Trust {
    keys: Vec<PublicKey>,
    pins: Vec<Pin>,
    /// Given checkpoints that none of the keys has signed.
    ignored: u64,
}

impl Trust {
    fn new(config: &config::Audit, data_dir: &Path, options: &Verification) -> Result<Self> {
        let is_own = options.keys.is_empty();
        let keys = if is_own { Vec::from_iter(PublicKey::own(config, data_dir)?) } else { options.keys.clone() };
        let is_signed = |checkpoint: &Checkpoint| keys.iter().any(|key| checkpoint.is_signed_by(key));
        let given = options.checkpoints.iter().filter(|it| is_signed(it));
        let mut pins: Vec<_> =
            given.map(|it| Pin { says: it.says.clone(), is_given: true, is_trusted: true }).collect();
        let ignored = (options.checkpoints.len() - pins.len()) as u64;
        // Whoever rewrote the store may have replaced the gateway's key too, so that key cannot rule a checkpoint out.
        if ignored > 0 && is_own {
            let message = "a given checkpoint is not signed by this gateway's key: give the key that you kept with it";
            return Err(Error::Query(format!("{message}, as --public-key")));
        } else if ignored > 0 && pins.is_empty() {
            return Err(Error::Query("no given checkpoint is signed by a given public key".into()));
        }
        // Without `signing_key`, whoever can write to `data_dir` has the key anyway. This way it outlives a new key.
        let trusts_data_dir = is_own && config.signing_key.is_none();
        for local in local_checkpoints(config, data_dir)? {
            pins.push(Pin { is_trusted: trusts_data_dir || is_signed(&local), is_given: false, says: local.says });
        }
        Ok(Self { keys, pins, ignored })
    }
}

fn check(config: &config::Audit, trust: Trust, since: Option<Timestamp>, scan: &mut dyn Scan) -> Result<Report> {
    let Trust { keys, pins, ignored } = trust;
    let mut trees = BTreeMap::<u64, Expected>::new();
    // Only what is trusted may excuse a missing row.
    let mut expired = 0;
    let mut latest = (0, None);
    let mut believe = |says: &Statement| {
        expired = says.expired.max(expired);
        latest = (says.time, says.retention).max(latest);
    };
    for pin in pins {
        if pin.is_trusted {
            believe(&pin.says);
        }
        let tree = trees.entry(pin.says.log).or_default();
        tree.note(&pin.says);
        tree.pins.push(pin);
    }
    // A tile is stored before its rows, and signed again after them. So every row that these heads call stored is
    // among those that the pass will read, and each of those has a tile by the second look.
    for (checkpoint, key) in scan.heads()?.iter().filter_map(StoredTile::signed) {
        if keys.contains(&key) {
            believe(&checkpoint.says);
        }
        trees.entry(checkpoint.says.log).or_default().note(&checkpoint.says);
    }
    let runs = scan.freeze()?;
    let mut differences = Differences::since(since.map_or(0, micros_of));
    differences.report.ignored_checkpoints = ignored;
    let mut legacy = HashMap::<_, LegacyRows>::default();
    for head in scan.heads()? {
        let first = scan.tiles(head.log, 0, 1)?.pop().and_then(|stored| stored.tile()).unwrap_or_default();
        for rows in first.legacy {
            let known = legacy.entry((rows.run, rows.day)).or_insert(rows);
            if rows.last_position > known.last_position {
                *known = rows;
            }
        }
        let tree = trees.entry(head.log).or_default();
        tree.last_tile = Some(head.number);
        tree.first_position = first.entries.first().map_or(0, |entry| entry.place.position);
        differences.report.trees += 1;
    }

    // Only ClickHouse removes rows that no gateway has signed off. It may still follow an earlier retention.
    let ttl = config.clickhouse.as_ref().and([retention_micros(config), latest.1].into_iter().flatten().min());
    let legacy = (!trees.is_empty()).then_some(legacy);
    let expired = expired.min(now_micros());
    let pass = Pass { scan: &mut *scan, keys: &keys, differences, legacy, unread: HashMap::default(), expired, ttl };
    let mut report = pass.run(trees.into_iter().collect(), runs)?;
    // A change to a row also shows here, and has been named better.
    if let Some(why) = scan.hidden()?.filter(|_| report.findings.is_empty() && since.is_none()) {
        report.findings.push(Finding::new(FindingKind::Hidden).because(why));
    }
    Ok(report)
}
