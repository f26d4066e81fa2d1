//! Holds a call, between its count and its record, until a person approves it.

use std::{borrow::Cow, time::Duration};

use approvals::{Call, Definition, Id, Spent, Standing, Ticket};
use http::HeaderMap;
use mcp::{Method, Node};
use policy::{Counted, Held};
use smallvec::SmallVec;
use tokio::time::{Instant, sleep_until};
use upstream::Permit;

use super::{
    Admission, Admitted, Granted, Rejection, Request, RequestState, Resolved, Target, Waiter, decide::CANNOT_WAIT,
    rejection, state::invalid_state,
};
use crate::{
    answer::{Refusal, answer_about_link, in_quotes},
    client::Share,
    inbox::Event,
    record::Subject,
    web::KEEP_ALIVE,
};

/// A call that needs an approval, or goes on under one.
pub(crate) struct Hold<'a> {
    pub(super) granted: Granted<'a>,
    pub(super) ticket: Option<Box<Ticket>>,
    pub(super) target: Target<'a>,
    pub(super) state: Option<RequestState>,
    pub(super) headers: HeaderMap,
    pub(super) counted: Counted,
}

/// The approval that a call runs under.
pub(crate) struct Approval {
    pub spent: Spent,
    pub waited: Duration,
    /// For the row.
    detail: String,
}

/// An approval that is used up, and the call's place under `[limits]`.
type Cleared = (Spent, SmallVec<[Share; 1]>);

impl<'a> Hold<'a> {
    pub(super) fn cannot_wait(&self) -> Box<Rejection<'a>> {
        self.refuse(self.needs_approval(CANNOT_WAIT))
    }

    fn needs_approval(&self, why: &str) -> Refusal {
        self.target.denied(policy::Denial { detail: Some(why.into()), ..policy::Reason::ApprovalRequired.into() })
    }

    fn refuse(&self, refusal: Refusal) -> Box<Rejection<'a>> {
        rejection(refusal.under(self.granted.grant()), self.target.subject())
    }
}

