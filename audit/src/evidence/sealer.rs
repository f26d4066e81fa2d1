//! The shipper's part: chooses the tree to go on with, and keeps the store's tiles in step with it.

use std::path::{Path, PathBuf};

use super::{
    Checkpoint, LegacyRows, PublicKey, Sealing, SigningKey, StoredTile,
    checkpoint::origin_name,
    tree::{EMBEDDED_STORE, Pending, Tree, expiry_under, retention_micros, store_name},
    witness,
};
use crate::{
    Result, files,
    id::now_micros,
    journal::{self, Batch, JournalDir, Position},
    sink::Sink,
};

/// How many of its earlier trees a gateway remembers, for a push that has not finished them.
const EARLIER_TREES: usize = 100;
/// Names the tree that a restore has put back.
const RESTORED_FILE: &str = "audit-restored";

/// Has the next shipper on `data_dir` leave its tree for a new one. Returns the file that says so, if there is a tree.
///
/// The original may have signed more rows since the backup. Going on would contradict those checkpoints, as a forger does.
pub fn end_tree(data_dir: &Path) -> Result<Option<PathBuf>> {
    let Some(tree) = saved_tree(data_dir)? else { return Ok(None) };
    let path = data_dir.join(RESTORED_FILE);
    files::replace(&path, format!("{:016x}\n", tree.tile.log).as_bytes())?;
    Ok(Some(path))
}

/// Whether the tree of `data_dir` covers rows that are kept elsewhere, so that a restore must not set it back.
pub fn has_rows_on_a_server(data_dir: &Path) -> Result<bool> {
    Ok(saved_tree(data_dir)?.is_some_and(|tree| tree.size() > 0 && tree.store != EMBEDDED_STORE))
}

fn saved_tree(data_dir: &Path) -> Result<Option<Tree>> {
    let saved = journal::Checkpoint::load(&JournalDir::new(data_dir))?.tree;
    Ok(saved.as_deref().and_then(Tree::decode).map(|(tree, _)| tree))
}

fn restored_tree(data_dir: &Path) -> Result<Option<u64>> {
    let bytes = files::read(&data_dir.join(RESTORED_FILE))?.unwrap_or_default();
    Ok(u64::from_str_radix(String::from_utf8_lossy(&bytes).trim(), 16).ok())
}

pub struct Sealer {
    config: config::Audit,
    data_dir: PathBuf,
    key: SigningKey,
    tree: Tree,
    /// For the whole of `tree`.
    checkpoint: Checkpoint,
    /// Whether the store has the last tile as `checkpoint` describes it.
    is_published: bool,
    /// Whether a gateway is shipping, and not a command, which may run under another host name.
    is_gateway: bool,
    /// The tree that came from a backup, and gets no new rows.
    restored: Option<u64>,
}

/// How far a gateway's tree has got.
#[derive(Clone)]
pub struct Head {
    /// All of its rows are stored.
    pub checkpoint: Checkpoint,
    pub key: PublicKey,
    /// The trees that the gateway had before, oldest first.
    pub earlier: Vec<u64>,
}

impl Sealer {
    /// Goes on with the tree in `shipped` if it is this store's, and else begins one. `own_run` is `None` in a command.
    pub async fn open(
        config: &config::Audit,
        folder: &JournalDir,
        shipped: &journal::Checkpoint,
        own_run: Option<u64>,
        sink: &mut Sink,
    ) -> Result<Self> {
        let data_dir = folder.data_dir();
        let key = SigningKey::load_or_create(config, data_dir)?;
        let heads = sink.heads().await?;
        let saved = shipped.tree.as_deref().and_then(Tree::decode).filter(|(tree, _)| tree.store == store_name(config));
        let is_new = saved.is_none();
        let tree = match saved {
            Some((tree, _)) => tree,
            None => {
                // A journal without a tree is from a release that made none, so its runs' rows are not covered.
                let mut runs: Vec<_> = folder.segments()?.iter().map(|it| it.run).chain([shipped.run]).collect();
                runs.retain(|run| shipped.tree.is_none() && *run != 0 && Some(*run) != own_run);
                let legacy =
                    if heads.is_empty() || !runs.is_empty() { legacy_rows(sink, &runs).await? } else { vec![] };
                let mut tree = Tree::new(config, legacy);
                // The store has followed the retention of those before us, which may not be ours.
                let signed = heads.iter().filter_map(StoredTile::signed).filter(|(_, by)| *by == key.public());
                if let Some(latest) = signed.map(|(checkpoint, _)| checkpoint.says).max_by_key(|says| says.time) {
                    (tree.retention, tree.expired) = (latest.retention, latest.expired);
                }
                tree
            }
        };
        let checkpoint = tree.sign(&key, u64::MAX).0;
        let restored = restored_tree(data_dir)?;
        let (config, data_dir, is_gateway) = (config.clone(), data_dir.into(), own_run.is_some());
        let mut sealer = Self { config, data_dir, key, tree, checkpoint, is_published: false, is_gateway, restored };
        if heads.iter().any(|head| is_ahead_of(head, &sealer.tree)) {
            // This `data_dir` is a copy or a backup, and the original has gone further.
            sealer.begin_again()?;
        } else if is_new {
            sealer.publish(sink).await?;
        }
        Ok(sealer)
    }

    pub fn head(&self) -> Head {
        Head { checkpoint: self.checkpoint.clone(), key: self.key.public(), earlier: self.tree.earlier.clone() }
    }

    /// What the journal's checkpoint keeps for [`Sealer::open`].
    pub fn state(&self) -> Vec<u8> {
        self.tree.encode(&self.checkpoint)
    }

