//! How far the journal has been shipped.

use std::path::PathBuf;

use foldhash::HashMap;

use super::{JournalDir, Position, frame};
use crate::{
    Id, Result, files,
    record::read_id,
    wire::{Input, put_varint},
};

/// Everything before `position` is either stored or in `running`, so earlier segments can go.
#[derive(Debug, Clone, Default)]
pub struct Checkpoint {
    pub position: Position,
    /// The run that wrote what is in `running`.
    pub run: u64,
    /// Encoded intents that have no outcome yet.
    pub running: HashMap<Id, Box<[u8]>>,
    /// The end of a batch from `position` that the store may have been sent. It must be sent with these bounds again.
    pub sent_until: Option<Position>,
    /// The Merkle tree of the stored rows, encoded. It is kept here so that it moves with `position`.
    pub tree: Option<Vec<u8>>,
}

impl Checkpoint {
    pub fn path(folder: &JournalDir) -> PathBuf {
        folder.path().join("checkpoint")
    }

    /// Reads the checkpoint. If it is missing or damaged the journal is read from its start, and the store skips the
    /// rows that it already has.
    pub fn load(folder: &JournalDir) -> Result<Self> {
        let path = Self::path(folder);
        let Some(bytes) = files::read(&path)? else { return Ok(Self::default()) };
        let mut payloads = frame::payloads(&bytes);
        payloads.next().map_or(Ok(()), |header| frame::check_version(header, &path))?;
        Ok(Self::decode(payloads).unwrap_or_else(|| {
            tracing::error!(file = %path.display(), "the audit checkpoint is damaged; reading the journal from its start");
            Self::default()
        }))
    }

    fn decode<'a>(mut payloads: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let mut input = Input(payloads.next()?);
        let position = Position(input.varint()?);
        let run = input.varint()?;
        let sent_until = input.varint()?;
        let running = (0..input.varint()?)
            .map(|_| payloads.next().and_then(|intent| Some((read_id(&mut Input(intent))?, intent.into()))))
            .collect::<Option<_>>()?;
        let tree = payloads.next().map(Vec::from);
        Some(Self { position, run, running, tree, sent_until: (sent_until > 0).then_some(Position(sent_until)) })
    }

    /// Replaces the file atomically, then deletes the segments that are behind it.
    pub fn save(&self, folder: &JournalDir) -> Result<()> {
        let mut out = frame::header();
        frame::put(&mut out, |out| {
            for number in [self.position.0, self.run, self.sent_until.unwrap_or_default().0, self.running.len() as u64]
            {
                put_varint(out, number);
            }
        });
        for payload in self.running.values().map(AsRef::<[u8]>::as_ref).chain(self.tree.as_deref()) {
            frame::put(&mut out, |out| out.extend_from_slice(payload));
        }
        files::replace(&Self::path(folder), &out)?;
        folder.remove_before(self.position.segment())
    }
}
