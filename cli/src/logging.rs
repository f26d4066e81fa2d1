//! The gateway's log, on stderr. Outside text can neither forge an entry nor steer a terminal.

use std::{fmt, io};

use config::{LogFormat, LogLevel};
use jiff::Timestamp;
use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::output::{Colour, Painter, plain};

/// Installs the process's log subscriber. It can be called only once.
pub fn start(log: config::Log) {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    let formatter = EventFormatter { format: log.format, painter: Painter::of(&io::stderr()) };
    let layer = tracing_subscriber::fmt::layer().event_format(formatter).with_writer(io::stderr);
    // Only our own crates are logged: a library may log a request's headers, key included.
    let ours = Targets::new().with_target("toolweir", level);
    tracing_subscriber::registry().with(layer.log_internal_errors(false)).with(ours).init();
}

struct EventFormatter {
    format: LogFormat,
    painter: Painter,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for EventFormatter
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut fields = EventFields::default();
        event.record(&mut fields);
        let time = format!("{:.3}", Timestamp::now());
        let level = *event.metadata().level();
        match self.format {
            LogFormat::Text => fields.write_text(&mut out, &time, level, self.painter),
            LogFormat::Json => fields.write_json(&mut out, &time, level),
        }
    }
}

/// The message and the other fields of one `tracing` event.
#[derive(Default)]
struct EventFields {
    message: String,
    fields: Vec<(&'static str, Value)>,
}

impl EventFields {
    /// A message's further lines are indented behind a bar, so that only an entry starts a line.
    fn write_text(&self, out: &mut Writer<'_>, time: &str, level: Level, painter: Painter) -> fmt::Result {
        let colour = match level {
            Level::ERROR => Colour::Red,
            Level::WARN => Colour::Yellow,
            Level::INFO => Colour::Green,
            _ => Colour::Dim,
        };
        let mut lines = self.message.lines().map(plain);
        let time = painter.apply(Colour::Dim, time);
        let level = painter.apply(colour, &format!("{level:>5}"));
        write!(out, "{time} {level} {}", lines.next().unwrap_or_default())?;
        for (name, value) in &self.fields {
            let is_word = |text: &&str| text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"=".contains(&byte));
            let value = value.as_str().filter(is_word).map_or_else(|| value.to_string(), str::to_owned);
            write!(out, " {}{}", painter.apply(Colour::Dim, &format!("{name}=")), plain(&value))?;
        }
        lines.try_for_each(|line| write!(out, "\n    | {line}"))?;
        writeln!(out)
    }

    fn write_json(&self, out: &mut Writer<'_>, time: &str, level: Level) -> fmt::Result {
        let level = level.as_str().to_ascii_lowercase();
        let message = Value::from(&*self.message).to_string();
        write!(out, r#"{{"time":"{time}","level":"{level}","message":{}"#, plain(&message))?;
        self.fields.iter().try_for_each(|(name, value)| write!(out, r#","{name}":{}"#, plain(&value.to_string())))?;
        writeln!(out, "}}")
    }
}

impl Visit for EventFields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.push((field.name(), value.into()));
    }
}
