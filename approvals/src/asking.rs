//! A caller's side: opening or joining a request, and using its approval up.
//!
//! Each use is a conditional write that is on disk before the call is sent. Whoever loses it does not run, and a replica
//! that dies after it has lost the approval, so a call runs at most once.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use policy::Held;
use serde::{Deserialize, Serialize};
use store::{Error, Record, Stored};

use crate::{Approvals, Call, Decision, Details, Id, Request, Seal, State, Watching};

/// How far two replicas' clocks may differ before a round's mark could expire ahead of its ticket.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// Where a call's request stands.
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never kept")]
pub enum Standing {
    Pending {
        request: Request,
        /// Whether this call has just opened it.
        is_new: bool,
    },
    Approved(Id),
    Rejected(Id, Decision),
    /// Another repeat of the call has used the approval that this one waited for.
    Used(Id),
    /// The caller has as many undecided requests as it may.
    TooMany,
}

/// Proof that an approval has been used up, for one request to an upstream.
#[derive(Debug)]
pub struct Spent(Ticket);

/// Lets a call that ended in `input_required` go on for one round. The client holds it, so it must be sealed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    id: Id,
    digest: Arc<str>,
    seal: Seal,
    approver: String,
    round: u32,
    expires: Timestamp,
}

/// Says that a round has been used.
#[derive(Serialize, Deserialize)]
struct Round {
    expires: Timestamp,
}

impl Record for Round {
    const KIND: &'static str = "approval-round";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }
}

impl Spent {
    pub fn id(&self) -> &Id {
        &self.0.id
    }

    pub fn seal(&self) -> &Seal {
        &self.0.seal
    }

    pub fn approver(&self) -> &str {
        &self.0.approver
    }

    pub fn next_round(&self, lifetime: Duration) -> Ticket {
        let expires = Timestamp::now().checked_add(lifetime).unwrap_or(Timestamp::MAX);
        Ticket { round: self.0.round + 1, expires, ..self.0.clone() }
    }
}

impl Ticket {
    pub fn seal(&self) -> &Seal {
        &self.seal
    }
}

impl Approvals {
    /// Call it before [`Approvals::standing`]. It fails while the store is down.
    pub async fn watch(&self, call: &Call<'_>) -> Result<Watching, Error> {
        // A repeat must find what was decided on another replica a moment ago.
        self.store.catch_up().await?;
        Ok(self.board.watch(call.slot()))
    }

    /// Opens a request if the call has none. `joined` is the one that this very call has been waiting for.
    pub async fn standing(
        &self,
        call: &Call<'_>,
        held: &Held<'_>,
        joined: Option<&Id>,
        settings: &config::Approvals,
    ) -> Result<Standing, Error> {
        let known = |found: &Option<Stored<Request>>| standing_of(&found.as_ref()?.record, call, held, joined);
        if let Some(standing) = known(&self.store.peek(call.slot())?) {
            return Ok(standing);
        }
        let _turn = self.board.turn(&call.caller.id).await;
        // Another replica may get in between. The next try then finds its request.
        for _ in 0..3 {
            let found = self.store.peek::<Request>(call.slot())?;
            if let Some(standing) = known(&found) {
                return Ok(standing);
            }
            let replaces_pending = found.as_ref().is_some_and(|it| matches!(it.record.state, State::Pending));
            if !replaces_pending && self.board.pending_of(&call.caller.id) >= settings.max_pending {
                return Ok(Standing::TooMany);
            }
            if let Some(request) = self.open(call, held, found, settings.expires).await? {
                return Ok(Standing::Pending { request, is_new: true });
            }
            self.store.catch_up().await?;
        }
        Err(Error::Unavailable("this call's request keeps changing".into()))
    }

