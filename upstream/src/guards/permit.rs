//! The proof that [`Upstream::send`](crate::Upstream::send) and [`Upstream::watch`](crate::Upstream::watch) ask for.

use std::{borrow::Cow, sync::Arc};

use mcp::{Edits, Message, Method, Node, json};
use policy::{Action, Kind};

use crate::common::Failure;

/// Proof that one caller's one action was allowed, counted against its rate limit and recorded in the audit log.
///
/// Sending a request and watching a topic each take one, and do not compile without:
///
/// ```
/// # use toolweir_upstream::*;
/// async fn run(up: std::sync::Arc<Upstream>, permit: Permit<'static>, call: Call<'_>) {
///     _ = up.watch(call.peer, &[Topic { permit: permit.clone(), task_id: None }]).await;
///     _ = up.send(&permit, call).await;
/// }
/// ```
/// ```compile_fail,E0061
/// # use toolweir_upstream::*;
/// async fn run(up: std::sync::Arc<Upstream>, call: Call<'_>) { _ = up.send(call).await; }
/// ```
/// ```compile_fail,E0063
/// # use toolweir_upstream::*;
/// async fn run(up: std::sync::Arc<Upstream>, peer: Peer<'_>) { _ = up.watch(peer, &[Topic { task_id: None }]).await; }
/// ```
///
/// Making one takes all three proofs. It cannot be built by hand, nor without the count or the record:
///
/// ```
/// # use {audit::Recorded, policy::{Allowed, Counted}, toolweir_upstream::*};
/// fn run(allowed: Allowed<'_>, counted: Counted, recorded: Recorded) { Permit::new(allowed, &counted, &recorded); }
/// ```
/// ```compile_fail,E0451
/// # use toolweir_upstream::*;
/// fn forge(other: Permit<'_>) -> Permit<'_> { Permit { name: "delete".into(), ..other } }
/// ```
/// ```compile_fail,E0423
/// # use {audit::Recorded, policy::{Allowed, Counted}, toolweir_upstream::*};
/// fn run(allowed: Allowed<'_>, recorded: Recorded) { Permit::new(allowed, &Counted(()), &recorded); }
/// ```
/// ```compile_fail,E0061
/// # use {policy::{Allowed, Counted}, toolweir_upstream::*};
/// fn run(allowed: Allowed<'_>, counted: Counted) { Permit::new(allowed, &counted); }
/// ```
///
/// A call that the grants hold for a person takes a fourth, that its approval has been used up:
///
/// ```
/// # use {approvals::Spent, audit::Recorded, policy::{Counted, Held}, toolweir_upstream::*};
/// fn run(held: Held<'_>, spent: Spent, c: Counted, r: Recorded) { Permit::approved(&held, &spent, &c, &r); }
/// ```
/// ```compile_fail,E0308
/// # use {audit::Recorded, policy::{Counted, Held}, toolweir_upstream::*};
/// fn run(held: Held<'_>, counted: Counted, recorded: Recorded) { Permit::new(held, &counted, &recorded); }
/// ```
#[derive(Clone, Debug)]
pub struct Permit<'a> {
    caller: Cow<'a, Arc<str>>,
    upstream: Cow<'a, str>,
    kind: Kind,
    name: Cow<'a, str>,
    arguments: Option<Cow<'a, str>>,
    is_follow_up: bool,
}

/// A resource or a task to watch.
#[derive(Clone, Debug)]
pub struct Topic {
    /// Names the resource, or the tool that started the task.
    pub permit: Permit<'static>,
    /// The upstream's own id of the task. `None` for a resource.
    pub task_id: Option<String>,
}

impl<'a> Permit<'a> {
    /// Joins the three proofs, which only `policy` and `audit` can make. Allocates nothing.
    pub fn new(allowed: policy::Allowed<'a>, _: &policy::Counted, _: &audit::Recorded) -> Self {
        Self::of(allowed.caller(), allowed.action(), allowed.is_follow_up())
    }

    /// As [`Permit::new`], for a call that a person has approved.
    pub fn approved(held: &policy::Held<'a>, _: &approvals::Spent, _: &policy::Counted, _: &audit::Recorded) -> Self {
        Self::of(held.caller(), held.action(), held.is_follow_up())
    }

