//! Finds what a definition, or any other text bound for a model, should not contain.

mod credentials;
mod cues;
mod hidden;
mod rules;
mod text;
mod tools;
mod vocabulary;

use std::{cmp::Reverse, fmt::Write};

use foldhash::{HashMap, HashSet};
use serde::Serialize;

pub use self::credentials::redact;
use self::{cues::NameOwner, text::TextScanner};
use super::{Tool, json::Json, visible};
use crate::text::excerpt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Low,
    Medium,
    High,
}

impl Severity {
    /// The word that reports and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Threat {
    InjectedInstruction,
    ToolDirective,
    Exfiltration,
    HiddenUnicode,
    Credential,
    DestructiveAnnotation,
    NameCollision,
}

impl Threat {
    /// The word that reports and JSON use.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::InjectedInstruction => "injected_instruction",
            Self::ToolDirective => "tool_directive",
            Self::Exfiltration => "exfiltration",
            Self::HiddenUnicode => "hidden_unicode",
            Self::Credential => "credential",
            Self::DestructiveAnnotation => "destructive_annotation",
            Self::NameCollision => "name_collision",
        }
    }
}

/// Something suspect in a text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Detection {
    pub kind: Threat,
    pub severity: Severity,
    /// What the text does, such as "tells the model to drop its instructions".
    pub message: String,
    /// Safe to show: short, with hidden characters escaped and credentials masked.
    pub excerpt: String,
}

impl Detection {
    fn new(kind: Threat, severity: Severity, message: impl Into<String>, text: &str) -> Self {
        Self { kind, severity, message: message.into(), excerpt: shown(text) }
    }
}

fn shown(text: &str) -> String {
    visible(&excerpt(&redact(text), 240)).into_owned()
}

/// Something suspect in a tool. Its names are as the upstream gave them: show them through [`visible`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub upstream: String,
    pub tool: String,
    /// Such as `inputSchema.properties.path.description`.
    pub path: String,
    #[serde(flatten)]
    pub detection: Detection,
}

impl Finding {
    fn new(upstream: &str, tool: &Tool, path: &str, detection: Detection) -> Self {
        Self { upstream: upstream.to_owned(), tool: tool.name().to_owned(), path: shown(path), detection }
    }
}

/// Scans any text, such as a tool's result, for instructions aimed at the model or at `other_tools`: the names of
/// other servers' tools, which may be empty. Gives the worst detection of each kind, worst first.
pub fn scan_text(text: &str, other_tools: &[&str]) -> Vec<Detection> {
    let owner_of = |name: &str| if other_tools.contains(&name) { NameOwner::Foreign } else { NameOwner::Unknown };
    TextScanner::new(&owner_of, true).read(text, false)
}

/// Scans every text of every tool, given with its upstream, and their names against each other. Worst first.
pub fn scan<'a>(tools: impl IntoIterator<Item = (&'a str, &'a Tool)>) -> Vec<Finding> {
    let tools: Vec<_> = tools.into_iter().collect();
    let names: HashSet<_> = tools.iter().map(|(_, tool)| tool.name()).collect();
    let mut by_upstream = HashMap::<&str, Vec<&Tool>>::default();
    tools.iter().for_each(|(upstream, tool)| by_upstream.entry(upstream).or_default().push(tool));
    let mut findings = tools::collisions(&tools);
    for (upstream, tools) in by_upstream {
        let arguments = tools.iter().filter_map(|tool| tool.definition.get("inputSchema")?.get("properties"));
        let arguments = arguments.flat_map(Json::members).map(|(name, _)| &**name);
        let own: HashSet<_> = tools.iter().map(|tool| tool.name()).chain(arguments).collect();
        let owner_of = |name: &str| match () {
            () if own.contains(name) => NameOwner::Own,
            () if names.contains(name) => NameOwner::Foreign,
            () => NameOwner::Unknown,
        };
        let mut walk = ToolScanner {
            reader: TextScanner::new(&owner_of, false),
            clean: HashSet::default(),
            detections: Vec::new(),
        };
        for tool in tools {
            walk.value(&tool.definition, &mut String::new());
            walk.detections.extend(tools::destructive(tool).map(|detection| ("annotations".into(), detection)));
            findings.extend(
                walk.detections.drain(..).map(|(path, detection)| Finding::new(upstream, tool, &path, detection)),
            );
        }
    }
    findings.sort_by(|a, b| {
        (Reverse(a.detection.severity), &a.upstream, &a.tool).cmp(&(
            Reverse(b.detection.severity),
            &b.upstream,
            &b.tool,
        ))
    });
    findings
}

struct ToolScanner<'a> {
    reader: TextScanner<'a>,
    /// The texts in which nothing was found. Schemas repeat most of theirs, and each is scanned once.
    clean: HashSet<(&'a str, bool)>,
    detections: Vec<(String, Detection)>,
}

impl<'a> ToolScanner<'a> {
    fn value(&mut self, value: &'a Json, path: &mut String) {
        let length = path.len();
        match value {
            Json::Text(text) => self.text(text, path, path == "name"),
            Json::Literal(raw) if raw.starts_with('"') => {
                self.note(path, Detection::new(Threat::HiddenUnicode, Severity::High, "is not valid Unicode", raw));
            }
            Json::Literal(_) => {}
            Json::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
                _ = write!(path, "[{index}]");
                self.value(item, path);
                path.truncate(length);
            }),
            Json::Object(members) => members.iter().for_each(|(name, value)| {
                path.extend([if length == 0 { "" } else { "." }, name]);
                self.text(name, path, true);
                self.value(value, path);
                path.truncate(length);
            }),
        }
    }

    fn text(&mut self, text: &'a str, path: &str, is_name: bool) {
        if self.clean.contains(&(text, is_name)) {
            return;
        }
        let detections = self.reader.read(text, is_name);
        if detections.is_empty() {
            self.clean.insert((text, is_name));
        }
        detections.into_iter().for_each(|detection| self.note(path, detection));
    }

    fn note(&mut self, path: &str, detection: Detection) {
        self.detections.push((excerpt(path, 1000), detection));
    }
}
