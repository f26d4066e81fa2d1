//! Who is asking. Every route under `/api/` needs a token, and every method but `GET` needs the admin's.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::{
    Extension,
    extract::{FromRequestParts, Request, State},
    middleware::Next,
    response::Response,
};
use config::{Config, Secret, SignIn};
use gateway::Operator;
use http::{HeaderMap, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use people::Person;

use crate::{Problem, listener::Peer, state::Admin};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Viewer,
    Admin,
}

impl Role {
    /// What `oauth.admins` and `oauth.viewers` make of someone, with the groups that they have now.
    pub fn of(person: &Person, settings: &SignIn) -> Option<Self> {
        let roles = [(Self::Admin, &settings.admins), (Self::Viewer, &settings.viewers)];
        let held = roles.into_iter().find(|(_, members)| members.include(&person.subject, &person.groups));
        held.filter(|_| !person.has_lapsed).map(|(role, _)| role)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Admin => "admin",
        }
    }
}

/// The admin token of the configuration in force. A generated one is read once for each configuration.
pub(crate) struct AdminTokenCache(Mutex<(Arc<Config>, Secret)>);

impl AdminTokenCache {
    pub fn new(config: Arc<Config>) -> Result<Self, config::Error> {
        let token = config.admin_token()?;
        Ok(Self(Mutex::new((config, token))))
    }

    fn admin(&self, config: &Arc<Config>) -> Result<Secret, config::Error> {
        let mut known = self.0.lock();
        if !Arc::ptr_eq(&known.0, config) {
            *known = (config.clone(), config.admin_token()?);
        }
        Ok(known.1.clone())
    }
}

/// Wrong tokens are logged and not throttled: behind a proxy, a stranger could otherwise keep an operator from revoking a key.
#[derive(Default)]
pub(crate) struct WrongTokenCounter(Mutex<(u64, Option<Instant>)>);

impl WrongTokenCounter {
    /// Counts a wrong token. Returns the total since the start, if a warning is due.
    fn count(&self, now: Instant) -> Option<u64> {
        let (total, next_warning) = &mut *self.0.lock();
        *total += 1;
        next_warning.is_none_or(|next| next <= now).then(|| {
            *next_warning = Some(now + BETWEEN_WARNINGS);
            *total
        })
    }
}

impl Admin {
    /// The role that `token` gives under the configuration in force. `None` for a wrong token.
    pub fn role_of(&self, token: &[u8]) -> Option<Role> {
        let config = self.gateway.config();
        let admin = self.tokens.admin(&config).inspect_err(|error| tracing::error!(%error, "no admin token")).ok();
        let is = |known: Option<&Secret>| known.is_some_and(|known| known.is(token));
        match (is(admin.as_ref()), is(config.admin.viewer_token.as_ref())) {
            (_, true) => Some(Role::Viewer),
            (true, _) => Some(Role::Admin),
            _ => None,
        }
    }
}

/// The one `POST` that changes nothing, and so is open to a viewer.
const ONLY_ASKS: &str = "/api/v1/audit/what-if";

/// The middleware before every route that needs a token.
pub(crate) async fn authenticate(
    State(admin): State<Arc<Admin>>,
    Extension(peer): Extension<Arc<Peer>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let unauthorized = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
    let token = bearer(request.headers())
        .ok_or_else(|| unauthorized("send the admin or viewer token as `Authorization: Bearer TOKEN`"))?;
    let Some(role) = admin.role_of(token) else {
        if let Some(since_start) = admin.wrong_tokens.count(Instant::now()) {
            tracing::warn!(address = %peer.address, since_start, "the admin API was sent a wrong token");
        }
        return Err(unauthorized("that is neither the admin nor the viewer token"));
    };
    peer.is_authenticated.store(true, Relaxed);
    request.extensions_mut().insert(role);
    if role == Role::Admin {
        request.extensions_mut().insert(Administrator::at(&peer, None));
    } else if !request.method().is_safe() && request.uri().path() != ONLY_ASKS {
        return Err(viewer_refused());
    }
    Ok(next.run(request).await)
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

pub(crate) fn viewer_refused() -> Problem {
    Problem::new(
        StatusCode::FORBIDDEN,
        "the viewer token changes nothing, and reads no upstream's settings: use the admin token",
    )
}

/// Proof of the admin role.
#[derive(Clone)]
pub(crate) struct Administrator {
    actor: String,
    address: String,
}

impl Administrator {
    /// Call it only for a peer that has shown the admin token, or that has a session with that role.
    pub fn at(peer: &Peer, person: Option<&Person>) -> Self {
        Self { actor: person.map_or("admin", |person| &person.subject).into(), address: peer.address.to_string() }
    }

    /// Who made a change, as its audit row names them.
    pub fn operator(&self) -> Operator<'_> {
        Operator { actor: &self.actor, address: &self.address }
    }
}

impl<S: Sync> FromRequestParts<S> for Administrator {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parts.extensions.get().cloned().ok_or_else(viewer_refused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_tokens_cannot_flood_the_log_and_are_all_counted() {
        let wrong = WrongTokenCounter::default();
        let start = Instant::now();
        let warnings = [0, 1, 9, 10, 11].map(|seconds| wrong.count(start + Duration::from_secs(seconds)));
        assert_eq!(warnings, [Some(1), None, None, Some(4), None]);
    }
}
