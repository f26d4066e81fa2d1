//! The one way in. [`Admission::enter`] takes what is asked and returns the [`Permit`] without which no upstream can
//! be called or watched.
//!
//! `authenticate` says who asks, `ask` what they ask for, `route` where that is, and `decide` whether they may. The
//! last two are pure, and also answer `toolweir key explain`, `toolweir audit what-if` and the console's matrix. `hold` keeps a call until
//! a person approves it, while a `waiter` stays with its client.

mod ask;
mod authenticate;
mod decide;
mod hold;
mod leaks;
mod route;
mod state;
pub(crate) mod step_up;
#[cfg(test)]
mod tests;
mod waiter;

use std::{sync::Arc, time::Instant};

use http::HeaderMap;
use jiff::Timestamp;
use mcp::mirror::ParamHeaders;
use policy::{Allowed, Counted, Denial, FaultId, FaultKind};
use smallvec::SmallVec;
use upstream::{Failure, FailureKind, Permit, offload};

pub(crate) use self::{
    ask::{Ask, Request},
    authenticate::authenticate,
    decide::{Decided, Defect, Granted, Listing, Resolved, Usage, authorize_past, decide, may_hear},
    route::{Target, route, split_name, upstream_of},
    state::RequestState,
    waiter::Waiter,
};
use self::{hold::Hold, state::Resumed};
use crate::{
    answer::Refusal,
    chaos::Chaos,
    client::{ParkedCalls, Quotas, Sealer, Share},
    cluster::{self, Cluster},
    inbox::Inbox,
    record::{OpenRow, Subject},
    snapshot::{Lifecycle, Snapshots},
};

pub(crate) struct Admission {
    pub snapshots: Arc<Snapshots>,
    pub cluster: Option<Arc<Cluster>>,
    pub quotas: Arc<Quotas>,
    pub sealer: Arc<Sealer>,
    pub parked: Arc<ParkedCalls>,
    pub chaos: Arc<Chaos>,
    pub inbox: Arc<Inbox>,
    pub lifecycle: Arc<Lifecycle>,
}

#[expect(clippy::large_enum_variant, reason = "nearly every call is admitted, and must not pay for a box")]
pub(crate) enum Entry<'a> {
    Admitted(Admitted<'a>),
    /// It is counted but not recorded, and goes on through [`Admission::hold`].
    Held(Box<Hold<'a>>),
}

/// A request that may go to its upstream.
pub(crate) struct Admitted<'a> {
    pub permit: Permit<'a>,
    pub target: Target<'a>,
    /// Where an earlier round of the same call left off.
    pub state: Option<RequestState>,
    /// The `Mcp-Param-*` headers that the upstream needs.
    pub headers: HeaderMap,
    pub row: OpenRow<'a>,
    pub counted: Counted,
    /// What the request holds of `[limits]`.
    pub shares: SmallVec<[Share; 1]>,
}

impl Admitted<'_> {
    /// The permit for a further target of the same request, which [`screen`] has allowed.
    pub fn also<'t>(&self, allowed: Allowed<'t>) -> Permit<'t> {
        Permit::new(allowed, &self.counted, &self.row.recorded)
    }
}

/// A request that may not, with what its row is to say.
pub(crate) struct Rejection<'a> {
    pub refusal: Refusal,
    pub subject: Subject<'a>,
    /// Set if it called a tool that a fault hides.
    pub fault: Option<(FaultKind, FaultId)>,
}

impl Rejection<'_> {
    /// For what led to no upstream.
    pub fn of(refusal: &Refusal) -> Box<Self> {
        rejection(refusal.clone(), Subject::default())
    }
}

