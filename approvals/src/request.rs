//! What is stored. A call has one record, which a new request for the same call replaces.

use std::{fmt, sync::Arc};

use config::Name;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::Record;

use crate::{Call, Seal};

/// How much of a call's digest names its record.
const SLOT: usize = 16;
const MAX_DESCRIPTION: usize = 8 << 10;

/// Names one request: its record's id, and a random part, so that an old link cannot approve a later request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Id(Box<str>);

impl Id {
    pub(crate) fn new(call: &Call<'_>) -> Self {
        Self(format!("{}{:08x}", call.slot(), fastrand::u32(..)).into())
    }

    /// `None` for text that is no id.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let is_id = text.len() == SLOT + 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| Self(text.to_ascii_lowercase().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn slot(&self) -> &str {
        self.0.get(..SLOT).unwrap_or_default()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Call<'_> {
    pub(crate) fn slot(&self) -> &str {
        &self.digest[..SLOT]
    }
}

/// All of a request but its [`Details`]. Every replica has it in memory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub id: Id,
    pub(crate) digest: Arc<str>,
    /// The caller's id.
    pub(crate) caller: Arc<str>,
    pub(crate) is_person: bool,
    pub key: Option<String>,
    pub actor: Option<Arc<str>>,
    pub method: String,
    pub upstream: String,
    /// The upstream's own name for the tool or prompt, or a resource's URI.
    pub tool: String,
    /// Those that hold the call. An approver of any will do.
    pub grants: Vec<Name>,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub state: State,
    /// The last request for the same call that was used, and when.
    pub last_run: Option<(Id, Timestamp)>,
}

impl Record for Request {
    const KIND: &'static str = "approval";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.caller
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Request {
    /// The key's name, unless the caller is a person, whose personal keys are named by themselves.
    pub fn operator_key(&self) -> Option<&str> {
        self.key.as_deref().filter(|_| !self.is_person)
    }

    /// Who asks, in a few words.
    pub fn asker(&self) -> String {
        match (&self.key, &self.actor) {
            (Some(key), Some(actor)) => format!("{actor} (key {key})"),
            (Some(key), None) => format!("key {key}"),
            (None, Some(actor)) => actor.to_string(),
            (None, None) => "an anonymous caller".into(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Approved(Decision, Seal),
    Rejected(Decision),
    Used(Decision, Timestamp),
}

impl State {
    pub const NAMES: [&str; 4] = ["pending", "approved", "rejected", "used"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved(..) => "approved",
            Self::Rejected(_) => "rejected",
            Self::Used(..) => "used",
        }
    }

    pub fn decision(&self) -> Option<&Decision> {
        match self {
            Self::Pending => None,
            Self::Approved(decision, _) | Self::Rejected(decision) | Self::Used(decision, _) => Some(decision),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    /// A person's subject, or `admin` for the shared token.
    pub by: String,
    pub time: Timestamp,
    /// One line, with hidden characters shown.
    pub reason: Option<String>,
}

/// What only an approver needs. It stays in the database, under the request's id, until that is rejected or used.
#[derive(Debug, Serialize, Deserialize)]
pub struct Details {
    /// As the caller first wrote them.
    pub arguments: Option<String>,
    pub description: Option<String>,
    pub(crate) expires: Timestamp,
}

impl Record for Details {
    const KIND: &'static str = "approval-details";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Details {
    pub(crate) fn of(call: &Call<'_>, expires: Timestamp) -> Self {
        let cut = |text: String| match text.len() {
            ..=MAX_DESCRIPTION => text,
            _ => format!("{}…", &text[..text.floor_char_boundary(MAX_DESCRIPTION)]),
        };
        let description = call.definition.and_then(|definition| definition.description()).map(cut);
        Self { arguments: call.action.arguments.map(|arguments| arguments.raw().into()), description, expires }
    }
}
