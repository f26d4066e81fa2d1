//! The bytes that the load sends and the mock serves.

mod rows;
mod text;
mod tools;

use fastrand::Rng;
use serde_json::{Value, json};

pub use self::tools::{description, tool_name};
use crate::scenarios::{Era, Operation, Payload, Scenario, Shape, Transport};

/// Ends every payload, so that a reply which holds it came whole from the mock.
pub const END_MARKER: &str = "end-of-payload";
pub const URI: &str = "bench://report";
/// Nearly every varied tool has each of these words, which is the most work for a search.
pub const QUERY: &str = "review the pending release branch";
pub const PROGRESS_EVENTS: usize = 3;
const SEED: u64 = 2027;

impl Payload {
    fn text(self) -> String {
        let rng = &mut Rng::with_seed(SEED);
        match self.shape {
            Shape::Line => text::line(self.bytes),
            Shape::Prose => text::prose(rng, self.bytes),
            Shape::Base64 => text::base64(rng, self.bytes),
            Shape::Python => text::multilingual(rng, self.bytes),
            Shape::Numbers => text::numbers(rng, self.bytes),
            Shape::Code => text::code(self.bytes),
            Shape::Json | Shape::Rows => rows::as_text(rng, self.bytes) + END_MARKER,
        }
    }

    fn rows(self) -> Value {
        rows::rows(&mut Rng::with_seed(SEED), self.bytes)
    }

    /// A message that holds this payload, as its sender would write it.
    pub fn write(self, message: &Value) -> String {
        if self.shape == Shape::Python { text::ascii(&message.to_string()) } else { message.to_string() }
    }

    /// A call's arguments, padded so that the whole request has this payload's size. `overhead` gives the length of a
    /// request with the unpadded arguments.
    pub fn arguments(self, overhead: impl FnOnce(Value) -> usize) -> Value {
        let with = |query: &str| json!({"repo": "acme/web", "query": query, "limit": 5});
        let rest = Self { bytes: self.bytes.saturating_sub(overhead(with(""))), ..self };
        if self.shape != Shape::Rows {
            return with(&rest.text());
        }
        let mut arguments = with(END_MARKER);
        arguments["rows"] = rest.rows();
        arguments
    }

    /// The body of a REST API's reply.
    pub fn rest_body(self) -> String {
        json!({"text": self.text()}).to_string()
    }

    fn call_result(self) -> Value {
        let text = |text: &str| json!({"type": "text", "text": text});
        match self.shape {
            Shape::Base64 => {
                json!({"content": [{"type": "image", "data": self.text(), "mimeType": "image/png"}, text(END_MARKER)]})
            }
            Shape::Rows => {
                json!({"content": [text("Found.")], "structuredContent": {"rows": self.rows(), "summary": END_MARKER}})
            }
            _ => json!({"content": [text(&self.text())]}),
        }
    }
}

pub fn tools(scenario: &Scenario) -> Value {
    let tool = |index| if scenario.varied_tools { tools::varied(index) } else { tools::search(scenario, index) };
    cacheable(scenario.upstream, json!({"tools": (0..scenario.tools).map(tool).collect::<Value>()}))
}

/// The mock's result for the scenario's work.
pub fn result(scenario: &Scenario) -> Value {
    match scenario.work {
        Operation::Call if scenario.transport == Transport::Rest => {
            complete(scenario.upstream, json!({"content": [{"type": "text", "text": scenario.result.rest_body()}]}))
        }
        Operation::Call | Operation::Search => complete(scenario.upstream, scenario.result.call_result()),
        Operation::Read => {
            cacheable(scenario.upstream, json!({"contents": [{"uri": URI, "text": scenario.result.text()}]}))
        }
        Operation::List => tools(scenario),
    }
}

fn complete(era: Era, mut result: Value) -> Value {
    if era == Era::Modern {
        result["resultType"] = json!("complete");
    }
    result
}

pub fn cacheable(era: Era, mut result: Value) -> Value {
    if era == Era::Modern {
        result["ttlMs"] = json!(if result.get("contents").is_some() { 0 } else { 600_000 });
        result["cacheScope"] = json!("private");
    }
    complete(era, result)
}