fn rejection(refusal: Refusal, subject: Subject<'_>) -> Box<Rejection<'_>> {
    Box::new(Rejection { refusal, subject, fault: None })
}

impl Admission {
    /// As [`Admission::enter`], for a request that cannot wait for a person.
    pub async fn admit<'a>(
        &self,
        request: &'a Request<'a>,
        ask: &'a Ask<'a>,
        headers: &HeaderMap,
        detail: &'a str,
    ) -> Result<Admitted<'a>, Box<Rejection<'a>>> {
        match self.enter(request, ask, headers, detail).await? {
            Entry::Admitted(admitted) => Ok(admitted),
            Entry::Held(hold) => Err(hold.cannot_wait()),
        }
    }

    /// The `Mcp-Param-*` among `headers` must agree with the arguments. `detail` is noted in the row.
    pub async fn enter<'a>(
        &self,
        request: &'a Request<'a>,
        ask: &'a Ask<'a>,
        headers: &HeaderMap,
        detail: &'a str,
    ) -> Result<Entry<'a>, Box<Rejection<'a>>> {
        let caller = request.client.caller;
        let step_up =
            |refusal, resolved| step_up::for_call(refusal, request.snapshot, request.client, ask, resolved, headers);
        let target =
            route(request.snapshot, request.client, ask).map_err(|refusal| Rejection::of(&step_up(refusal, None)))?;
        let deny = |refusal| rejection(refusal, target.subject());

        // A parked call was counted when it began, so the limit does not stand in the way of its end.
        let (state, counted) = match RequestState::open(&self.sealer, &self.parked, caller, &target) {
            Ok((state, counted)) => (Ok(state), counted),
            Err(refusal) => (Err(refusal), None),
        };
        let counted = counted.or_else(|| caller.unlimited());
        let past_limit = if counted.is_none() { caller.past_limit(Instant::now()) } else { None };

        let attempt = || decide(caller, &target.resolved, past_limit.clone());
        let decided = match (!offload::is_away()).then(|| policy::if_quick(attempt)).flatten() {
            Some(decided) => decided,
            None => {
                offload::leave().await;
                attempt()
            }
        };
        let Decided { allowed, defect } = match decided {
            Ok(decided) => decided,
            Err(denial) => {
                if target.resolved.was_costly(&denial) {
                    let _ = Box::pin(cluster::count(self.cluster.as_deref(), caller)).await;
                }
                return Err(deny(step_up(target.denied(denial), Some(&target.resolved))));
            }
        };

        let counted = match counted {
            Some(counted) => counted,
            None => cluster::count(self.cluster.as_deref(), caller)
                .await
                .map_err(|denial| deny(target.denied(Denial { grant: Some(allowed.grant().clone()), ..denial })))?,
        };
        // After the count, so that searching large arguments is limited too.
        leaks::check(&target, request.message.params().filter(|_| ask.memory.is_some())).map_err(deny)?;
        let Resumed { state, ticket } = state.map_err(deny)?;
        let headers = param_headers(request, &target, headers).map_err(deny)?;

        // From here on the row says `allow`: what else goes wrong is no matter of access.
        let subject = Subject { grant: Some(allowed.grant()), detail, ..target.subject() };
        if let Some(defect) = defect {
            let is_hidden = matches!(target.resolved.listing, Listing::Hidden(_));
            let fault = if is_hidden { self.chaos.pick_hidden(target.selection(caller)) } else { None };
            return Err(Box::new(Rejection { refusal: target.refusal_for(defect, caller), subject, fault }));
        }
        // A later round of an approved call uses its ticket up, even if the grants now ask for none.
        let allowed = match (allowed, ticket) {
            (Granted::Outright(allowed), None) => allowed,
            (granted, ticket) => {
                return Ok(Entry::Held(Box::new(Hold { granted, ticket, target, state, headers, counted })));
            }
        };
        let recorded = async { Ok((self.reserve(request, ask)?, request.row.open(subject).await?)) };
        match recorded.await {
            Ok((shares, row)) => {
                let permit = Permit::new(allowed, &counted, &row.recorded);
                Ok(Entry::Admitted(Admitted { permit, target, state, headers, row, counted, shares }))
            }
            Err(refusal) => {
                if let Some(RequestState::Parked(id)) = &state {
                    self.parked.return_count(id, counted);
                }
                Err(rejection(refusal, subject))
            }
        }
    }

    /// Asks again, under the configuration of this moment, for a request that may have waited since it was admitted.
    pub fn readmit(&self, request: &Request<'_>, admitted: &Target<'_>) -> Result<(), Refusal> {
        let approval = || admitted.ask.approval.get();
        self.ask_again(request, admitted, |held| approval().is_some_and(|it| it.spent.seal().releases(held)))
    }

    /// If the grants have changed and now hold the call for a person, it passes only if `is_covered` says so.
    fn ask_again(
        &self,
        request: &Request<'_>,
        admitted: &Target<'_>,
        is_covered: impl FnOnce(&policy::Held<'_>) -> bool,
    ) -> Result<(), Refusal> {
        let snapshot = self.snapshots.load();
        let mut caller = request.client.caller;
        let is_same_snapshot = std::ptr::eq(&**snapshot, request.snapshot);
        if !is_same_snapshot || caller.expires.is_some() {
            caller = snapshot.policy.refresh(caller, Timestamp::now()).map_err(Refusal::unauthenticated)?;
        }
        if is_same_snapshot && !admitted.has_new_own_list(request.client) {
            return Ok(());
        }
        let source = snapshot.sources.get(admitted.source.name());
        let source = source.ok_or_else(|| admitted.denied(policy::Reason::NotGranted.into()))?;
        let item = admitted.current_item(source, request.client);
        let resolved = item.as_ref().map_or(admitted.resolved, |item| admitted.resolved.with_item(item));
        let granted = decide::authorize(caller, &resolved, None).map_err(|denial| admitted.denied(denial))?;
        if let Granted::IfApproved(held) = granted
            && !(hold::has_same_definition(&resolved, &admitted.resolved) && is_covered(&held))
        {
            return Err(admitted.denied(held.deny("its grants or its definition have just changed: repeat the call")));
        }
        if resolved.has_wrong_wrapper() { Err(admitted.refusal_for(Defect::WrongCallTool, caller)) } else { Ok(()) }
    }

    /// What the caller is told of a failed exchange. If [`Admission::readmit`] stopped it, that gives the reason.
    pub fn explain_failure(&self, request: &Request<'_>, target: &Target<'_>, failure: &Failure) -> Refusal {
        let withdrawn = (failure.kind == FailureKind::NotPermitted).then(|| self.readmit(request, target).err());
        withdrawn.flatten().unwrap_or_else(|| target.failed(failure))
    }

    /// Takes a place among the calls in flight, and the memory that the request holds for as long as it lasts.
    fn reserve(&self, request: &Request<'_>, ask: &Ask<'_>) -> Result<SmallVec<[Share; 1]>, Refusal> {
        let Some(memory) = ask.memory else { return Ok(SmallVec::new()) };
        let caller = &request.client.caller.id;
        let limits = &request.snapshot.config.limits;
        let place = self.quotas.calls.take(caller, 1, limits.calls);
        let mut shares = SmallVec::from_buf([place.ok_or_else(|| Refusal::overloaded("calls in flight"))?]);
        if memory > 0 {
            let memory = self.quotas.buffered.take(caller, memory, limits.max_buffered);
            shares.push(memory.ok_or_else(|| Refusal::overloaded("bytes in memory"))?);
        }
        Ok(shares)
    }
}

