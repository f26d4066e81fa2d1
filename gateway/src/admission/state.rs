//! The `requestState` that a modern client carries from one round of a call to the next.

use std::time::Duration;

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

impl RequestState {
    /// The token for the client, which opens only for this caller and this tool, prompt or resource.
    pub fn seal(&self, sealer: &Sealer, lifetime: Duration, caller: &Caller, target: &Target<'_>) -> String {
        sealer.seal_for(lifetime, Purpose::RequestState, &holder(caller, target), self)
    }

    /// The state that came with the request, and for a parked call the count that it has already paid.
    pub(super) fn open(
        sealer: &Sealer,
        parked: &ParkedCalls,
        caller: &Caller,
        target: &Target<'_>,
    ) -> Result<(Option<Self>, Option<Counted>), Refusal> {
        let Some(token) = target.ask.state else { return Ok((None, None)) };
        let open = |token: &str| sealer.open_unexpired(Purpose::RequestState, &holder(caller, target), token);
        match token.as_str().and_then(|token| open(&token)) {
            Some(Self::Parked(id)) => {
                sealer.check_is_local(&id, "The call that this requestState names is waiting")?;
                let counted = parked.take_count(&id)?;
                Ok((Some(Self::Parked(id)), counted))
            }
            Some(state) => Ok((Some(state), None)),
            None => Err(Refusal::new(
                Reason::InvalidState,
                "requestState has expired, was altered, or belongs to another caller or call. Start the call again without it.",
            )),
        }
    }
}

fn holder(caller: &Caller, target: &Target<'_>) -> String {
    [&*caller.id, target.ask.method.as_str(), target.source.name(), target.name()].join("\n")
}
