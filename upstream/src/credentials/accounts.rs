//! A personal upstream: each caller reaches it under a credential of its own, in sessions of its own. The gateway has
//! no credential and no session there, so nothing that one caller is shown or refused says anything about another.
//!
//! Only callers who have been here lately have an [`Account`]. Everyone else's is in the store alone.

use std::{
    os::unix::fs::DirBuilderExt,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU8,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use arc_swap::ArcSwap;
use config::{CallerSecret, CallerSecrets, Holder, OwnSecrets, Secret, Transport};
use dashmap::DashMap;
use http::{HeaderMap, HeaderValue};
use redact::{HIDDEN, JsonMasker, Origin, Setting};

use super::{
    book::AccountBook,
    tokens::{Issuer, TokenSource},
};
use crate::common::{Failure, FailureKind, Remedy};

/// An account without a session is forgotten once [`Accounts::forget_unused`] has found it unused this often.
const KEPT_FOR_ROUNDS: u8 = 30;
/// How many renewals one round starts, so that tokens which end together do not flood their issuer.
const RENEWALS_PER_ROUND: usize = 64;

pub(crate) struct Accounts {
    upstream: Arc<config::Upstream>,
    /// Set if people connect accounts of their own.
    book: Option<AccountBook>,
    /// Set if they do so by signing in.
    issuer: Option<Arc<Issuer>>,
    secrets: ArcSwap<OwnSecrets>,
    callers: DashMap<Arc<str>, Arc<Account>, foldhash::fast::RandomState>,
}

pub(crate) struct Account {
    pub holder: Holder,
    basis: Result<Basis, Failure>,
    headers: HeaderMap,
    pub tokens: Option<Arc<TokenSource>>,
    /// Whether its holder could put another credential in its place.
    can_be_reconnected: bool,
    /// The caller's credential has changed since, and may now be another user's.
    is_superseded: AtomicBool,
    unused_rounds: AtomicU8,
    /// The caller's secrets, and those that they replaced, with which calls may still be in flight.
    hidden: Vec<Secret>,
    masker: JsonMasker,
}

/// Where an account's credential comes from.
#[derive(PartialEq)]
enum Basis {
    /// The operator's secret store.
    Secrets(OwnSecrets),
    Pasted(OwnSecrets),
    /// The stored sign-in that was made at this time.
    Login(i64),
}

/// A caller whose sessions have to end.
pub(crate) struct Superseded {
    pub caller: Arc<str>,
    /// Whether the person has taken the account away, so that not even a running call may go on under it.
    pub is_disconnected: bool,
}

impl Accounts {
    pub(super) fn new(upstream: Arc<config::Upstream>, book: Option<AccountBook>, issuer: Option<Arc<Issuer>>) -> Self {
        Self { upstream, book, issuer, secrets: ArcSwap::default(), callers: DashMap::default() }
    }

    pub fn with<T>(&self, caller: &str, read: impl FnOnce(&Arc<Account>) -> T) -> Option<T> {
        self.callers.get(caller).map(|account| read(&account))
    }

    pub fn usable(&self, caller: Option<&str>) -> Result<Arc<Account>, Failure> {
        let account = caller.and_then(|caller| self.with(caller, Arc::clone));
        let account = account.ok_or_else(|| no_credential("its credentials are the callers' own"))?;
        account.failure().map_or(Ok(account), Err)
    }

    /// Shows `visit` every secret and token that the upstream has lately been given.
    pub fn for_each_secret(&self, mut visit: impl FnMut(&str)) {
        for account in &self.callers {
            account.hidden.iter().for_each(|secret| visit(secret.expose()));
            account.tokens.iter().for_each(|tokens| tokens.for_each_recent(&mut visit));
        }
    }

    /// Opens an account for the caller, unless it has one. It supersedes one of another holder.
    pub fn introduce(&self, caller: &Arc<str>, holder: &Holder) -> Option<Superseded> {
        let look = |account: &Arc<Account>| {
            if account.unused_rounds.load(Relaxed) > 0 {
                account.unused_rounds.store(0, Relaxed);
            }
            (account.holder == *holder).then_some(account.basis.is_ok())
        };
        match self.with(caller, look).flatten() {
            Some(true) => return None,
            // A client that was told of a new account may be here before the store's news.
            Some(false) => return self.review_one(caller.clone()),
            None => {}
        }
        // The store is read under the entry's lock, so that no change to it can fall between the two.
        let open = |before: Option<&Account>| self.open(holder, self.basis_of(holder), before);
        let mut account = self.callers.entry(caller.clone()).or_insert_with(|| open(None));
        (account.holder != *holder).then(|| {
            let current = open(Some(&account));
            supersede(&mut account, current);
            Superseded { caller: caller.clone(), is_disconnected: false }
        })
    }

    pub fn set_secrets(&self, secrets: &CallerSecrets) -> Vec<Superseded> {
        let before = self.secrets.swap(secrets.clone());
        if before == *secrets { Vec::new() } else { self.review(|_| true) }
    }

    /// Holds the accounts of these holders against the secrets and the store as they are now.
    pub fn review(&self, concerns: impl Fn(&Holder) -> bool) -> Vec<Superseded> {
        let concerned = self.callers.iter().filter(|account| concerns(&account.holder));
        let callers: Vec<_> = concerned.map(|account| account.key().clone()).collect();
        callers.into_iter().filter_map(|caller| self.review_one(caller)).collect()
    }

    fn review_one(&self, caller: Arc<str>) -> Option<Superseded> {
        let mut account = self.callers.get_mut(&caller)?;
        let basis = self.basis_of(&account.holder);
        if basis.as_ref().map_err(|it| &it.cause) == account.basis.as_ref().map_err(|it| &it.cause) {
            account.tokens.iter().for_each(|tokens| _ = tokens.take_up());
            return None;
        }
        let is_gone = |(book, subject): (&AccountBook, &Arc<str>)| matches!(book.peek(subject), Ok(None));
        let is_disconnected = matches!(account.basis, Ok(Basis::Pasted(_) | Basis::Login(_)))
            && self.book.as_ref().zip(account.holder.person()).is_some_and(is_gone);
        let current = self.open(&account.holder, basis, Some(&account));
        supersede(&mut account, current);
        drop(account);
        Some(Superseded { caller, is_disconnected })
    }

    /// Renews the tokens of open sessions that are near their end.
    pub fn renew_due(&self) {
        let in_session = self.callers.iter().filter(|account| Arc::strong_count(account) > 1);
        let renewed = in_session.filter(|account| account.tokens.as_ref().is_some_and(TokenSource::renew_if_due));
        renewed.take(RENEWALS_PER_ROUND).for_each(drop);
    }

    /// Drops the accounts that have gone unused and that no session holds, and returns their callers.
    pub fn forget_unused(&self) -> Vec<Arc<str>> {
        let mut forgotten = Vec::new();
        self.callers.retain(|caller, account| {
            let rounds = account.unused_rounds.load(Relaxed).saturating_add(1);
            account.unused_rounds.store(rounds, Relaxed);
            let is_unused = Arc::strong_count(account) == 1 && rounds > KEPT_FOR_ROUNDS;
            forgotten.extend(is_unused.then(|| caller.clone()));
            !is_unused
        });
        forgotten
    }

    /// A person's stored account comes first. If that is unusable, nothing else is tried.
    fn basis_of(&self, holder: &Holder) -> Result<Basis, Failure> {
        let (Some(book), Some(subject)) = (&self.book, holder.person()) else {
            return match self.issuer {
                Some(_) => Err(Failure::new(FailureKind::Unauthorized, NOT_A_PERSON, "it has `oauth.per_caller`")),
                None => self.operators_secrets(holder),
            };
        };
        let basis = match book.peek(subject) {
            Ok(None) if self.issuer.is_some() => return Err(Failure::unconnected("they have not connected one")),
            Ok(None) => return self.operators_secrets(holder).map_err(|failure| Failure::unconnected(failure.cause)),
            Ok(Some(account)) if self.issuer.is_some() => {
                book.login_in(Some(&account)).map(|_| Basis::Login(account.edition.since))
            }
            Ok(Some(account)) => book.secrets_in(&account).map(Basis::Pasted),
            Err(error) => Err(error),
        };
        basis.map_err(|error| error.into_failure())
    }

    fn operators_secrets(&self, holder: &Holder) -> Result<Basis, Failure> {
        let stored = self.secrets.load();
        let own = |secret: &CallerSecret| {
            let name = secret.name_for(holder).ok_or(NO_NAME)?;
            let value = stored.get(&name).ok_or_else(|| format!("store one with `toolweir secret set {name}`"))?;
            let value = value.expose().trim();
            if matches!(self.upstream.transport, Transport::Http(_)) && HeaderValue::from_str(value).is_err() {
                return Err(format!("the secret `{name}` holds a control character"));
            }
            Ok((secret.stem.clone(), Secret::new(value)))
        };
        let secrets: Result<_, String> = self.upstream.caller_secrets().into_iter().map(own).collect();
        let secrets = secrets.map_err(|cause| no_credential(&cause))?;
        match &self.upstream.transport {
            Transport::Stdio(child) if child.for_caller(holder, &secrets).is_none() => Err(no_credential(NO_NAME)),
            _ => Ok(Basis::Secrets(secrets)),
        }
    }

    fn open(&self, holder: &Holder, basis: Result<Basis, Failure>, before: Option<&Account>) -> Arc<Account> {
        let secrets = secrets_of(&basis);
        let mut hidden: Vec<_> = secrets.into_iter().flat_map(|it| it.values().cloned()).collect();
        if let Some(before) = before {
            hidden.extend(secrets_of(&before.basis).into_iter().flat_map(|it| it.values().cloned()));
            before.tokens.iter().for_each(|tokens| tokens.for_each_recent(|token| hidden.push(Secret::new(token))));
        }
        let settings = hidden.iter().map(|secret| Setting { name: "", value: secret.expose(), origin: Origin::Secret });
        let credentials: Vec<_> = settings.flat_map(Setting::credentials).collect();
        hidden.extend(credentials.iter().map(Secret::new));
        hidden.sort_by(|a, b| a.expose().cmp(b.expose()));
        hidden.dedup();
        let tokens = match (&basis, &self.issuer, holder.person()) {
            (Ok(Basis::Login(since)), Some(issuer), Some(subject)) => {
                Some(TokenSource::new(issuer.clone(), Some((subject.clone(), *since))))
            }
            _ => None,
        };
        tokens.iter().for_each(|tokens| _ = tokens.take_up());
        Arc::new(Account {
            holder: holder.clone(),
            headers: secrets.map(|secrets| self.headers_with(secrets)).unwrap_or_default(),
            basis,
            tokens,
            can_be_reconnected: self.book.is_some() && holder.person().is_some(),
            is_superseded: false.into(),
            unused_rounds: 0.into(),
            hidden,
            masker: JsonMasker::new(credentials),
        })
    }

    fn headers_with(&self, secrets: &OwnSecrets) -> HeaderMap {
        let Transport::Http(http) = &self.upstream.transport else { return HeaderMap::new() };
        let header = |header: &config::CallerHeader| {
            let secret = secrets.get(&header.secret.stem)?;
            let mut value = HeaderValue::try_from([&header.prefix, secret.expose()].concat()).ok()?;
            value.set_sensitive(true);
            Some((header.name.clone(), value))
        };
        http.caller_headers.iter().filter_map(header).collect()
    }
}

const NO_NAME: &str = "the caller has no key or actor for a `{key}` or `{actor}` in its settings";
const NOT_A_PERSON: &str = "it takes each person's own account, which an operator's key never gets, whatever its actor; \
                            sign in as a person, or use a personal key";

fn secrets_of(basis: &Result<Basis, Failure>) -> Option<&OwnSecrets> {
    if let Ok(Basis::Secrets(secrets) | Basis::Pasted(secrets)) = basis { Some(secrets) } else { None }
}

fn supersede(account: &mut Arc<Account>, new: Arc<Account>) {
    std::mem::replace(account, new).is_superseded.store(true, SeqCst);
}

fn no_credential(cause: &str) -> Failure {
    Failure::new(
        FailureKind::Unauthorized,
        "it needs a credential of this caller's own, and the gateway has none",
        cause,
    )
}

impl Account {
    /// Why the caller has no credential.
    pub fn failure(&self) -> Option<Failure> {
        self.basis.as_ref().err().cloned()
    }

    /// Fails once the caller has another credential, for which it needs another session.
    pub fn check_is_current(&self) -> Result<(), Failure> {
        match self.is_superseded.load(SeqCst) {
            true => Err(no_credential("the caller's credential has changed").with_remedy(Remedy::Renew)),
            false => Ok(()),
        }
    }

    pub fn add_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
    }

    /// The upstream has answered 401 to the caller's secret.
    pub fn rejected(&self, failure: Failure) -> Failure {
        let summary = "it rejected this caller's credential (HTTP 401)".into();
        Failure { summary, is_unconnected: self.can_be_reconnected, ..failure }
    }

    /// The caller's own child, whose folder then exists.
    pub fn child(&self, template: &config::Stdio) -> Result<config::Stdio, Failure> {
        let child = secrets_of(&self.basis).and_then(|secrets| template.for_caller(&self.holder, secrets));
        let child = child.ok_or_else(|| no_credential(NO_NAME))?;
        if child.cwd != template.cwd {
            let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&child.cwd);
            created.map_err(|error| Failure::unreachable(format!("cannot create {}: {error}", child.cwd.display())))?;
        }
        Ok(child)
    }

    /// Masks the caller's credentials in a JSON text, and counts them.
    pub fn mask(&self, json: &mut String) -> usize {
        self.masker.mask(json, HIDDEN) + self.tokens.as_ref().map_or(0, |it| it.masker.load().mask(json, HIDDEN))
    }
}
