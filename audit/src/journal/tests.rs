//! The journal, shipper and SQLite together, against a list of the frames that should have survived.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use fastrand::Rng;
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use super::*;
use crate::{
    Error, Field, Filter, Id, Log, Row, Store, Unavailable, files,
    fold::Folds,
    record::Record,
    shipper::{Health, Shipper},
    sink::Sink,
};

/// A gateway without threads, so that the test chooses when each part moves.
struct Run {
    journal: Arc<Journal>,
    syncer: Syncer,
    shipper: Shipper,
    sink: Sink,
    health: Arc<Mutex<Health>>,
}

impl Run {
    fn start(dir: &Path) -> Self {
        let config = config::Audit::default();
        let folder = JournalDir::new(dir);
        files::create_dir(folder.path()).unwrap();
        let lock = files::try_lock(&folder.write_lock()).unwrap().unwrap();
        let journal = Arc::new(Journal::open(folder.clone(), lock, Default::default()).unwrap());
        let sink = Sink::new(&config, dir, journal.incidents.clone()).unwrap();
        let syncer = Syncer::new(journal.clone(), Arc::new(Folds::new(config.fold_above).into()), u64::MAX);
        let health = Arc::<Mutex<Health>>::default();
        let shipper = Shipper::open(&config, &folder, Some(journal.clone()), health.clone()).unwrap().unwrap();
        Self { journal, syncer, shipper, sink, health }
    }

    fn end(&self) -> Position {
        self.journal.active.lock().end
    }

    fn durable(&self) -> Position {
        self.journal.durable.borrow().until
    }

    fn write(&self, part: Part, id: Id, padding: usize) -> Range<Position> {
        let start = self.end();
        let padding = "é".repeat(padding);
        self.journal.write_buffer().append(part, &record(part, id, &padding));
        self.journal.flush().unwrap();
        start..self.end()
    }

    async fn ship(&mut self) -> bool {
        let read_limit = ReadLimit::Running(self.durable());
        self.shipper.step(&mut self.sink, read_limit).await.unwrap()
    }

    fn file(&self, position: Position) -> File {
        let segment = segment::Segment { number: position.segment(), run: self.journal.run };
        files::open(&self.journal.folder.file(segment)).unwrap()
    }
}

fn record(part: Part, id: Id, padding: &str) -> Record<'_> {
    let mut record = Record::new(id);
    record[Field::Key] = if part.opens_row() { "bot" } else { "" };
    record[Field::Outcome] = if part == Part::Intent { "" } else { "ok" };
    record[Field::Result] = padding;
    record
}

/// Ships what is left, as a command does.
async fn stored(dir: &Path) -> Vec<Row> {
    let store = Store::open(&config::Audit::default(), dir).unwrap();
    assert_eq!(store.warning().await, None);
    let report = crate::verify(&config::Audit::default(), dir, Default::default()).await.unwrap();
    assert_eq!((report.findings, report.not_covered), (Vec::new(), 0));
    store.export(Filter::default()).try_concat().await.unwrap()
}

async fn run_until_crash(dir: &Path, rng: &mut Rng, frames: &mut Vec<(Range<Position>, Part, Id)>) {
    let mut run = Run::start(dir);
    let mut running = Vec::new();
    let mut read_until = run.end();
    for _ in 0..rng.usize(..120) {
        match rng.u8(..40) {
            0..32 => {
                let (part, id) = match rng.u8(..5) {
                    0 => (Part::Whole, Id::generate()),
                    1 | 2 if !running.is_empty() => (Part::Outcome, running.swap_remove(rng.usize(..running.len()))),
                    _ => (Part::Intent, Id::generate()),
                };
                running.extend((part == Part::Intent).then_some(id));
                // Some frames are larger than a batch.
                let padding = if rng.u8(..20) == 0 { 3000 } else { rng.usize(..200) };
                frames.push((run.write(part, id, padding), part, id));
            }
            32..35 => _ = run.syncer.tick(),
            35..38 => {
                read_until = read_until.max(run.durable());
                run.ship().await;
            }
            38 => run.shipper.save_checkpoint().unwrap(),
            _ => {
                let unread = frames.partition_point(|(place, ..)| place.start < read_until);
                if unread < frames.len() {
                    let (place, ..) = frames.remove(rng.usize(unread..frames.len()));
                    let file = run.file(place.start);
                    let at = rng.u64(place.start.offset()..place.end.offset());
                    let mut byte = [0];
                    file.read_exact_at(&mut byte, at).unwrap();
                    file.write_all_at(&[byte[0] ^ rng.u8(1..)], at).unwrap();
                }
            }
        }
    }
    // The power fails: any part of what was not synced is lost, and rubbish may take its place.
    let kept = Position(rng.u64(run.durable().0..=run.end().0));
    let file = run.file(kept);
    file.set_len(kept.offset()).unwrap();
    if rng.bool() {
        file.write_all_at(&[0xfd, 0xff, 0xfe, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0][..rng.usize(..13)], kept.offset()).unwrap();
    }
    frames.retain(|(place, ..)| place.end <= kept);
}