impl Admission {
    pub async fn hold<'a>(
        &self,
        request: &'a Request<'a>,
        hold: Box<Hold<'a>>,
        waiter: &mut Waiter<'_, '_, '_>,
    ) -> Result<Admitted<'a>, Box<Rejection<'a>>> {
        let started = Instant::now();
        let (spent, shares) = match self.clear(request, &hold, waiter).await {
            Ok(cleared) => cleared,
            Err(refusal) => return Err(hold.refuse(refusal)),
        };
        let Hold { granted, target, state, headers, counted, .. } = *hold;
        let waited = started.elapsed();
        let detail = format!("Approved by {}. It was held for {:.1} s.", spent.approver(), waited.as_secs_f64());
        let Approval { spent, detail, .. } =
            &**target.ask.approval.get_or_init(|| Box::new(Approval { spent, waited, detail }));
        let grant = Some(&spent.seal().grant);
        let subject = Subject { grant, detail, approval: spent.id().as_str(), ..target.subject() };
        // The store may have been slow. Then the approval is lost, which is better than a call that nobody waits for.
        let opened = async {
            waiter.check_is_there().await?;
            request.row.open(subject).await
        };
        let row = opened.await.map_err(|refusal| rejection(refusal, subject))?;
        let permit = match granted {
            Granted::Outright(allowed) => Permit::new(allowed, &counted, &row.recorded),
            Granted::IfApproved(held) => Permit::approved(&held, spent, &counted, &row.recorded),
        };
        Ok(Admitted { permit, target, state, headers, row, counted, shares })
    }

    async fn clear(
        &self,
        request: &Request<'_>,
        hold: &Hold<'_>,
        waiter: &mut Waiter<'_, '_, '_>,
    ) -> Result<Cleared, Refusal> {
        let Hold { granted, ticket, target, state, .. } = hold;
        let caller = request.client.caller;
        let call = self.inbox.approvals.identify(caller, target.resolved.action, definition(&target.resolved));
        let call = call.map_err(|unfit| Refusal::unfit_for_approval(&target.ask.name, &unfit))?;
        match (granted, ticket) {
            (Granted::IfApproved(held), _) if held.is_follow_up() => Err(hold.needs_approval(CANNOT_WAIT)),
            (Granted::IfApproved(held), Some(ticket)) if !ticket.seal().releases(held) => Err(invalid_state()),
            (_, Some(ticket)) => {
                let shares = self.make_room(request, target)?;
                let spent = self.inbox.approvals.spend_round(&call, Ticket::clone(ticket)).await.map_err(store_down)?;
                Ok((spent.ok_or_else(invalid_state)?, shares))
            }
            (Granted::IfApproved(held), None) if state.is_none() => {
                if let Some(member) = unseen_member(request) {
                    let why = format!("an approver would not see {} in `params`, so leave it out", in_quotes(&member));
                    return Err(hold.needs_approval(&why));
                }
                let is_for_owner = |(_, by): &(_, &config::Approvers)| !by.administrators && by.members.is_empty();
                if caller.actor.is_none() && held.grants().iter().all(is_for_owner) {
                    return Err(hold.needs_approval("only its owner can give one, and this key has no `actor`"));
                }
                self.wait_for_person(request, target, held, &call, waiter).await
            }
            // The state of a call that nobody approved could change what runs, and the approver would not see it.
            (_, None) => Err(invalid_state()),
        }
    }

    async fn wait_for_person(
        &self,
        request: &Request<'_>,
        target: &Target<'_>,
        held: &Held<'_>,
        call: &Call<'_>,
        waiter: &mut Waiter<'_, '_, '_>,
    ) -> Result<Cleared, Refusal> {
        let (name, approvals) = (&*target.ask.name, &self.inbox.approvals);
        let settings = &request.snapshot.config.approvals;
        let deadline = Instant::now() + waiter.patience().map_or(settings.wait, |own| own.min(settings.wait));
        let mut keep_alive = Instant::now() + KEEP_ALIVE;
        let mut draining = self.lifecycle.draining.subscribe();
        let mut place = Some(self.take_held_place(request, target)?);
        let mut watching = approvals.watch(call).await.map_err(store_down)?;
        let mut joined: Option<Id> = None;
        loop {
            self.ask_again(request, target, |now| now.grants() == held.grants())?;
            match approvals.standing(call, held, joined.as_ref(), settings).await.map_err(store_down)? {
                Standing::Pending { request: pending, is_new } => {
                    if is_new {
                        self.announce(request, target, &pending);
                    }
                    let link = self.inbox.link(&pending);
                    let now = Instant::now();
                    if now >= deadline || *draining.borrow() {
                        return Err(Refusal::approval_pending(name, &pending, &link));
                    }
                    if joined.replace(pending.id).is_none() {
                        waiter.report(request.message, &link).await?;
                    } else if now >= keep_alive {
                        keep_alive = now + KEEP_ALIVE;
                        waiter.keep_alive(request.message, &link).await?;
                    }
                    tokio::select! {
                        biased;
                        () = waiter.left() => return Err(Refusal::cancelled()),
                        () = watching.changed() => {}
                        () = sleep_until(deadline.min(keep_alive)) => {}
                        _ = draining.changed() => {}
                    }
                }
                // The upstream that this call was routed to has stopped by now, and the approval would be lost on it.
                Standing::Approved(_) if target.source.lister.is_replaced() => {
                    return Err(target.denied(held.deny("its upstream's settings have just changed: repeat the call")));
                }
                Standing::Approved(id) => {
                    waiter.check_is_there().await?;
                    drop(place.take());
                    let shares = self.make_room(request, target)?;
                    if let Some(spent) = approvals.spend(call, &id).await.map_err(store_down)? {
                        self.inbox.count(Event::Used);
                        return Ok((spent, shares));
                    }
                    joined = Some(id);
                }
                Standing::Rejected(id, decision) => return Err(Refusal::approval_rejected(name, &id, &decision)),
                Standing::Used(id) => return Err(Refusal::approval_used(name, &id)),
                Standing::TooMany => return Err(Refusal::approval_limit(settings.max_pending)),
            }
        }
    }

    /// A held call has no place among the calls in flight, so that waiting starves nobody.
    fn take_held_place(&self, request: &Request<'_>, target: &Target<'_>) -> Result<[Option<Share>; 2], Refusal> {
        let (caller, config) = (&request.client.caller.id, &request.snapshot.config);
        self.check_could_run(request, target)?;
        let place = self.quotas.held.take(caller, 1, config.approvals.max_held);
        let place = place.ok_or_else(|| Refusal::overloaded("calls that wait for approval"))?;
        let memory = target.ask.memory.filter(|bytes| *bytes > 0).map(|bytes| {
            let share = self.quotas.buffered.take(caller, bytes, config.limits.max_buffered);
            share.ok_or_else(|| Refusal::overloaded("bytes in memory"))
        });
        Ok([Some(place), memory.transpose()?])
    }

    /// What could still refuse the call is asked before its approval is used up.
    fn make_room(&self, request: &Request<'_>, target: &Target<'_>) -> Result<SmallVec<[Share; 1]>, Refusal> {
        self.check_could_run(request, target)?;
        self.reserve(request, target.ask)
    }

    fn check_could_run(&self, request: &Request<'_>, target: &Target<'_>) -> Result<(), Refusal> {
        if self.inbox.changes.is_refusing() {
            return Err(Refusal::audit_unavailable());
        }
        let failure = target.source.lister.failure_for(&request.client.caller.id);
        failure.filter(|failure| failure.is_unconnected).map_or(Ok(()), |failure| Err(target.failed(&failure)))
    }

    fn announce(&self, request: &Request<'_>, target: &Target<'_>, pending: &approvals::Request) {
        let digest =
            target.ask.arguments.map(Node::raw).map(|raw| request.row.recorder.audit.args_digest(raw.as_bytes()));
        self.inbox.announce(
            pending.clone(),
            request.row.arrival.address.to_string(),
            digest.unwrap_or_default().into(),
        );
    }
}

/// A member of `params` that could change what runs and is no part of an approval, such as answers given in advance.
fn unseen_member<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
    let subject = if request.message.method() == Some(Method::ReadResource) { "uri" } else { "name" };
    let members = request.message.params()?.children().filter(|member| !member.is_null());
    // With an answer to the gateway's own question, `inputResponses` is not passed on.
    let is_dropped = |name: &str| name == "inputResponses" && answer_about_link(request.message).is_some();
    let is_harmless = |name: &str| [subject, "arguments", "task", "_meta"].contains(&name) || is_dropped(name);
    members.map(|member| member.name()).find(|name| !is_harmless(name))
}

fn definition<'a>(resolved: &Resolved<'a>) -> Option<Definition<'a>> {
    resolved.item().map(|item| Definition(item.definition.get()))
}

pub(super) fn has_same_definition(now: &Resolved<'_>, before: &Resolved<'_>) -> bool {
    definition(now).zip(definition(before)).is_none_or(|(now, before)| now.is_same_as(before))
}

fn store_down(cause: store::Error) -> Refusal {
    Refusal::approvals_unavailable(&cause)
}
