//! The one way in. [`Admission::admit`] takes what is asked and returns the [`Permit`] without which no upstream can
//! be called or watched.
//!
//! `authenticate` says who asks, `ask` what they ask for, `route` where that is, and `decide` whether they may. The
//! last two are pure, and also answer `toolweir key explain` and the console's matrix.

mod ask;
mod authenticate;
mod decide;
mod leaks;
mod route;
mod state;
pub(crate) mod step_up;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Instant};

use http::HeaderMap;
use jiff::Timestamp;
use mcp::mirror::ParamHeaders;
use policy::{Allowed, Counted, Denial, FaultKind};
use smallvec::SmallVec;
use upstream::{Failure, FailureKind, Permit};

pub(crate) use self::{
    ask::{Ask, Request},
    authenticate::authenticate,
    decide::{Decided, Defect, Listing, Resolved, Usage, decide, may_hear},
    route::{Target, route, upstream_of},
    state::RequestState,
};
use crate::{
    answer::Refusal,
    chaos::Chaos,
    client::{ParkedCalls, Quotas, Sealer, Share},
    cluster::{self, Cluster},
    record::{OpenRow, Subject},
    snapshot::Snapshots,
};

pub(crate) struct Admission {
    pub snapshots: Arc<Snapshots>,
    pub cluster: Option<Arc<Cluster>>,
    pub quotas: Arc<Quotas>,
    pub sealer: Arc<Sealer>,
    pub parked: Arc<ParkedCalls>,
    pub chaos: Arc<Chaos>,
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
    pub fault: Option<FaultKind>,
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
    /// The `Mcp-Param-*` among `headers` must agree with the arguments. `detail` is noted in the row.
    pub async fn admit<'a>(
        &self,
        request: &'a Request<'a>,
        ask: &'a Ask<'a>,
        headers: &HeaderMap,
        detail: &'a str,
    ) -> Result<Admitted<'a>, Box<Rejection<'a>>> {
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

        let Decided { allowed, defect } = match decide(caller, &target.resolved, past_limit) {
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
        let state = state.map_err(deny)?;
        let headers = param_headers(request, &target, headers).map_err(deny)?;

        // From here on the row says `allow`: what else goes wrong is no matter of access.
        let subject = Subject { grant: Some(allowed.grant()), detail, ..target.subject() };
        if let Some(defect) = defect {
            let is_hidden = matches!(target.resolved.listing, Listing::Hidden(_));
            let fault = if is_hidden { self.chaos.pick_hidden(target.selection(caller)) } else { None };
            return Err(Box::new(Rejection { refusal: target.refusal_for(defect, caller), subject, fault }));
        }
        let recorded = async { Ok((self.reserve(request, ask)?, request.row.open(subject).await?)) };
        match recorded.await {
            Ok((shares, row)) => {
                let permit = Permit::new(allowed, &counted, &row.recorded);
                Ok(Admitted { permit, target, state, headers, row, counted, shares })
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
        decide::authorize(caller, &resolved, None).map_err(|denial| admitted.denied(denial))?;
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
    match decide::authorize(caller, &target.resolved, past_limit) {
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
