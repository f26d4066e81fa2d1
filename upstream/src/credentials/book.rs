//! Accounts at upstreams as the store keeps them: the gateway's own sign-in, and each person's.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use config::{Config, ConnectBy, Edition, Login, LoginFile, OwnSecrets, SavedLogin, Secret, Transport};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use store::{Change, Lease, Record, Store, Stored};

use super::{code_flow::servers, web::OAuthError};

/// The owner of the gateway's own sign-in. No person's subject is empty.
pub(crate) const GATEWAY: &str = "";

/// One account. It has no `Debug`, since it holds tokens.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredAccount {
    upstream: String,
    owner: String,
    /// The provider at which `owner` is a subject. The same subject at another is someone else.
    provider: String,
    pub(super) edition: Edition,
    pub(super) access: Access,
    /// Whether the last refresh left the refresh token as it was, so that using it twice does no harm.
    #[serde(default)]
    pub(super) keeps_refresh_token: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Access {
    Login(Box<Login>),
    /// Tokens by the stem of the secret that each stands for, and the only URLs that may be sent them.
    Pasted {
        tokens: BTreeMap<String, String>,
        servers: Vec<String>,
    },
    /// Why a sign-in is over.
    Ended(String),
}

impl Record for StoredAccount {
    const KIND: &'static str = "account";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.owner
    }
}

/// An account, without its tokens.
#[derive(Debug, Clone)]
pub struct AccountSummary {
    pub upstream: String,
    pub since: Timestamp,
    /// Whether it is a pasted token, and no sign-in.
    pub is_pasted: bool,
    /// Why it no longer works.
    pub ended: Option<String>,
}

impl StoredAccount {
    fn new(upstream: &str, owner: &str, provider: &str, access: Access) -> Self {
        let edition = Edition { since: Timestamp::now().as_millisecond(), refreshes: 0 };
        let [upstream, owner, provider] = [upstream, owner, provider].map(String::from);
        Self { upstream, owner, provider, edition, access, keeps_refresh_token: false }
    }

    /// The id to store it under.
    pub fn id(&self) -> String {
        id_of(&self.upstream, &self.owner)
    }

    /// A person's accounts, in order of upstream.
    pub async fn summaries(store: &Store, subject: &str) -> Result<Vec<AccountSummary>, store::Error> {
        let accounts = if subject == GATEWAY { Vec::new() } else { store.list::<Self>(Some(subject)).await? };
        Ok(accounts.iter().map(|stored| stored.record.summary()).collect())
    }

    /// Ends the gateway's own sign-in, even at an upstream that is no longer configured. Returns whether it had one.
    pub async fn sign_out(store: &Store, data_dir: &Path, upstream: &str) -> Result<bool, OAuthError> {
        let file = LoginFile::new(data_dir, upstream);
        let has_none = matches!(file.read(), Ok(None | Some(SavedLogin { login: None, .. })))
            && match store.get::<Self>(&id_of(upstream, GATEWAY)).await {
                Err(store::Error::Unreadable) => false,
                stored => stored?.is_none_or(|it| matches!(it.record.access, Access::Ended(_))),
            };
        if !has_none {
            // The record stays, so that an older sign-in in another replica's file cannot come back.
            let ended = Self::new(upstream, GATEWAY, "", Access::Ended(NOBODY.into()));
            store.put(&ended.id(), &ended).await?;
        }
        file.remove().map_err(OAuthError::refused)?;
        Ok(!has_none)
    }

    fn summary(&self) -> AccountSummary {
        AccountSummary {
            upstream: self.upstream.clone(),
            since: Timestamp::from_millisecond(self.edition.since).unwrap_or_default(),
            is_pasted: matches!(self.access, Access::Pasted { .. }),
            ended: self.ended().map(String::from),
        }
    }