#[tokio::test]
async fn every_surviving_record_is_stored_once_whatever_crashes() {
    for seed in 0..10 {
        let dir = tempfile::tempdir().unwrap();
        let mut rng = Rng::with_seed(seed);
        let mut frames = Vec::new();
        for _ in 0..4 {
            run_until_crash(dir.path(), &mut rng, &mut frames).await;
        }
        let mut expected = BTreeMap::new();
        for (_, part, id) in frames {
            let (has_intent, outcome) = expected.entry(id).or_insert((false, "unknown"));
            *has_intent |= part.opens_row();
            *outcome = if part == Part::Intent { *outcome } else { "ok" };
        }
        let rows = stored(dir.path()).await;
        let found: Vec<_> = rows.iter().rev().map(|row| (row.id, (row.key.is_some(), row.outcome.as_str()))).collect();
        assert_eq!(found, Vec::from_iter(expected), "seed {seed}");
    }
}

#[tokio::test]
async fn damage_is_counted_and_kept() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    let places = [(); 3].map(|()| run.write(Part::Whole, Id::generate(), 10));
    run.file(places[1].start).write_all_at(b"scratch", places[1].start.offset() + 20).unwrap();
    run.syncer.tick();
    while run.ship().await {}
    assert_eq!(run.health.lock().damaged, 1);
    let files = fs::read_dir(run.journal.folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let kept: Vec<_> = files.filter(|path| path.extension() == Some("damaged".as_ref())).collect();
    assert_eq!(&fs::read(&kept[0]).unwrap()[20..27], b"scratch");
    drop(run);
    assert_eq!(stored(dir.path()).await.len(), 2);
}

#[tokio::test]
async fn a_lost_checkpoint_doubles_no_row() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    for _ in 0..3 {
        run.write(Part::Whole, Id::generate(), 0);
        run.syncer.tick();
        run.ship().await;
    }
    run.write(Part::Whole, Id::generate(), 0);
    drop(run);
    fs::write(dir.path().join("journal/checkpoint"), "rubbish").unwrap();
    assert_eq!(stored(dir.path()).await.len(), 4);
}

#[tokio::test]
async fn a_failed_write_refuses_calls_loses_no_outcome_and_heals() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    let id = Id::generate();
    run.write(Part::Intent, id, 0);
    let read_only = Arc::new(File::open(dir.path()).unwrap());
    let good = std::mem::replace(&mut run.journal.active.lock().file, read_only);
    let write_buffer = run.journal.write_buffer().clone();
    let ticket = write_buffer.append(Part::Outcome, &record(Part::Outcome, id, ""));
    assert_eq!(run.journal.written(&write_buffer, ticket).await, Err(Unavailable::WriteFailed));
    run.syncer.tick();
    assert_eq!(run.journal.refusal(), Some(Unavailable::WriteFailed));
    run.journal.active.lock().file = good;
    run.syncer.tick();
    assert_eq!(run.journal.refusal(), None);
    drop(run);
    assert_eq!(stored(dir.path()).await[0].outcome, "ok");
}

#[tokio::test]
async fn a_failed_write_that_cannot_be_truncated_doubles_no_row() {
    for heals in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut run = Run::start(dir.path());
        run.write(Part::Whole, Id::generate(), 100);
        // The frame reaches the file, and then the file takes neither a write nor a truncation.
        let row = record(Part::Whole, Id::generate(), "");
        let end = run.end();
        let mut left = Vec::new();
        frame::put_record(&mut left, Part::Whole, &row);
        run.file(end).write_all_at(&left, end.offset()).unwrap();
        let path = run.journal.folder.file(run.journal.folder.segments().unwrap()[0]);
        let good = std::mem::replace(&mut run.journal.active.lock().file, File::open(path).unwrap().into());
        run.journal.write_buffer().append(Part::Whole, &row);
        for _ in 0..3 {
            run.syncer.tick();
        }
        if heals {
            run.journal.active.lock().file = good;
            run.syncer.tick();
        }
        let refusal = run.journal.refusal();
        drop(run);
        assert_eq!((stored(dir.path()).await.len(), refusal), (2, (!heals).then_some(Unavailable::WriteFailed)));
    }
}

#[tokio::test]
async fn the_shipper_waits_for_a_removed_segment_to_be_put_back() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    for _ in 0..22 {
        run.write(Part::Whole, Id::generate(), 950);
        run.syncer.tick();
    }
    let folder = run.journal.folder.clone();
    fs::remove_file(folder.file(folder.segments().unwrap()[1])).unwrap();
    while run.ship().await {}
    assert_eq!(run.journal.backlog().0, 13);
    run.syncer.tick();
    while run.ship().await {}
    assert_eq!((run.journal.backlog(), run.journal.incidents.count()), ((0, 0), 1));
    drop(run);
    assert_eq!(stored(dir.path()).await.len(), 22);
}

