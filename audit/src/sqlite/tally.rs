//! Summing rows by caller, target and verdict, from the packed columns.

use foldhash::HashSet;
use rusqlite::Connection;

use super::{
    block::{Block, Column, hash},
    dimension::{Dimension, DimensionCache},
    scan::Selector,
    schema::{text, unsigned},
};
use crate::{
    Field, Filter, Result,
    id::time_of,
    query::tally::{Caller, Group, Latest, LatestRequest, Numbered, Particulars, Sum, Tally, Target, Verdict, Wanted},
};

/// For names that were first stored after the tally was made.
const UNKNOWN: u32 = u32::MAX - 1;

pub fn fill(db: &Connection, tally: &mut Tally) -> Result<()> {
    let Tally { callers, targets, verdicts, groups, filter, digest } = tally;
    let [mut caller_of, mut target_of, mut verdict_of] = Dimension::ALL.map(DimensionCache::new);
    let mut selector = Selector::new(filter.clone());
    let wanted = Dimension::ALL.map(Column::of).into_iter().chain([Column::COUNT, Column::MICROS]);
    let mut columns: [Vec<u64>; 5] = Default::default();
    let mut rows = Vec::new();
    for block in Block::list(db, &selector.micros, 0)? {
        if !selector.select(db, &block)? {
            continue;
        }
        for (column, values) in wanted.clone().zip(&mut columns) {
            selector.read(db, &block, column, values)?;
        }
        let [who, what, how, counts, times] = &columns;
        for ((((who, what), how), count), time) in who.iter().zip(what).zip(how).zip(counts).zip(times) {
            let group = Group {
                caller: caller_of.get(db, *who, |row| callers.number(Caller::of(row)))?,
                target: target_of.get(db, *what, |row| targets.number(Target::of(row)))?,
                verdict: verdict_of.get(db, *how, |row| verdicts.number(Verdict::of(row, digest)))?,
            };
            rows.push((group, Sum { count: *count, last_micros: *time }));
        }
        // In a short loop of their own, the misses of the processor's cache overlap.
        rows.drain(..).for_each(|(group, sum)| groups.entry(group).or_default().add(sum));
        Tally::check_size(groups.len())?;
    }
    Ok(())
}

/// Reading every row would take longer than all the rest, so the packed columns say which are worth it.
pub fn particulars(
    db: &Connection,
    tally: &Tally,
    wanted: &[Wanted],
    visit: &mut dyn FnMut(Particulars<'_>),
) -> Result<()> {
    // A folded row has lost its digest, and its request's id with it.
    let mut select = db.prepare(
        "SELECT caller, count, micros, arguments, args_digest IS NULL AND request_id IS NOT NULL, approval IS NOT NULL \
         FROM records WHERE seq = ?",
    )?;
    let Tally { callers, targets, verdicts, groups, filter, digest } = tally;
    let [mut caller_of, mut target_of, mut verdict_of] = Dimension::ALL.map(DimensionCache::new);
    let known = |number: Option<u32>| number.unwrap_or(UNKNOWN);
    let mut selector = Selector::new(filter.clone());
    let read = [Column::SEQ, Column::of(Dimension::Target), Column::of(Dimension::Verdict)];
    let read = read.into_iter().chain(Column::hash_of(Field::ArgsDigest));
    let mut columns: [Vec<u64>; 4] = Default::default();
    let no_digest = hash("");
    // A verdict names a configuration, and that captures the arguments of all calls to a target or of none.
    let mut uncaptured = HashSet::default();
    for block in Block::list(db, &selector.micros, 0)? {
        if !selector.select(db, &block)? {
            continue;
        }
        for (column, values) in read.clone().zip(&mut columns) {
            selector.read(db, &block, column, values)?;
        }
        let [seqs, what, how, digests] = &columns;
        for (((seq, what), how), args_digest) in seqs.iter().zip(what).zip(how).zip(digests) {
            let target = target_of.get(db, *what, |row| known(targets.find(&Target::of(row))))?;
            let had_arguments = *args_digest != no_digest;
            match wanted.get(target as usize) {
                None | Some(Wanted::Nothing) => continue,
                Some(Wanted::Arguments) if had_arguments && uncaptured.contains(&(*what, *how)) => continue,
                Some(_) => {}
            }
            let mut rows = select.query([*seq as i64])?;
            let Some(row) = rows.next()? else { continue };
            let group = Group {
                caller: caller_of.get(db, unsigned(row, 0)?, |row| known(callers.find(&Caller::of(row))))?,
                target,
                verdict: verdict_of.get(db, *how, |row| known(verdicts.find(&Verdict::of(row, digest))))?,
            };
            let sum = Sum { count: unsigned(row, 1)?, last_micros: unsigned(row, 2)? };
            let found = Particulars::new(group, sum, text(row, 3)?, row.get(4)?, row.get(5)?);
            if had_arguments && found.arguments.is_none() {
                uncaptured.insert((*what, *how));
            }
            if (found.arguments.is_some() || found.has_approval) && groups.contains_key(&group) {
                visit(found);
            }
        }
    }
    Ok(())
}

/// Goes from the newest block to the oldest. Of a block whose callers have all been seen later, it reads one column.
pub fn latest(db: &Connection) -> Result<Latest> {
    let mut blocks = Block::list(db, &Filter::default().micros(), 0)?;
    blocks.sort_unstable_by_key(|block| block.micros.end);
    let (mut callers, mut verdicts) = (Numbered::default(), Numbered::default());
    let [mut caller_of, mut verdict_of] = [Dimension::Caller, Dimension::Verdict].map(DimensionCache::new);
    // For each caller, its last request and its last allowed one.
    let mut times = Vec::<[u64; 2]>::new();
    let [mut who, mut how, mut when]: [Vec<u64>; 3] = Default::default();
    for block in blocks.iter().rev() {
        block.read(db, Column::of(Dimension::Caller), &mut who)?;
        for id in &mut who {
            *id = caller_of.get(db, *id, |row| callers.number(Caller::of(row)))?.into();
        }
        times.resize(callers.values().len(), [0; 2]);
        if who.iter().all(|caller| times[*caller as usize][1] >= block.micros.end) {
            continue;
        }
        block.read(db, Column::of(Dimension::Verdict), &mut how)?;
        block.read(db, Column::MICROS, &mut when)?;
        for ((caller, verdict), time) in who.iter().zip(&how).zip(&when) {
            let verdict = verdict_of.get(db, *verdict, |row| verdicts.number(Verdict::of(row, "")))?;
            let Verdict { is_request, is_allowed, .. } = verdicts[verdict];
            for (last, counts) in times[*caller as usize].iter_mut().zip([is_request, is_request && is_allowed]) {
                *last = (*last).max(if counts { *time } else { 0 });
            }
        }
    }
    let requests = callers.values().iter().zip(times);
    Ok(Latest {
        log_starts: blocks.iter().map(|block| block.micros.start).min().map(time_of),
        requests: requests.filter_map(|(who, [any, allowed])| LatestRequest::new(who.clone(), any, allowed)).collect(),
    })
}
