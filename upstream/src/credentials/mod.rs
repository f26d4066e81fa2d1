//! Credentials that are more than a fixed header: OAuth tokens, which change, and headers that differ by caller.

mod accounts;
mod code_flow;
mod discovery;
mod login;
mod masking;
mod token_endpoint;
mod tokens;
mod web;

use std::sync::Arc;

use config::Transport;
use http::{HeaderMap, header::AUTHORIZATION};
use redact::{HIDDEN, JsonMasker};

pub(crate) use self::accounts::Accounts;
use self::{accounts::Account, tokens::TokenSource};
use crate::{
    common::{Failure, Redactor, hide, masker},
    net::Token,
};

/// The client's side of OAuth.
///
/// A sign-in goes: [`CodeFlow::discover`](oauth::CodeFlow::discover) or `for_provider`, `register`, `begin`, the
/// browser's round trip, [`Pending::finish`](oauth::Pending::finish), and later
/// [`Configured::refresh`](oauth::Configured::refresh).
pub mod oauth {
    pub use super::{
        code_flow::{CONSENT, Callback, Client, CodeFlow, Configured, Granted, Pending, random_state},
        discovery::{IssuerMetadata, RESOURCE_METADATA},
        login::SignIn,
        tokens::Fleet,
        web::{OAuthError, Web},
    };
}

/// All that authenticates the gateway or its callers to one upstream.
pub(crate) struct Credentials {
    /// What every session presents, unless callers have `accounts`.
    shared: Credential,
    accounts: Option<Accounts>,
    /// Hides the secrets that the configuration holds.
    redactor: Redactor,
    /// Finds those of them that are certain to be credentials.
    masker: JsonMasker,
}

/// What one session presents.
#[derive(Clone)]
pub(crate) enum Credential {
    /// Nothing. It has the upstream's name, for the advice that follows a 401.
    Absent(Arc<str>),
    /// Only the configured headers, or a child's environment.
    Fixed,
    OAuth(Arc<TokenSource>),
    Personal(Arc<Account>),
}

impl Credentials {
    pub fn new(upstream: &config::Upstream) -> Self {
        let http = if let Transport::Http(http) = &upstream.transport { Some(http) } else { None };
        let shared = match http.map(|http| (http, &http.oauth)) {
            Some((http, Some(oauth))) => Credential::OAuth(TokenSource::new(&upstream.name, http, oauth)),
            Some((http, None)) if http.headers.is_empty() => Credential::Absent(upstream.name.clone()),
            _ => Credential::Fixed,
        };
        let accounts = http.filter(|_| upstream.is_personal()).map(|http| Accounts::new(http.caller_headers.clone()));
        let (redactor, masker) = masking::maskers_of(upstream);
        Self { shared, accounts, redactor, masker }
    }

    pub fn accounts(&self) -> Option<&Accounts> {
        self.accounts.as_ref()
    }

    pub fn token_source(&self) -> Option<&TokenSource> {
        if let Credential::OAuth(source) = &self.shared { Some(source) } else { None }
    }

    /// The credential for a session of `caller`, or with `None` for the gateway's own.
    pub fn of(&self, caller: Option<&str>) -> Result<Credential, Failure> {
        self.accounts().map_or_else(|| Ok(self.shared.clone()), |it| it.usable(caller).map(Credential::Personal))
    }

    /// Masks, in what the upstream has sent, the credentials that it is given for this caller. Returns how many it found.
    pub fn mask(&self, caller: &str, json: &mut String) -> usize {
        let changing = match (self.accounts(), self.token_source()) {
            (Some(accounts), _) => accounts.get(caller).map_or(0, |account| account.masker.mask(json, HIDDEN)),
            (_, Some(source)) => source.masker.load().mask(json, HIDDEN),
            _ => 0,
        };
        changing + self.masker.mask(json, HIDDEN)
    }

    /// The upstream's words as one short line, without any credential that it was given.
    pub fn clean(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let text = match (self.accounts(), self.token_source()) {
            (Some(accounts), _) => accounts.hide(&text).into(),
            (_, Some(source)) => hide(&text, &masker(source.recent().iter().map(String::as_str))).into(),
            _ => text,
        };
        self.redactor.clean(text.as_bytes())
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