#[tokio::test]
async fn a_truncated_segment_counts_as_damage_and_later_rows_ship() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    let places = [(); 3].map(|()| run.write(Part::Whole, Id::generate(), 10));
    run.file(places[0].start).set_len(places[0].end.offset()).unwrap();
    run.syncer.tick();
    run.write(Part::Whole, Id::generate(), 10);
    run.syncer.tick();
    while run.ship().await {}
    assert_eq!((run.health.lock().damaged, run.journal.incidents.count()), (1, 1));
    drop(run);
    assert_eq!(stored(dir.path()).await.len(), 2);
}

#[tokio::test]
async fn a_backlog_too_long_to_hold_open_says_what_it_lost() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    // Each fills a segment.
    for _ in 0..70 {
        run.write(Part::Whole, Id::generate(), 9000);
        run.syncer.tick();
    }
    fs::remove_dir_all(run.journal.folder.path()).unwrap();
    run.syncer.tick();
    assert!(run.journal.incidents.latest().unwrap().ends_with("bytes of its backlog are lost"));
    run.write(Part::Whole, Id::generate(), 10);
    run.syncer.tick();
    while run.ship().await {}
    drop(run);
    assert_eq!(stored(dir.path()).await.len(), 64 + 1);
}

#[test]
fn calls_are_refused_while_another_gateway_has_the_folder() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    run.write(Part::Whole, Id::generate(), 10);
    fs::remove_dir_all(run.journal.folder.path()).unwrap();
    let other = Run::start(dir.path());
    run.syncer.tick();
    assert_eq!(run.journal.refusal(), Some(Unavailable::Removed));
    drop(other);
    run.syncer.tick();
    assert_eq!(run.journal.refusal(), None);
    let runs: Vec<_> = run.journal.folder.segments().unwrap().iter().map(|segment| segment.run).collect();
    assert_eq!(runs, [run.journal.run; 2]);
}

#[test]
fn neither_a_backlog_nor_a_command_gives_way_to_calls() {
    let dir = tempfile::tempdir().unwrap();
    let mut run = Run::start(dir.path());
    // Two frames fill a batch, and nine a segment.
    for _ in 0..22 {
        run.write(Part::Whole, Id::generate(), 950);
        run.syncer.tick();
    }
    let end = run.durable();
    assert_eq!(end.segment(), 3);
    for (read_limit, last) in
        [(ReadLimit::Running(end), true), (ReadLimit::Stopped(3), false), (ReadLimit::EVERYTHING, false)]
    {
        let mut reader = Reader::open(&run.journal.folder).unwrap();
        let mut yielded = Vec::new();
        while let Some(batch) = reader.peek(read_limit).unwrap() {
            yielded.push(batch.should_yield);
            reader.advance(&batch);
        }
        assert_eq!((yielded.pop(), yielded), (Some(last), vec![false; 11]), "{read_limit:?}");
    }
}

#[test]
fn a_newer_journal_is_refused() {
    for name in ["0000000007-0000000000000001.log", "checkpoint"] {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("journal")).unwrap();
        fs::write(dir.path().join("journal").join(name), frame::header_of(VERSION + 1)).unwrap();
        assert!(matches!(Log::open(&config::Audit::default(), dir.path()), Err(Error::Newer { .. })), "{name}");
    }
}

/// Journals that are out there hold these bytes, so this test must never change.
#[tokio::test]
async fn format_1_can_be_read() {
    let mut bytes = frame::header_of(1);
    let id = [0x40, 0x42, 0x0f, 0, 0, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0];
    frame::put(&mut bytes, |out| out.extend([&[1], &id[..], &[0xa0, 0x40, 0x40, 3, 2, 0xac, 2], b"botls"].concat()));
    frame::put(&mut bytes, |out| out.extend([&[2], &id[..], &[0x80, 0x80, 0x20, 8, 2, 55], b"ok"].concat()));
    assert_eq!(bytes[..6], [0xff, 0xfe, 18, 0, 0, 0]);
    assert_eq!(bytes[6..10], crc32fast::hash(b"\0toolweir journal\x01").to_le_bytes());
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("journal")).unwrap();
    fs::write(dir.path().join("journal/0000000001-0000000000000001.log"), bytes).unwrap();
    let row = stored(dir.path()).await.remove(0);
    assert_eq!((row.id.to_string(), row.time.as_second()), ("0000000ygj0000000009".into(), 1));
    assert_eq!([Field::Key, Field::Tool, Field::Outcome].map(|field| row.text(field).unwrap()), ["bot", "ls", "ok"]);
    assert_eq!((row.request_bytes, row.total_us), (Some(300), Some(55)));
}