    fn ended(&self) -> Option<&str> {
        match &self.access {
            Access::Ended(cause) => Some(cause),
            Access::Login(login) if login.tokens.refresh.is_none() => {
                login.tokens.expires.filter(|expires| *expires <= SystemTime::now()).map(|_| "the sign-in has ended")
            }
            _ => None,
        }
    }
}

const NOBODY: &str = "nobody has signed in";

/// An upstream's name holds no `/`.
fn id_of(upstream: &str, owner: &str) -> String {
    [upstream, "/", owner].concat()
}

fn servers_of(upstream: &config::Upstream) -> Vec<String> {
    if let Transport::Http(http) = &upstream.transport { servers(&http.urls) } else { Vec::new() }
}

impl From<store::Error> for OAuthError {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Unavailable(_) => Self::Unavailable(error.to_string()),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// The stored accounts at one upstream. An account that has to be made anew is an [`OAuthError::InvalidGrant`].
#[derive(Clone)]
pub struct AccountBook {
    pub(crate) store: Store,
    pub(super) upstream: Arc<config::Upstream>,
    /// Where people sign in to the gateway. It is empty for the gateway's own sign-in.
    provider: String,
}

impl AccountBook {
    /// `None` if the store keeps no accounts at this upstream.
    pub fn new(config: &Config, upstream: &Arc<config::Upstream>, store: &Store) -> Option<Self> {
        Some(Self { provider: config.accounts_at(upstream)?.into(), store: store.clone(), upstream: upstream.clone() })
    }

    pub fn upstream(&self) -> &config::Upstream {
        &self.upstream
    }

    /// A sign-in that has just been made, to be stored under its [`StoredAccount::id`].
    pub fn signed_in(&self, owner: &str, login: Login) -> StoredAccount {
        self.account(owner, Access::Login(login.into()))
    }

    /// The same for a person's pasted tokens, each by the stem of its secret: `github.` for `github.{actor}`.
    pub fn pasted(&self, subject: &str, tokens: BTreeMap<String, String>) -> StoredAccount {
        self.account(subject, Access::Pasted { tokens, servers: servers_of(&self.upstream) })
    }

    fn account(&self, owner: &str, access: Access) -> StoredAccount {
        StoredAccount::new(&self.upstream.name, owner, &self.provider, access)
    }

    /// A person's account as it stands in memory, held against the upstream's present settings.
    pub fn summary(&self, subject: &str) -> Result<Option<AccountSummary>, OAuthError> {
        Ok(self.peek(subject)?.map(|account| {
            let unfit = match self.upstream.connect_by() {
                Some(ConnectBy::PastingToken) => self.secrets_in(&account).err(),
                _ => self.login_in(Some(&account)).err(),
            };
            AccountSummary { ended: unfit.map(String::from), ..account.summary() }
        }))
    }

    pub(super) fn id(&self, owner: &str) -> String {
        id_of(&self.upstream.name, owner)
    }