    async fn open(
        &self,
        call: &Call<'_>,
        held: &Held<'_>,
        earlier: Option<Stored<Request>>,
        lifetime: Duration,
    ) -> Result<Option<Request>, Error> {
        let created = Timestamp::now();
        let request = Request {
            id: Id::new(call),
            digest: call.digest.clone(),
            caller: call.caller.id.clone(),
            is_person: call.caller.person().is_some(),
            key: call.caller.key_label().map(Into::into),
            actor: call.caller.actor.clone(),
            method: call.method().into(),
            upstream: call.action.upstream.into(),
            tool: call.action.name.into(),
            grants: held.grants().iter().map(|(grant, _)| (*grant).clone()).collect(),
            created,
            expires: created + lifetime,
            state: State::Pending,
            last_run: earlier.as_ref().and_then(|Stored { record, .. }| match record.state {
                State::Used(_, time) => Some((record.id.clone(), time)),
                _ => record.last_run.clone(),
            }),
        };
        self.store.put(request.id.as_str(), &Details::of(call, request.expires)).await?;
        if self.store.put_if(call.slot(), &request, earlier.as_ref().map(|it| it.version)).await?.is_none() {
            self.forget_details(&request.id);
            return Ok(None);
        }
        earlier.inspect(|earlier| self.forget_details(&earlier.record.id));
        Ok(Some(request))
    }

    /// Uses up the approval of the request `id`. `None` if that is no longer there to be used.
    pub async fn spend(&self, call: &Call<'_>, id: &Id) -> Result<Option<Spent>, Error> {
        let _turn = self.board.turn(&call.caller.id).await;
        let found = self.store.peek::<Request>(call.slot())?;
        let found = found.filter(|found| found.record.id == *id && found.record.digest == call.digest);
        let Some(Stored { version, record: mut request, .. }) = found else { return Ok(None) };
        let State::Approved(decision, seal) = request.state else { return Ok(None) };
        let (approver, now) = (decision.by.clone(), Timestamp::now());
        request.state = State::Used(decision, now);
        if self.store.put_if(call.slot(), &request, Some(version)).await?.is_none() {
            return self.store.catch_up().await.map(|()| None);
        }
        self.forget_details(id);
        Ok(Some(Spent(Ticket { id: request.id, digest: request.digest, seal, approver, round: 0, expires: now })))
    }

    /// Uses up a later round of an approved call. `None` if the ticket is another call's, or has been used.
    pub async fn spend_round(&self, call: &Call<'_>, ticket: Ticket) -> Result<Option<Spent>, Error> {
        if ticket.digest != call.digest || ticket.expires <= Timestamp::now() {
            return Ok(None);
        }
        let mark = Round { expires: ticket.expires.checked_add(CLOCK_SKEW).unwrap_or(Timestamp::MAX) };
        let written = self.store.put_if(&format!("{}/{}", ticket.id, ticket.round), &mark, None).await?;
        Ok(written.map(|_| Spent(ticket)))
    }

    /// Nobody waits for it. If it fails, they still go when they expire.
    pub(crate) fn forget_details(&self, id: &Id) {
        self.store.remove_later::<Details>(id.as_str());
    }
}

/// `None` if the call needs a new request.
fn standing_of(request: &Request, call: &Call<'_>, held: &Held<'_>, joined: Option<&Id>) -> Option<Standing> {
    if request.digest != call.digest {
        return None;
    }
    let id = request.id.clone();
    match (&request.state, &request.last_run) {
        // This replica never saw the request as used, since a later repeat had already opened the next.
        (_, Some((last, _))) if joined == Some(last) => Some(Standing::Used(last.clone())),
        (State::Pending, _) => {
            // If none of its grants holds the call any more, its approvers could not release it.
            let is_current = held.grants().iter().any(|(grant, _)| request.grants.contains(grant));
            is_current.then(|| Standing::Pending { request: request.clone(), is_new: false })
        }
        (State::Approved(_, seal), _) => seal.releases(held).then_some(Standing::Approved(id)),
        (State::Rejected(decision), _) => Some(Standing::Rejected(id, decision.clone())),
        (State::Used(..), _) => joined.map(|_| Standing::Used(id)),
    }
}
