//! The `requestState` that a modern client carries from one round of a call to the next.

use std::time::Duration;

use approvals::Ticket;
use policy::{Caller, Counted};
use serde::{Deserialize, Serialize};

use super::Target;
use crate::{
    answer::{Reason, Refusal},
    client::{ParkedCalls, Purpose, Sealer},
};

#[derive(Serialize, Deserialize)]
pub(crate) enum RequestState {
    /// A modern upstream's own state.
    Upstream(String),
    /// The name of a call that waits in this process.
    Parked(String),
}

/// What a token holds.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Contents<State> {
    Approved { ticket: Box<Ticket>, state: Option<State> },
    Plain(State),
}

/// What a request brings from an earlier round.
#[derive(Default)]
pub(super) struct Resumed {
    pub state: Option<RequestState>,
    /// Set if a person approved the call.
    pub ticket: Option<Box<Ticket>>,
}

impl RequestState {
    /// The token for the client, which opens only for this caller and this tool, prompt or resource. An approved call
    /// gets one even with no `state`, for its ticket.
    pub fn seal(
        state: Option<&Self>,
        sealer: &Sealer,
        lifetime: Duration,
        caller: &Caller,
        target: &Target<'_>,
    ) -> Option<String> {
        let contents = match target.ask.approval.get() {
            Some(approval) => Contents::Approved { ticket: approval.spent.next_round(lifetime).into(), state },
            None => Contents::Plain(state?),
        };
        Some(sealer.seal_for(lifetime, Purpose::RequestState, &holder(caller, target), &contents))
    }

    /// What came with the request, and for a parked call the count that it has already paid.
    pub(super) fn open(
        sealer: &Sealer,
        parked: &ParkedCalls,
        caller: &Caller,
        target: &Target<'_>,
    ) -> Result<(Resumed, Option<Counted>), Refusal> {
        let Some(token) = target.ask.state else { return Ok((Resumed::default(), None)) };
        let open = |token: &str| sealer.open_unexpired(Purpose::RequestState, &holder(caller, target), token);
        let resumed = match token.as_str().and_then(|token| open(&token)).ok_or_else(invalid_state)? {
            Contents::Approved { ticket, state } => Resumed { state, ticket: Some(ticket) },
            Contents::Plain(state) => Resumed { state: Some(state), ticket: None },
        };
        let Some(Self::Parked(id)) = &resumed.state else { return Ok((resumed, None)) };
        sealer.check_is_local(id, "The call that this requestState names is waiting")?;
        let counted = parked.take_count(id)?;
        Ok((resumed, counted))
    }
}

pub(super) fn invalid_state() -> Refusal {
    Refusal::new(
        Reason::InvalidState,
        "requestState has expired, was altered or used, or belongs to another caller or call. Start the call again without it.",
    )
}

fn holder(caller: &Caller, target: &Target<'_>) -> String {
    [&*caller.id, target.ask.method.as_str(), target.source.name(), target.name()].join("\n")
}