/// For a request with several targets: whether the grants allow this one. It counts and records nothing, so the first
/// that passes goes through [`Admission::admit`], and the others through [`Admitted::also`].
pub(crate) fn screen<'a>(
    request: &'a Request<'a>,
    ask: &'a Ask<'a>,
) -> Result<(Target<'a>, Allowed<'a>), Box<Rejection<'a>>> {
    let target = route(request.snapshot, request.client, ask).map_err(|refusal| Rejection::of(&refusal))?;
    let caller = request.client.caller;
    let past_limit = caller.past_limit(Instant::now()).filter(|_| target.resolved.usage == Usage::Call);
    match decide::authorize(caller, &target.resolved, past_limit).and_then(Granted::outright) {
        Ok(allowed) => {
            leaks::check(&target, None).map(|()| (target, allowed)).map_err(|it| rejection(it, target.subject()))
        }
        Err(denial) => Err(rejection(target.denied(denial), target.subject())),
    }
}

/// Checks the client's `Mcp-Param-*` against the arguments, and makes those that the upstream needs.
fn param_headers(request: &Request<'_>, target: &Target<'_>, sent: &HeaderMap) -> Result<HeaderMap, Refusal> {
    let none = ParamHeaders::default();
    let mirrors = target.resolved.item().map_or(&none, |item| &item.mirrors);
    // A client mirrors by the schema of the tool that it calls, and a call tool's asks for no header.
    let required = request.client.is_modern() && request.wrapper.is_none();
    Ok(mirrors.headers(sent, target.ask.arguments.map(mcp::Node::raw), required)?)
}