    /// The owner, if the change is to an account at this upstream.
    pub(crate) fn owner_in<'c>(&self, change: &'c Change) -> Option<&'c str> {
        let owner = change.id.strip_prefix(&*self.upstream.name)?.strip_prefix('/');
        owner.filter(|_| change.kind == StoredAccount::KIND)
    }

    /// From memory.
    pub(super) fn peek(&self, owner: &str) -> Result<Option<StoredAccount>, OAuthError> {
        let account = self.store.peek::<StoredAccount>(&self.id(owner))?.map(|stored| stored.record);
        Ok(account.filter(|account| config::is_same_issuer(&account.provider, &self.provider)))
    }

    /// From the database.
    pub(super) async fn get(&self, owner: &str) -> Result<Option<Stored<StoredAccount>>, OAuthError> {
        Ok(self.store.get(&self.id(owner)).await?)
    }

    /// The sole right, among all replicas and commands, to refresh this account.
    pub(super) async fn lease(&self, owner: &str, patience: Duration) -> Result<Option<Lease>, store::Error> {
        self.store.lease(&format!("account {}", self.id(owner)), patience).await
    }

    pub(super) async fn save_login(&self, owner: &str, login: Login) -> Result<(), OAuthError> {
        self.store.put(&self.id(owner), &self.signed_in(owner, login)).await?;
        if owner == GATEWAY {
            self.remove_old_login();
        }
        Ok(())
    }

    pub(super) fn login_in<'a>(&self, account: Option<&'a StoredAccount>) -> Result<&'a Login, OAuthError> {
        let unusable = |cause: &str| Err(OAuthError::InvalidGrant(cause.into()));
        let Some(account) = account else { return unusable(NOBODY) };
        let issuer = self.upstream.oauth().and_then(|oauth| oauth.issuer.as_ref());
        match (&account.access, account.ended()) {
            (_, Some(cause)) => unusable(cause),
            (Access::Login(login), _)
                if self.is_among(&login.servers)
                    && issuer.is_none_or(|it| config::is_same_issuer(it, &login.issuer)) =>
            {
                Ok(login)
            }
            _ => unusable("the stored sign-in is for another URL or issuer"),
        }
    }

    pub(super) fn secrets_in(&self, account: &StoredAccount) -> Result<OwnSecrets, OAuthError> {
        let secrets = || {
            let Access::Pasted { tokens, servers } = &account.access else { return None };
            let wanted = self.is_among(servers).then(|| self.upstream.caller_secrets())?.into_iter();
            let token = |stem: &String| tokens.get(stem).filter(|token| self.check_token(token).is_ok());
            wanted.map(|secret| Some((secret.stem.clone(), Secret::new(token(&secret.stem)?)))).collect()
        };
        secrets().ok_or_else(|| OAuthError::InvalidGrant("the stored token is for another URL or setting".into()))
    }

    /// A pasted token is outside text, which goes into a header, a variable or even a command line.
    pub fn check_token(&self, token: &str) -> Result<(), &'static str> {
        let is_inert = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~+/=".contains(&byte);
        if !(8..=8192).contains(&token.len()) {
            Err("a token has 8 to 8,192 characters")
        } else if !token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ') {
            Err("a token is one line of ASCII text")
        } else if self.upstream.embeds_caller_secrets() && (token.starts_with('-') || !token.bytes().all(is_inert)) {
            Err("a token for this server has only letters, digits and any of -_.~+/=, and does not start with -")
        } else {
            Ok(())
        }
    }

    fn is_among(&self, allowed: &[String]) -> bool {
        servers_of(&self.upstream).iter().all(|server| allowed.contains(server))
    }

    /// Moves an earlier release's `login-NAME.json` into the store, unless that has a newer sign-in. Each replica may
    /// have such a file. It goes only once the store has answered, so a crash at any point loses nothing.
    pub(super) async fn take_over_old_login(&self) -> Result<(), OAuthError> {
        let Some(oauth) = self.upstream.oauth() else { return Ok(()) };
        if let Some(SavedLogin { edition, login }) = oauth.old_login.read().map_err(OAuthError::refused)? {
            let access = login.map_or_else(|| Access::Ended(NOBODY.into()), |login| Access::Login(login.into()));
            let account = StoredAccount { edition, ..self.account(GATEWAY, access) };
            loop {
                let stored = self.get(GATEWAY).await?;
                if stored.as_ref().is_some_and(|stored| stored.record.edition >= edition)
                    || self.store.put_if(&account.id(), &account, stored.map(|it| it.version)).await?.is_some()
                {
                    break;
                }
            }
        }
        self.remove_old_login();
        Ok(())
    }

    fn remove_old_login(&self) {
        if let Some(Err(error)) = self.upstream.oauth().map(|oauth| oauth.old_login.remove()) {
            tracing::warn!(%error, "a sign-in is in the store now, and its old file still holds tokens: delete it");
        }
    }
}
