//! The calls that have begun and not ended, which no store has yet.

use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{
    Decision, Field, Filter, Id, Kind, Row,
    id::now_micros,
    record::{Record, cut},
};

/// A younger call is not listed: it has most likely ended by the time that anyone looks.
const MIN_AGE: Duration = Duration::from_secs(1);
const MOST_LISTED: usize = 200;
/// Replicas tell each other of their calls, so the names are kept short.
const MAX_NAME: usize = 256;

/// One gateway's calls that have run for over a second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Running {
    pub count: usize,
    /// The oldest of them, oldest first.
    pub calls: Vec<RunningCall>,
}

/// Who is waiting for what. A name that does not apply is empty.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunningCall {
    pub id: Id,
    pub key: String,
    pub actor: String,
    pub method: String,
    pub upstream: String,
    pub tool: String,
}

impl Running {
    /// `intents` are those that the journal had no outcome for, as of `ago`.
    pub(crate) fn of(intents: &HashMap<Id, Box<[u8]>>, ago: Duration) -> Self {
        let latest = now_micros().saturating_sub((ago + MIN_AGE).as_micros() as u64);
        let mut old: Vec<_> = intents.iter().filter(|(id, _)| id.micros <= latest).collect();
        old.sort_unstable_by_key(|(id, _)| **id);
        let calls =
            old.iter().take(MOST_LISTED).filter_map(|(_, intent)| RunningCall::decode(intent)).collect::<Vec<_>>();
        Self { count: calls.len() + old.len().saturating_sub(MOST_LISTED), calls }
    }
}

impl RunningCall {
    const FIELDS: [Field; 5] = [Field::Key, Field::Actor, Field::Method, Field::Upstream, Field::Tool];

    /// `None` for a change, and for a refusal whose row is about to be closed.
    fn decode(intent: &[u8]) -> Option<Self> {
        let mut record = Record::default();
        record.overlay(intent)?;
        let [key, actor, method, upstream, tool] =
            Self::FIELDS.map(|field| <[&str; 2]>::from(cut(record[field], MAX_NAME)).concat());
        let is_call = record[Field::Kind] == Kind::Request.name() && record[Field::Outcome].is_empty();
        is_call.then_some(Self { id: record.id, key, actor, method, upstream, tool })
    }

    /// As much of its row as is known here, if it meets `filter`. `node` is the gateway that runs it. Conditions on
    /// anything else do not count, since how it will end is open.
    pub fn row(&self, node: &str, filter: &Filter) -> Option<Row> {
        let Self { id, key, actor, method, upstream, tool } = self;
        let names = Self::FIELDS.into_iter().zip([key, actor, method, upstream, tool].map(String::as_str));
        let given =
            [(Field::Kind, Kind::Request.name()), (Field::Decision, Decision::Allow.name()), (Field::Node, node)];
        let mut known = names.chain(given);
        let mut record = Record::new(*id);
        known.clone().for_each(|(field, text)| record[field] = text);
        record[Field::Outcome] = Row::RUNNING;
        known.all(|(field, _)| filter.matches_in(field, &record)).then(|| Row::from(&record))
    }
}
