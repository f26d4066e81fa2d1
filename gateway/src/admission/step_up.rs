//! Turns a refusal into a scope challenge, where a token with another scope would be served.

use config::Access;
use http::HeaderMap;
use mcp::ListKind;
use policy::{Action, Kind, Reason, Wish};

use super::{
    ask::{Ask, Object},
    decide::{COSTLY_ARGUMENTS, Resolved, Usage},
    route::split_name,
};
use crate::{answer::Refusal, client::Client, oauth, snapshot::Snapshot};

/// For a call. `resolved` is `None` if it led to no upstream.
pub(super) fn for_call(
    refusal: Refusal,
    snapshot: &Snapshot,
    client: &Client<'_>,
    ask: &Ask<'_>,
    resolved: Option<&Resolved<'_>>,
    headers: &HeaderMap,
) -> Refusal {
    let Some(resolved) = resolved.copied().or_else(|| unrouted(client, ask)) else { return refusal };
    let action = match (refusal.denial.as_ref().map(|denial| denial.reason), resolved.action) {
        (Some(Reason::ReadOnly | Reason::ConditionFailed), action) => action,
        // The caller must not learn whether the tool exists, so only its name counts, as for one that does not.
        (Some(Reason::NotGranted), action @ Action { kind: Kind::Tool { .. }, .. }) => {
            Action { kind: Kind::Tool { access: Access::Read }, schema: None, ..action }
        }
        (Some(Reason::NotGranted), action) => Action { schema: None, ..action },
        _ => return refusal,
    };
    // A refusal is not counted against the rate limit, so it must stay cheap.
    let is_judged =
        resolved.usage == Usage::Call && action.arguments.is_none_or(|it| it.raw().len() <= COSTLY_ARGUMENTS);
    challenge(refusal, snapshot, client, if is_judged { Wish::Call(action) } else { Wish::Use(action) }, headers)
}

/// What was asked of an upstream that does not exist, which must look like one that is not granted.
fn unrouted<'a>(client: &Client<'a>, ask: &'a Ask<'a>) -> Option<Resolved<'a>> {
    let (kind, (upstream, name)) = match &ask.object {
        Object::Listed(list) => (
            if *list == ListKind::Tools { Kind::Tool { access: Access::Read } } else { Kind::Prompt },
            client.endpoint.map(|upstream| (upstream, &*ask.name)).or_else(|| split_name(&ask.name))?,
        ),
        Object::Resource(own) => (Kind::Resource, own.as_ref().map(|own| (&*own.0, &*own.1))?),
        Object::Task(_) => return None,
    };
    let action = Action { upstream, kind, name, arguments: None, schema: None };
    let usage = if ask.method == mcp::Method::Complete { Usage::FollowUp } else { Usage::Call };
    Some(Resolved::unlisted(action, usage).with_arguments(ask.arguments))
}

pub(crate) fn challenge(
    refusal: Refusal,
    snapshot: &Snapshot,
    client: &Client<'_>,
    wish: Wish<'_>,
    headers: &HeaderMap,
) -> Refusal {
    let Some(scopes) = snapshot.policy.scopes_granting(client.caller, wish) else { return refusal };
    let parameters = oauth::parameters(&snapshot.config, oauth::host_of(headers), client.resource(), &scopes);
    refusal.for_want_of(&scopes).challenging(parameters)
}
