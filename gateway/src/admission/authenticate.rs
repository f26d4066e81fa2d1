//! Who sent a request: a key, the subject of a token, or with neither the anonymous caller.

use std::sync::Arc;

use jiff::Timestamp;
use people::People;
use pingora_http::RequestHeader;
use policy::Caller;

use crate::{
    answer::{Reason, Refusal},
    oauth::{self, Issuer},
    snapshot::{Snapshot, Snapshots},
    web::Arrival,
};

pub(crate) async fn authenticate(
    snapshots: &Snapshots,
    arrival: &Arrival<'_>,
    head: &RequestHeader,
) -> Result<Arc<Caller>, Refusal> {
    if let Some(header) = &arrival.foreign {
        let (name, setting) = if header == http::header::HOST { ("Host", "hosts") } else { ("Origin", "origins") };
        let message =
            format!("This {name} is not allowed. The gateway's operator can add it to server.allowed_{setting}.");
        return Err(Refusal::new(Reason::ForeignOrigin, message));
    }
    let policy = || snapshots.load().policy.clone();
    let endpoint = arrival.resource();
    let outcome = match recognize(&snapshots.load(), arrival) {
        Ok(Credential::Known(caller)) => return Ok(caller),
        Ok(Credential::NewToken(issuer, token)) => Box::pin(issuer.verify(token, endpoint, policy)).await,
        Ok(Credential::NewlyIssued(people, token)) => match Box::pin(people.verify(token, endpoint, policy)).await {
            Ok(verdict) => verdict.map_err(Refusal::unauthenticated),
            Err(error) => Err(Refusal::unverifiable(error)),
        },
        Err(refusal) => Err(refusal),
    };
    outcome.map_err(|refusal| oauth::challenge(refusal, &snapshots.config(), arrival, head))
}

enum Credential<'a> {
    Known(Arc<Caller>),
    NewToken(Arc<Issuer>, &'a [u8]),
    /// A token or a personal key of the gateway's own making.
    NewlyIssued(Arc<People>, &'a [u8]),
}

fn recognize<'a>(snapshot: &Snapshot, arrival: &'a Arrival<'_>) -> Result<Credential<'a>, Refusal> {
    let credential = arrival.credential();
    let now = Timestamp::now();
    if let Some((people, token)) = snapshot.people.as_ref().zip(credential).filter(|(_, it)| People::has_issued(it)) {
        let cached = people.cached(&snapshot.policy, token, arrival.resource(), now);
        return Ok(cached.map_or_else(|| Credential::NewlyIssued(people.clone(), token), Credential::Known));
    }
    // A JWT starts with `{"` in Base64.
    let token = snapshot.issuer.as_ref().zip(credential.filter(|credential| credential.starts_with(b"ey")));
    let cached = token.and_then(|(issuer, token)| issuer.cached(&snapshot.policy, token, arrival.resource(), now));
    match (cached.unwrap_or_else(|| snapshot.policy.authenticate(credential, now).cloned()), token) {
        (Ok(caller), _) => Ok(Credential::Known(caller)),
        (Err(denial), Some((issuer, token))) if denial.reason == policy::Reason::UnknownKey => {
            Ok(Credential::NewToken(issuer.clone(), token))
        }
        (Err(denial), None) if denial.reason == policy::Reason::UnknownKey && snapshot.config.lacks_stored_keys() => {
            Err(Refusal::store_unavailable())
        }
        (Err(denial), _) => Err(Refusal::unauthenticated(denial)),
    }
}
