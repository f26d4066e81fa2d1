//! The [`Registry`](crate::registry::Registry) of a gateway elsewhere.

use config::Secret;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Client, ClientError};
use crate::{
    List, Problem,
    registry::{Applied, Change, ConfigEntry, Kind, Probe},
};

impl Client {
    /// All entries of one kind, sorted by name and with secrets masked.
    pub async fn entries(&self, kind: Kind) -> Result<Vec<ConfigEntry>, ClientError> {
        self.get::<List<ConfigEntry>>(&[kind.section()], &[]).await.map(|list| list.items)
    }

    /// One entry, with secrets masked. A name that is not in the file is refused with 404.
    pub async fn entry(&self, kind: Kind, name: &str) -> Result<ConfigEntry, ClientError> {
        self.get(&[kind.section(), segment(name)?], &[]).await
    }

    /// Makes the change, and returns once it is in force. The answer has the entry and any new key, but no warnings or
    /// summary.
    pub async fn change(&self, change: Change) -> Result<Applied, ClientError> {
        let section = change.kind().section();
        let name = change.name().to_owned();
        let one = vec![section, segment(&name)?];
        let (method, path, body, if_match) = match change {
            Change::Create { entry, .. } => (Method::POST, vec![section], Some(entry.into()), None),
            Change::Replace { entry, if_match, .. } => (Method::PUT, one, Some(entry.into()), if_match),
            Change::Patch { patch, if_match, .. } => (Method::PATCH, one, Some(patch.into()), if_match),
            Change::Delete { if_match, .. } => (Method::DELETE, one, None, if_match),
            Change::Rotate { overlap, .. } => {
                let body = json!({"overlap": config::format_duration(overlap)});
                (Method::POST, vec![section, &name, "rotate"], Some(body), None)
            }
            Change::Revoke { .. } => (Method::POST, vec![section, &name, "revoke"], None, None),
        };
        let body = body.as_ref().map(Value::to_string).unwrap_or_default().into_bytes();
        let answer = self.send_if(method, self.url(&path, &[]), body, if_match).await?;
        let mut entry: ConfigEntry = if answer.is_empty() { ConfigEntry::default() } else { self.decode(&answer)? };
        let key = entry.0.remove("key").and_then(|key| key.as_str().map(Secret::new));
        Ok(Applied { entry, key, ..Applied::default() })
    }

    /// Has the gateway test its connection to a saved upstream.
    pub async fn test_upstream(&self, name: &str) -> Result<Probe, ClientError> {
        self.decode(&self.send(Method::POST, self.url(&["upstreams", segment(name)?, "test"], &[]), Vec::new()).await?)
    }
}

/// Checks that `name` can be a segment of a URL's path, where `..` would name something else.
pub(super) fn segment(name: &str) -> Result<&str, Problem> {
    let is_usable = name.bytes().any(|byte| byte != b'.');
    is_usable.then_some(name).ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "a name needs more than dots"))
}