    fn of(caller: &'a Arc<str>, action: Action<'a>, is_follow_up: bool) -> Self {
        Self {
            caller: Cow::Borrowed(caller),
            upstream: action.upstream.into(),
            kind: action.kind,
            name: action.name.into(),
            arguments: action.arguments.map(|arguments| arguments.raw().into()),
            is_follow_up,
        }
    }

    /// Copies what the permit borrows, so that it can outlive the request.
    pub fn into_owned(self) -> Permit<'static> {
        Permit {
            caller: Cow::Owned(self.caller.into_owned()),
            upstream: self.upstream.into_owned().into(),
            kind: self.kind,
            name: self.name.into_owned().into(),
            arguments: self.arguments.map(|arguments| arguments.into_owned().into()),
            is_follow_up: self.is_follow_up,
        }
    }

    /// What was allowed.
    pub fn action(&self) -> Action<'_> {
        Action {
            upstream: &self.upstream,
            kind: self.kind,
            name: &self.name,
            arguments: self.arguments.as_deref().map(policy::Arguments::Raw),
            schema: None,
        }
    }

    pub(crate) fn check_parties(&self, caller: &str, upstream: &str) -> Result<(), Failure> {
        require(same(&self.caller, caller), "the permit is another caller's")?;
        require(same(&self.upstream, upstream), "the permit is for another upstream")
    }

    /// Checks that the permit covers `request`, and adds the edit that makes the request name what was allowed, or
    /// `task_id` if it is about a task. Returns that name, which `tasks/list` lacks.
    pub(crate) fn bind<'n>(
        &'n self,
        request: &Message,
        task_id: Option<&'n str>,
        edits: &mut Edits<'_>,
    ) -> Result<Option<&'n str>, Failure> {
        use Method::*;
        let reference = |member| request.param("ref")?.get(member);
        let own_name = Some(&*self.name);
        let (named_at, name) = match (request.method(), self.kind) {
            (Some(CallTool), Kind::Tool { .. }) | (Some(GetPrompt), Kind::Prompt) if !self.is_follow_up => {
                require(self.has_arguments_of(request), "the permit is for other arguments")?;
                (request.param("name"), own_name)
            }
            (Some(ReadResource), Kind::Resource) if !self.is_follow_up => (request.param("uri"), own_name),
            (Some(Complete), Kind::Prompt) if reference("uri").is_none() => (reference("name"), own_name),
            (Some(Complete), Kind::Resource) if reference("name").is_none() => (reference("uri"), own_name),
            (Some(GetTask | UpdateTask | CancelTask | TaskResult), Kind::Tool { .. }) => {
                (request.param("taskId"), task_id)
            }
            (Some(ListTasks), Kind::Tool { .. }) => return Ok(None),
            _ => return Err(Failure::not_permitted("the permit is for another kind of request")),
        };
        let (node, name) = named_at.zip(name).ok_or_else(|| Failure::not_permitted("the request names nothing"))?;
        if node.as_str().is_none_or(|written| !same(&written, name)) {
            edits.replace(node, json::quote(name));
        }
        Ok(Some(name))
    }

    fn has_arguments_of(&self, request: &Message) -> bool {
        let is_given = |arguments: &&str| *arguments != "null";
        match (self.arguments.as_deref().filter(is_given), request.param("arguments").map(Node::raw).filter(is_given)) {
            (Some(allowed), Some(sent)) => same(allowed, sent),
            (allowed, sent) => allowed.is_none() && sent.is_none(),
        }
    }
}

impl Topic {
    /// Checks that the permit lets `caller` watch this topic at `upstream`.
    pub(crate) fn check(&self, caller: &str, upstream: &str) -> Result<(), Failure> {
        self.permit.check_parties(caller, upstream)?;
        let fits = match self.task_id {
            Some(_) => matches!(self.permit.kind, Kind::Tool { .. }),
            None => self.permit.kind == Kind::Resource && !self.permit.is_follow_up,
        };
        require(fits, "the permit is for another kind of topic")
    }
}

/// Arguments can be megabytes long, and the permit usually borrows the request's own.
fn same(a: &str, b: &str) -> bool {
    std::ptr::eq(a, b) || a == b
}

/// Fails if the caller has lost its access since its permit was made.
pub(crate) fn readmit(still_allowed: &(dyn Fn() -> bool + Sync)) -> Result<(), Failure> {
    require(still_allowed(), "the caller lost its access while the request waited")
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::not_permitted(otherwise)) }
}
