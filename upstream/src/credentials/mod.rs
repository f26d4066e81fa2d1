//! Credentials that are more than a fixed header: OAuth tokens, which change, and what differs by caller.
//!
//! The store keeps sign-ins and pasted tokens in a `book`, which `login` and `connect` write and `refresh` renews. Calls
//! read only what `tokens` and `accounts` hold in memory.

mod accounts;
mod book;
mod code_flow;
mod connect;
mod discovery;
mod login;
mod masking;
mod refresh;
mod token_endpoint;
mod tokens;
mod web;

use std::sync::Arc;

use config::Transport;
use http::{HeaderMap, header::AUTHORIZATION};
use redact::{HIDDEN, JsonMasker};

use self::tokens::{Issuer, TokenSource};
pub(crate) use self::{
    accounts::{Account, Accounts, Superseded},
    book::GATEWAY,
};
pub use self::{
    book::{AccountBook, AccountSummary, StoredAccount},
    connect::{Returned, Visitor},
};
use crate::{
    common::{Failure, Redactor, Shutdown, hide, masker},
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
        web::{OAuthError, Web},
    };
}

/// All that authenticates the gateway or its callers to one upstream.
pub(crate) struct Credentials {
    /// What every session presents, unless callers have `accounts`.
    shared: Credential,
    accounts: Option<Accounts>,
    /// Set if the store has the gateway's sign-in there, or people's accounts.
    pub book: Option<AccountBook>,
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
    pub fn new(upstream: &Arc<config::Upstream>, book: Option<AccountBook>, shutdown: &Arc<Shutdown>) -> Self {
        let issuer = Issuer::of(upstream, book.clone(), shutdown);
        let accounts = upstream.is_personal().then(|| Accounts::new(upstream.clone(), book.clone(), issuer.clone()));
        let shared = match (&upstream.transport, issuer.filter(|_| accounts.is_none())) {
            (_, Some(issuer)) => Credential::OAuth(TokenSource::new(issuer, None)),
            (Transport::Http(http), None) if http.headers.is_empty() => Credential::Absent(upstream.name.clone()),
            _ => Credential::Fixed,
        };
        let (redactor, masker) = masking::maskers_of(upstream);
        Self { shared, accounts, book, redactor, masker }
    }

    pub fn accounts(&self) -> Option<&Accounts> {
        self.accounts.as_ref()
    }

    pub fn token_source(&self) -> Option<&Arc<TokenSource>> {
        self.shared.token_source()
    }

    /// The credential for a session of `caller`, or with `None` for the gateway's own.
    pub fn of(&self, caller: Option<&str>) -> Result<Credential, Failure> {
        self.accounts().map_or_else(|| Ok(self.shared.clone()), |it| it.usable(caller).map(Credential::Personal))
    }

    /// Masks, in what the upstream has sent, the credentials that it is given for this caller. Returns how many it found.
    pub fn mask(&self, caller: &str, json: &mut String) -> usize {
        let changing = match (self.accounts(), self.token_source()) {
            (Some(accounts), _) => accounts.with(caller, |account| account.mask(json)).unwrap_or(0),
            (_, Some(source)) => source.masker.load().mask(json, HIDDEN),
            _ => 0,
        };
        changing + self.masker.mask(json, HIDDEN)
    }

    /// The upstream's words as one short line, without any credential that it was given.
    pub fn clean(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let mut found = Vec::new();
        let mut look_for = |secret: &str| {
            // With a quote or a backslash, it may stand there in another spelling.
            found.extend((text.contains(secret) || secret.contains(['"', '\\', '\n'])).then(|| secret.to_owned()));
        };
        self.accounts().inspect(|accounts| accounts.for_each_secret(&mut look_for));
        self.token_source().inspect(|source| source.for_each_recent(&mut look_for));
        self.redactor.clean(hide(&text, &masker(found.iter().map(String::as_str))).as_bytes())
    }
}

impl Credential {
    pub fn account(&self) -> Option<&Arc<Account>> {
        if let Self::Personal(account) = self { Some(account) } else { None }
    }

    fn token_source(&self) -> Option<&Arc<TokenSource>> {
        if let Self::OAuth(source) = self { Some(source) } else { self.account()?.tokens.as_ref() }
    }

    /// Adds the credential to a request, and returns the access token if it is one.
    pub async fn present(&self, method: &http::Method, headers: &mut HeaderMap) -> Result<Option<Arc<Token>>, Failure> {
        // A session is ended under the credential that it has, whatever has become of that.
        let ends_session = method == http::Method::DELETE;
        if let Some(account) = self.account() {
            if !ends_session {
                account.check_is_current()?;
            }
            account.add_headers(headers);
        }
        let Some(source) = self.token_source() else { return Ok(None) };
        let token = match if ends_session { source.last() } else { source.current() } {
            Some(token) => token,
            None if ends_session => return Ok(None),
            None => Box::pin(source.renewed()).await?,
        };
        headers.insert(AUTHORIZATION, token.header.clone());
        Ok(Some(token))
    }

    /// The upstream has answered 401, so the request did not run.
    pub fn rejected(&self, token: Option<&Arc<Token>>, failure: Failure) -> Failure {
        match (self, self.token_source().zip(token)) {
            (_, Some((source, token))) => source.rejected(token, failure),
            (Self::Personal(account), _) => account.rejected(failure),
            (Self::Absent(name), _) => {
                let cause = format!("give it a token in `headers`, or sign in with `toolweir upstream login {name}`");
                Failure { cause, ..failure }
            }
            _ => failure,
        }
    }
}