    /// Notes that `batch` is about to be sent. Save the state between this and [`Sealer::insert`].
    pub async fn prepare(&mut self, batch: &Batch, sink: &mut Sink) -> Result<()> {
        if self.tree.pending.rows > 0 {
            if self.tree.pending == self.pending(batch) {
                return Ok(());
            }
            // The journal has lost rows that the store may have, with their tile. That tile must not be overwritten.
            self.begin_again()?;
        }
        self.part_from_original()?;
        if self.tree.size() == 0 {
            // An earlier release or an earlier tree may have stored some of these rows.
            self.tree.floor = (batch.run, sink.stored_position(batch).await?);
        }
        self.tree.pending = self.pending(batch);
        Ok(())
    }

    /// Stores the rows and their tiles. After an error the tree is as it was, so a retry is safe.
    pub async fn insert(&mut self, batch: &Batch, sink: &mut Sink) -> Result<()> {
        if self.tree.pending.rows == 0 {
            return Ok(());
        }
        let mut sealing = Sealing::new(self.tree.clone(), &self.key, self.floor(batch), sink.is_embedded());
        sink.insert(batch, &mut sealing).await?;
        self.tree = sealing.tree;
        self.tree.floor = (batch.run, std::mem::take(&mut self.tree.pending).last);
        self.sign();
        self.is_published = sink.is_embedded();
        Ok(())
    }

    /// Stores the last tile again if its checkpoint has changed, as when ClickHouse has acknowledged its rows.
    pub async fn publish(&mut self, sink: &mut Sink) -> Result<()> {
        // With a batch pending, the store may be further than the tree.
        if !self.is_published && self.tree.pending.rows == 0 {
            sink.put_tile(self.tree.sign(&self.key, u64::MAX).1).await?;
            self.is_published = true;
        }
        Ok(())
    }

    /// Signs that retention may remove what has expired, and remembers how far the other trees have got. Returns the
    /// time before which rows may go, or `None` while a batch is pending.
    ///
    /// `is_in_force` is whether the store follows the configured retention, and not still an earlier one.
    pub async fn maintain(&mut self, sink: &mut Sink, is_in_force: bool) -> Result<Option<u64>> {
        if self.tree.pending.rows > 0 {
            return Ok(None);
        }
        self.part_from_original()?;
        let before = (self.tree.retention, self.tree.expired);
        if !sink.is_embedded() {
            // A server has removed rows under the old retention until now, also while the gateway was stopped.
            self.tree.expired = self.tree.expired.max(expiry_under(self.tree.retention));
        }
        let retention = retention_micros(&self.config);
        let cutoff = retention.map_or(0, |retention| now_micros().saturating_sub(retention));
        if is_in_force {
            self.tree.retention = retention;
            if cutoff > 0 && sink.has_rows_before(cutoff)? {
                self.tree.let_expire();
            }
        }
        if before != (self.tree.retention, self.tree.expired) {
            self.sign();
        }
        self.publish(sink).await?;

        let heads = sink.heads().await?;
        let others = heads.iter().filter(|head| head.log != self.tree.tile.log).filter_map(StoredTile::signed);
        let seen = others.filter(|(_, key)| *key == self.key.public()).map(|(checkpoint, _)| checkpoint).collect();
        witness::add(&self.config, &self.data_dir, seen, self.tree.expired)?;
        Ok(Some(cutoff.min(self.tree.expired)))
    }

    fn pending(&self, batch: &Batch) -> Pending {
        let rows = batch.rows_after(self.floor(batch)).len() as u64;
        Pending { rows, run: batch.run, last: batch.last_position().unwrap_or_default() }
    }

    fn floor(&self, batch: &Batch) -> Position {
        let (run, position) = self.tree.floor;
        if run == batch.run { position } else { Position::default() }
    }

    /// Under another name or after a restore, this is a copy whose original may have gone on, so it gets its own tree.
    fn part_from_original(&mut self) -> Result<()> {
        let is_renamed = self.is_gateway && self.tree.node != origin_name(&self.config.node);
        if is_renamed || self.restored == Some(self.tree.tile.log) { self.begin_again() } else { Ok(()) }
    }

    /// Leaves the tree as the store has it, and begins another.
    fn begin_again(&mut self) -> Result<()> {
        witness::add(&self.config, &self.data_dir, vec![self.checkpoint.clone()], 0)?;
        let old = std::mem::replace(&mut self.tree, Tree::new(&self.config, Vec::new()));
        (self.tree.retention, self.tree.expired) = (old.retention, old.expired);
        self.tree.earlier = old.earlier[old.earlier.len().saturating_sub(EARLIER_TREES)..].to_vec();
        self.tree.earlier.push(old.tile.log);
        self.sign();
        Ok(())
    }

    fn sign(&mut self) {
        self.checkpoint = self.tree.sign(&self.key, u64::MAX).0;
        self.is_published = false;
    }
}

fn is_ahead_of(head: &StoredTile, tree: &Tree) -> bool {
    head.log == tree.tile.log && head.signed().is_some_and(|(it, _)| it.size() > tree.size() + tree.pending.rows)
}

/// Only a store's first tree may call all that it finds older. Otherwise a new replica would vouch for forged rows.
async fn legacy_rows(sink: &mut Sink, own_runs: &[u64]) -> Result<Vec<LegacyRows>> {
    let mut rows = sink.count_rows().await?;
    if !sink.heads().await?.is_empty() {
        rows.retain(|rows| own_runs.contains(&rows.run));
    }
    Ok(rows)
}
