//! The gateway as an OAuth resource server: it checks access tokens, and tells clients where to get one.

mod issuer;
mod jwt;
mod metadata;
mod signatures;

use std::sync::Arc;

use jiff::Timestamp;
use pingora_http::RequestHeader;
use policy::Caller;

pub(crate) use self::{issuer::Issuer, metadata::metadata};
use crate::{Gateway, refusal::Refusal, snapshot::Snapshot, web::Arrival};

/// Who sent a request: a key, the subject of a token, or with neither the anonymous caller.
pub(crate) async fn authenticate(
    gateway: &Gateway,
    arrival: &Arrival<'_>,
    head: &RequestHeader,
) -> Result<Arc<Caller>, Refusal> {
    let outcome = match recognize(&gateway.snapshot.load(), arrival) {
        Ok(Known::Caller(caller)) => return Ok(caller),
        Ok(Known::NewToken(issuer, token)) => {
            Box::pin(issuer.verify(gateway, token, arrival.endpoint.as_deref())).await
        }
        Err(refusal) => Err(refusal),
    };
    outcome.map_err(|refusal| metadata::challenge(refusal, &gateway.config(), arrival, head))
}

enum Known<'a> {
    Caller(Arc<Caller>),
    NewToken(Arc<Issuer>, &'a [u8]),
}

fn recognize<'a>(snapshot: &Snapshot, arrival: &'a Arrival<'_>) -> Result<Known<'a>, Refusal> {
    let (credential, now) = (arrival.credential(), Timestamp::now());
    // A JWT starts with `{"` in Base64.
    let token = snapshot.issuer.as_ref().zip(credential.filter(|credential| credential.starts_with(b"ey")));
    let cached =
        token.and_then(|(issuer, token)| issuer.cached(&snapshot.policy, token, arrival.endpoint.as_deref(), now));
    match (cached.unwrap_or_else(|| snapshot.policy.authenticate(credential, now).cloned()), token) {
        (Ok(caller), _) => Ok(Known::Caller(caller)),
        (Err(denial), Some((issuer, token))) if denial.reason == policy::Reason::UnknownKey => {
            Ok(Known::NewToken(issuer.clone(), token))
        }
        (Err(denial), _) => Err(Refusal::denied(denial, "")),
    }
}
