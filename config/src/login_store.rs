//! What `toolweir upstream login` leaves in `data_dir`: one file for each upstream.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    files::{self, Locked},
    store::{VERSION, decode, encode},
};

/// A sign-in, with all that renewing it takes. It has no `Debug`, since it holds tokens.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// Differs from one sign-in to the next, and outlasts refreshes.
    pub id: String,
    /// The only URLs that may be sent its tokens.
    pub servers: Vec<String>,
    pub resource: Option<String>,
    pub issuer: String,
    pub token_url: String,
    pub client_id: String,
    /// The secret of a client that registered itself. A configured secret is not copied here.
    pub client_secret: Option<String>,
    pub secret_in_body: bool,
    pub tokens: Tokens,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub obtained: SystemTime,
    pub expires: Option<SystemTime>,
}

/// Orders the states of one upstream's sign-in, among replicas too.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct LoginVersion {
    /// When someone signed in or out, in milliseconds since 1970.
    since: i64,
    refreshes: u64,
    /// Whether the last refresh left the refresh token as it was, so that using it twice does no harm.
    keeps_refresh_token: bool,
}

/// The state of one upstream's sign-in: signed in or signed out, with a version that replicas compare.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standing {
    #[serde(default)]
    edition: LoginVersion,
    login: Option<Login>,
}

impl Standing {
    /// A key by which states are ordered: the higher is the newer.
    pub fn rank(&self) -> impl Ord {
        (self.edition, self.login.as_ref().map(|login| login.tokens.obtained))
    }

    fn followed_by(&self, login: Option<&Login>) -> Self {
        let LoginVersion { since, refreshes, .. } = self.edition;
        let edition = match self.login.as_ref().zip(login).filter(|(old, new)| old.id == new.id) {
            Some((old, new)) => LoginVersion {
                since,
                refreshes: refreshes + 1,
                keeps_refresh_token: old.tokens.refresh == new.tokens.refresh,
            },
            None => LoginVersion {
                since: jiff::Timestamp::now().as_millisecond().max(since + 1),
                ..LoginVersion::default()
            },
        };
        Self { edition, login: login.cloned() }
    }
}

#[derive(Serialize, Deserialize)]
struct Format {
    version: u32,
    /// Whether another replica made it.
    #[serde(default)]
    adopted: bool,
    #[serde(flatten)]
    standing: Standing,
}

/// The file that holds one upstream's sign-in.
#[derive(Debug, Clone, PartialEq)]
pub struct LoginStore {
    data_dir: PathBuf,
    file: String,
}

impl LoginStore {
    /// The store of `upstream` in `data_dir`. Nothing is read yet.
    pub fn new(data_dir: &Path, upstream: &str) -> Self {
        Self { data_dir: data_dir.into(), file: format!("login-{upstream}.json") }
    }

    /// Where the sign-in is kept. The file may not exist.
    pub fn path(&self) -> PathBuf {
        self.data_dir.join(&self.file)
    }

    /// The sign-in, or `None` if nobody is signed in.
    pub fn read(&self) -> Result<Option<Login>, Error> {
        Ok(self.standing()?.and_then(|(standing, _)| standing.login))
    }

    /// The stored state, and whether it may be refreshed without asking other replicas: it is no copy of another's, or
    /// its refresh token can be used twice. `None` if nobody has ever signed in.
    pub fn standing(&self) -> Result<Option<(Standing, bool)>, Error> {
        let file = decode::<Format>(&self.path(), &files::read_or_empty(&self.path())?)?;
        Ok(file.map(|Format { standing, adopted, .. }| {
            let may_refresh_alone = !adopted || standing.edition.keeps_refresh_token;
            (standing, may_refresh_alone)
        }))
    }

    /// Stores another replica's state, if it is newer than what is here.
    pub fn adopt(&self, standing: Standing) -> Result<(), Error> {
        let is_newer = || self.standing().map(|ours| ours.is_none_or(|(ours, _)| standing.rank() > ours.rank()));
        if !is_newer()? {
            return Ok(());
        }
        let lock = self.lock()?;
        if is_newer()? { lock.write(standing, true) } else { Ok(()) }
    }

    /// Waits until no other process is changing the login. A refresh token may work only once, so a refresh holds this.
    pub fn lock(&self) -> Result<LoginLock, Error> {
        Ok(LoginLock { file: Locked::private(&self.data_dir, &self.file)?, store: self.clone() })
    }
}

/// The sole right to change one upstream's sign-in, until it is saved or dropped.
pub struct LoginLock {
    file: Locked,
    store: LoginStore,
}

impl LoginLock {
    /// Stores a sign-in, or with `None` signs out. Returns once it is on disk.
    pub fn save(self, login: Option<&Login>) -> Result<(), Error> {
        // A new sign-in is the way to replace a damaged file.
        match self.store.standing().ok().flatten() {
            Some((before, _)) if before.login.as_ref() == login => Ok(()),
            before => self.write(before.unwrap_or_default().0.followed_by(login), false),
        }
    }

    fn write(self, standing: Standing, adopted: bool) -> Result<(), Error> {
        self.file.replace(&encode(&self.store.path(), &Format { version: VERSION, adopted, standing })?)
    }
}
