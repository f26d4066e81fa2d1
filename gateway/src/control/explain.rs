//! What would happen to a call, worked out from a configuration and the saved catalog. Nothing is sent or recorded.

use std::sync::Arc;

use config::{Access, Config, Name};
use jiff::Timestamp;
use mcp::{Document, ListKind};
use people::Person;
use policy::{Caller, Denial, Finding, Kind, Policy};
use serde::Serialize;
use store::Store;

use crate::{
    admission::{Decided, Defect, Granted, Resolved, decide},
    answer::{Reason, Unapproved},
    catalog::{Catalog, Lock},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExplainError(String);

/// Whose call it would be.
pub enum Who {
    Key(String),
    Person(Box<Person>),
}

impl Who {
    /// The key of this name, unless a person is asked for. Or else the person with this subject, in the store's mirror.
    pub fn find(config: &Config, store: Option<&Store>, name: &str, is_person: bool) -> Result<Self, ExplainError> {
        if !is_person && config.keys.contains_key(name) {
            return Ok(Self::Key(name.into()));
        }
        let Some((oauth, store)) = config.oauth.as_ref().filter(|oauth| oauth.sign_in.is_some()).zip(store) else {
            return Err(match is_person {
                true => ExplainError("nobody signs in to this gateway: `oauth.client_id` is not set".into()),
                false => unknown("key", name, config.keys.keys()),
            });
        };
        let found = store.peek::<Person>(name).map_err(|error| ExplainError(error.to_string()))?;
        let found = found.map(|found| found.record).filter(|person| person.is_from(&oauth.trust.issuer));
        found.map(|person| Self::Person(person.into())).ok_or_else(|| {
            let nobody = "nobody with that subject has signed in";
            ExplainError(if is_person {
                nobody.into()
            } else {
                format!("{nobody}, and {}", unknown("key", name, config.keys.keys()))
            })
        })
    }

    /// The inner error says why they can call nothing.
    fn caller(&self, config: &Config, policy: &Policy) -> Result<Result<Arc<Caller>, Denial>, ExplainError> {
        let person = match self {
            Self::Key(name) => {
                return policy.key(name).cloned().map(Ok).ok_or_else(|| unknown("key", name, config.keys.keys()));
            }
            Self::Person(person) => person,
        };
        let (oauth, settings) =
            config.oauth.as_ref().zip(config.sign_in()).ok_or_else(|| ExplainError("nobody signs in".into()))?;
        let claims = person.claims(&oauth.trust, settings);
        if person.has_lapsed {
            return Ok(Err(claims.refuse(policy::Reason::InvalidToken, "the provider no longer vouches for them")));
        }
        Ok(policy.bearer(claims, Timestamp::now()))
    }
}

#[derive(Debug, Serialize)]
pub struct Explained {
    /// The key's name, or the person's subject.
    pub key: Name,
    pub is_person: bool,
    pub upstream: Name,
    /// The upstream's own name for it.
    pub tool: String,
    /// `read` or `write`.
    pub access: &'static str,
    /// Whether the upstream last listed the tool. `None` if it was never seen, and then `access` is a guess.
    pub listed: Option<bool>,
    pub allowed: bool,
    /// The grant that allows it, or comes closest.
    pub grant: Option<Name>,
    /// Why it is not allowed, as an audit row would say.
    pub reason: Option<&'static str>,
    pub detail: Option<String>,
    /// What the grants' `message` settings add to the refusal.
    pub message: Option<String>,
    /// What each of the key's grants says.
    pub grants: Vec<Finding>,
}

impl Explained {
    /// Whether the call would run once a person approves it.
    pub fn needs_approval(&self) -> bool {
        self.reason == Some(Reason::Unapproved(Unapproved::Pending).mapping().name)
    }
}

/// `tool` is a name on `/mcp`, or an upstream's own name if only one upstream has it. `arguments` is raw JSON.
pub fn explain(config: &Config, who: &Who, tool: &str, arguments: Option<&str>) -> Result<Explained, ExplainError> {
    let policy = Policy::new(config, None);
    let caller = who.caller(config, &policy)?;
    let (upstream, bare) = locate(config, tool)?;
    let lock = Lock::at_start(config).map_err(|error| ExplainError(error.to_string()))?;
    let catalog = Catalog::load(&config.server.data_dir, upstream, lock.approved(&upstream.name));
    let list = catalog.lists.get(ListKind::Tools).map(|list| &**list);
    let document = arguments.map(Document::shallow).transpose();
    let document = document.map_err(|error| ExplainError(format!("the arguments are not JSON: {error}")))?;

    let exposed = (tool != bare).then_some(tool);
    let resolved = Resolved::named(upstream, ListKind::Tools, list, exposed, bare);
    let mut resolved = resolved.with_arguments(document.as_ref().map(Document::root));
    if list.is_none() {
        resolved.action.kind = Kind::Tool { access: policy::access(upstream, resolved.action.name, false, false) };
    }
    let current = caller.as_ref().map_err(Denial::clone).and_then(|caller| policy.refresh(caller, Timestamp::now()));
    let decided = current.and_then(|caller| decide(caller, &resolved, None));
    let message = decided.as_ref().err().and_then(|denial| denial.message.clone());
    let (grant, reason, detail) = match decided {
        Err(denial) => (denial.grant, Some(Reason::Denied(denial.reason)), denial.detail),
        Ok(Decided { allowed, defect }) => {
            // Without a list, or without arguments, the question is only what the grants say.
            let (reason, detail) = match defect {
                Some(Defect::UnknownName) => (Some(Reason::UnknownName), None),
                Some(Defect::ArgumentsNotAnObject) => {
                    (Some(Reason::InvalidParams), Some("the arguments must be an object".into()))
                }
                Some(Defect::InvalidArguments(problem)) if arguments.is_some() => {
                    (Some(Reason::InvalidArguments), Some(problem))
                }
                Some(Defect::InvalidArguments(_) | Defect::NoList | Defect::WrongCallTool) | None => (None, None),
            };
            let waits = matches!(allowed, Granted::IfApproved(_)).then_some(Reason::Unapproved(Unapproved::Pending));
            (Some(allowed.grant().clone()), reason.or(waits), detail)
        }
    };
    let is_write = resolved.action.kind == Kind::Tool { access: Access::Write };
    Ok(Explained {
        key: match who {
            Who::Key(name) => name.as_str().into(),
            Who::Person(person) => person.subject.as_str().into(),
        },
        is_person: matches!(who, Who::Person(_)),
        upstream: upstream.name.clone(),
        tool: resolved.action.name.into(),
        access: if is_write { Access::Write } else { Access::Read }.as_str(),
        listed: list.map(|_| resolved.item().is_some()),
        allowed: reason.is_none(),
        grant,
        reason: reason.map(|reason| reason.mapping().name),
        detail,
        message,
        grants: caller.as_ref().map(|caller| caller.explain(resolved.action).grants).unwrap_or_default(),
    })
}

/// The tool's upstream, and its name less the prefix.
fn locate<'a>(config: &'a Config, tool: &'a str) -> Result<(&'a config::Upstream, &'a str), ExplainError> {
    if let Some((prefix, bare)) = tool.split_once("__") {
        let upstream =
            config.upstreams.get(prefix).ok_or_else(|| unknown("upstream", prefix, config.upstreams.keys()))?;
        let disabled = || ExplainError(format!("the upstream `{prefix}` is disabled, so no key can call its tools"));
        return upstream.enabled.then_some((&**upstream, bare)).ok_or_else(disabled);
    }
    let mut offering = config.enabled_upstreams().filter(|upstream| {
        let catalog = Catalog::load(&config.server.data_dir, upstream, None);
        catalog.lists.get(ListKind::Tools).is_some_and(|list| list.by_name(tool).is_some())
    });
    match (offering.next(), offering.next()) {
        (Some(only), None) => Ok((only, tool)),
        _ => Err(ExplainError(format!("name the tool with its upstream, as UPSTREAM__{tool}"))),
    }
}

fn unknown<'a>(what: &str, typed: &str, names: impl Iterator<Item = &'a Name>) -> ExplainError {
    // The name is not repeated, since it may be a key's secret given by mistake.
    ExplainError(match config::closest(typed, names.map(|name| &**name)) {
        Some(close) => format!("no {what} has that name; did you mean `{close}`?"),
        None => format!("no {what} has that name in the configuration"),
    })
}
