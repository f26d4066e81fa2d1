//! Rows and checkpoints as a receiver gets them: JSON Lines, or OTLP log records that hold the same lines.

use jiff::Timestamp;
use opentelemetry_proto::tonic::{
    collector::logs::v1::ExportLogsServiceRequest,
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs, SeverityNumber},
    resource::v1::Resource,
};
use prost::Message;
use serde_json::json;

use crate::{Decision, Format, Row, evidence::Head, id::now_micros};

/// What stands for a captured payload that the receiver will not take.
const DROPPED: &str = "[too large to push]";

pub struct Event {
    /// Equal for an event that is sent again.
    id: String,
    time: Timestamp,
    /// JSON, with its line break.
    line: String,
    /// `None` for a checkpoint.
    row: Option<Row>,
}

impl Event {
    pub fn of_row(row: Row) -> Self {
        let line = Format::JsonLines.rows(std::slice::from_ref(&row));
        Self { id: row.id.to_string(), time: row.time, line, row: Some(row) }
    }

    pub fn of_checkpoint(Head { checkpoint, key, .. }: &Head) -> Self {
        let (id, time) = (format!("{}/{}", checkpoint.origin(), checkpoint.size()), checkpoint.time());
        let event = json!({
            "id": id,
            "time": time,
            "kind": "checkpoint",
            "origin": checkpoint.origin(),
            "size": checkpoint.size(),
            "checkpoint": checkpoint.to_string(),
            "public_key": key,
        });
        Self { id, time, line: format!("{event}\n"), row: None }
    }

    pub fn size(&self) -> usize {
        self.line.len()
    }

    pub fn drop_payloads(&mut self) {
        if let Some(mut row) = self.row.take() {
            for payload in [&mut row.arguments, &mut row.result].into_iter().flatten() {
                *payload = DROPPED.into();
            }
            *self = Self::of_row(row);
        }
    }

    fn log_record(&self) -> LogRecord {
        let is_denied = self.row.as_ref().is_some_and(|row| row.decision == Decision::Deny.name());
        let (severity, word) = if is_denied { (SeverityNumber::Warn, "WARN") } else { (SeverityNumber::Info, "INFO") };
        let trace_id = self.row.as_ref().and_then(|row| hex::decode(row.trace_id.as_ref()?).ok());
        LogRecord {
            time_unix_nano: self.time.as_nanosecond() as u64,
            observed_time_unix_nano: now_micros() * 1000,
            severity_number: severity.into(),
            severity_text: word.into(),
            event_name: if self.row.is_some() { "toolweir.audit.row" } else { "toolweir.audit.checkpoint" }.into(),
            body: text(self.line.trim_end()),
            attributes: vec![attribute("log.record.uid", &self.id)],
            trace_id: trace_id.filter(|id| id.len() == 16).unwrap_or_default(),
            ..LogRecord::default()
        }
    }
}

pub fn json_lines(events: &[Event]) -> Vec<u8> {
    events.iter().map(|event| event.line.as_str()).collect::<String>().into()
}

pub fn otlp(events: &[Event], node: &str) -> Vec<u8> {
    let scope = InstrumentationScope { name: "toolweir.audit".into(), ..InstrumentationScope::default() };
    let log_records = events.iter().map(Event::log_record).collect();
    let scope_logs = vec![ScopeLogs { scope: Some(scope), log_records, ..ScopeLogs::default() }];
    let attributes = vec![attribute("service.name", "toolweir"), attribute("service.instance.id", node)];
    let resource = Some(Resource { attributes, ..Resource::default() });
    let resource_logs = vec![ResourceLogs { resource, scope_logs, ..ResourceLogs::default() }];
    ExportLogsServiceRequest { resource_logs }.encode_to_vec()
}

fn text(text: &str) -> Option<AnyValue> {
    Some(AnyValue { value: Some(any_value::Value::StringValue(text.into())) })
}

fn attribute(key: &str, value: &str) -> KeyValue {
    KeyValue { key: key.into(), value: text(value), ..KeyValue::default() }
}
