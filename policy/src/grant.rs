//! One grant, and what it says of an action.

use std::sync::Arc;

use config::{Access, Approvers, Globs, Name, Upstream};
use ring::digest;

use crate::{Action, Caller, Kind, Verdict, condition::Condition, uri::Resources};

/// Whether a tool reads or writes. The operator's word comes first. An upstream can make its tool
/// a write tool, but cannot take that back.
pub fn access(upstream: &Upstream, tool: &str, read_only_hint: bool, was_write_before: bool) -> Access {
    let read = upstream.read_tools.matches(tool) || (read_only_hint && !was_write_before);
    if read && !upstream.write_tools.matches(tool) { Access::Read } else { Access::Write }
}

#[derive(Debug)]
pub(crate) struct Grant {
    config: Arc<config::Grant>,
    /// `except` as it applies to tools and prompts.
    except: Globs,
    resources: Resources,
    condition: Option<Condition>,
    pub fingerprint: u128,
}

impl Grant {
    pub fn new(config: &Arc<config::Grant>) -> Self {
        Self {
            except: config.except.loosened(),
            resources: Resources::new(&config.resources, &config.except),
            condition: config.when.as_ref().map(Condition::new),
            // `Debug` spells out every setting, also those added later.
            fingerprint: fingerprint([format!("{config:?}")]),
            config: Arc::clone(config),
        }
    }

    pub fn name(&self) -> &Name {
        &self.config.name
    }

    pub fn config(&self) -> &config::Grant {
        &self.config
    }

    pub fn message(&self) -> Option<&str> {
        self.config.message.as_deref()
    }

    pub fn approvers(&self) -> Option<&Approvers> {
        self.config.approval.as_ref()
    }

    pub fn is_conditional(&self) -> bool {
        self.condition.is_some()
    }

    pub fn reaches(&self, upstream: &str) -> bool {
        self.config.upstreams.matches(upstream)
    }

    pub fn judge(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        match (self.covers(action), &self.condition) {
            (Verdict::Allows, Some(condition)) => condition.judge(caller, action),
            (verdict, _) => verdict,
        }
    }

    /// As [`Grant::judge`], with `hidden` as in [`crate::Hindsight`]. The error is a condition that cannot be judged.
    pub fn judge_past(&self, caller: &Caller, action: Action<'_>, hidden: Option<&[String]>) -> Result<Verdict, &str> {
        match (self.covers(action), &self.condition) {
            (Verdict::Allows, Some(condition)) => condition.judge_past(caller, action, hidden),
            (verdict, _) => Ok(verdict),
        }
    }

    /// The best verdict that any arguments might get.
    pub fn preview(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        match (self.covers(action), &self.condition) {
            (Verdict::Allows, Some(condition)) => condition.preview(caller, action),
            (verdict, _) => verdict,
        }
    }

    /// The verdict, leaving the condition aside.
    pub fn covers(&self, action: Action<'_>) -> Verdict {
        if !self.reaches(action.upstream) {
            return Verdict::OtherUpstream;
        }
        let (names, access) = match action.kind {
            Kind::Tool { access } => (&self.config.tools, access),
            Kind::Prompt => (&self.config.prompts, Access::Read),
            Kind::Resource => return self.resources.covers(action.name),
        };
        if !names.matches(action.name) {
            Verdict::NotCovered
        } else if self.except.matches(action.name) {
            Verdict::Excepted
        } else if access > self.config.access {
            Verdict::ReadOnly
        } else {
            Verdict::Allows
        }
    }

    pub fn covers_template(&self, upstream: &str, template: &str) -> bool {
        self.reaches(upstream) && self.resources.covers_template(template)
    }
}

/// The first half of the SHA-256 of `parts`, each with its length.
pub(crate) fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u128 {
    let mut hash = digest::Context::new(&digest::SHA256);
    for part in parts {
        hash.update(&(part.as_ref().len() as u64).to_be_bytes());
        hash.update(part.as_ref());
    }
    hash.finish().as_ref().first_chunk().copied().map_or(0, u128::from_be_bytes)
}
