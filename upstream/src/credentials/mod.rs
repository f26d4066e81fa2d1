//! Credentials that are more than a fixed header: OAuth tokens, which change, and headers that differ by caller.

mod accounts;
mod discovery;
mod login;
mod token_endpoint;
mod tokens;
mod web;

use std::sync::Arc;

use config::Transport;
use http::{HeaderMap, header::AUTHORIZATION};

pub(crate) use self::tokens::Token;
use self::{
    accounts::{Account, Accounts},
    tokens::TokenSource,
};
use crate::{Failure, Upstream, redact::hide};

/// The client's side of OAuth.
pub mod oauth {
    pub use super::{
        discovery::{IssuerMetadata, RESOURCE_METADATA},
        login::SignIn,
        tokens::Fleet,
        web::{OAuthError, Web},
    };
}

/// An upstream's.
pub(crate) enum Credentials {
    /// With the upstream's name.
    Absent(Arc<str>),
    Fixed,
    OAuth(Arc<TokenSource>),
    Personal(Accounts),
}

/// A session's.
pub(crate) enum Credential {
    Absent(Arc<str>),
    Fixed,
    OAuth(Arc<TokenSource>),
    Personal(Arc<Account>),
}

impl Credentials {
    pub fn new(upstream: &config::Upstream) -> Self {
        let Transport::Http(http) = &upstream.transport else { return Self::Fixed };
        match &http.oauth {
            Some(oauth) => Self::OAuth(TokenSource::new(&upstream.name, http, oauth)),
            None if upstream.is_personal() => Self::Personal(Accounts::new(http.caller_headers.clone())),
            None if http.headers.is_empty() => Self::Absent(upstream.name.clone()),
            None => Self::Fixed,
        }
    }

    pub fn is_personal(&self) -> bool {
        matches!(self, Self::Personal(_))
    }

    /// For a session of this caller, or with `None` for our own.
    pub fn of(&self, caller: Option<&str>) -> Result<Credential, Failure> {
        Ok(match self {
            Self::Absent(name) => Credential::Absent(name.clone()),
            Self::Fixed => Credential::Fixed,
            Self::OAuth(source) => Credential::OAuth(source.clone()),
            Self::Personal(accounts) => Credential::Personal(accounts.usable(caller)?),
        })
    }

    /// Takes these credentials out of what an upstream has said.
    pub fn hide(&self, text: &str) -> String {
        match self {
            Self::Absent(_) | Self::Fixed => text.into(),
            Self::OAuth(source) => hide(text, source.recent().iter().map(String::as_str)),
            Self::Personal(accounts) => hide(text, accounts.secrets().values().map(|secret| secret.expose().trim())),
        }
    }
}

impl Credential {
    /// Adds the credential to a request, and returns the access token if it is one.
    pub async fn present(&self, method: &http::Method, headers: &mut HeaderMap) -> Result<Option<Arc<Token>>, Failure> {
        match self {
            Self::Absent(_) | Self::Fixed => Ok(None),
            Self::Personal(account) => account.present(method, headers).map(|()| None),
            Self::OAuth(source) => {
                let token = match source.current() {
                    Some(token) => token,
                    None => Box::pin(source.renewed()).await?,
                };
                headers.insert(AUTHORIZATION, token.header.clone());
                Ok(Some(token))
            }
        }
    }

    /// The upstream has answered 401, so the request did not run.
    pub fn rejected(&self, token: Option<&Arc<Token>>, failure: Failure) -> Failure {
        match (self, token) {
            (Self::OAuth(source), Some(token)) => source.rejected(token, failure),
            (Self::Personal(_), _) => {
                Failure { summary: "it rejected this caller's credential (HTTP 401)".into(), ..failure }
            }
            (Self::Absent(name), _) => {
                let cause = format!("give it a token in `headers`, or sign in with `toolweir upstream login {name}`");
                Failure { cause, ..failure }
            }
            _ => failure,
        }
    }
}

impl Upstream {
    /// Has its sign-in, if it takes one, refreshed in turn with other replicas.
    pub fn join(&self, fleet: Arc<dyn oauth::Fleet>) {
        if let Credentials::OAuth(source) = &self.context.credentials {
            source.fleet.get_or_init(|| fleet);
        }
    }

    /// Runs for as long as supervision. A new sign-in may be another user's, so it takes new sessions.
    pub(crate) async fn follow_logins(&self) {
        let Credentials::OAuth(source) = &self.context.credentials else { return };
        source
            .follow(|| {
                self.table.sessions().into_iter().chain(self.own.session()).for_each(|session| session.retire());
                self.own.forget_failure();
                self.context.doubt.notify_one();
            })
            .await;
    }
}
