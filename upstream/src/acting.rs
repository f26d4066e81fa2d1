//! With whose credentials a command reaches an upstream.

use std::sync::Arc;

use config::{CallerSecrets, Config, ConnectBy, Holder};
use store::Store;

use crate::{
    common::{Failure, FailureKind},
    credentials::AccountBook,
    model::{Description, Owner, Peer},
    upstream::Upstream,
};

/// The default has only what is in the upstream's settings.
#[derive(Default)]
pub struct Acting {
    /// The gateway's sign-in, or people's accounts.
    pub book: Option<AccountBook>,
    /// Whom to be at a personal upstream.
    pub caller: Option<(Holder, CallerSecrets)>,
}

impl Acting {
    /// What the upstream knows the command by.
    pub(crate) const CALLER: &str = "command";

    /// As the gateway, or at a personal upstream as `name`: a key, or else a person's subject.
    pub fn new(config: &Config, upstream: &Arc<config::Upstream>, name: Option<&str>) -> Result<Self, store::Error> {
        let holder = name.filter(|name| upstream.is_personal() && !name.is_empty()).map(|name| {
            match config.keys.get(name).filter(|_| upstream.connect_by() != Some(ConnectBy::SigningIn)) {
                Some(key) => Holder::Key { name: key.name.clone(), actor: key.actor.clone() },
                None => Holder::Person(name.into()),
            }
        });
        let store = config.accounts_at(upstream).map(|_| Store::new(config)).transpose()?;
        Ok(Self {
            book: store.and_then(|store| AccountBook::new(config, upstream, &store)),
            caller: holder.map(|holder| (holder, config.caller_secrets.clone())),
        })
    }
}

impl Upstream {
    /// Opens the session that `acting` gets. Its owner is for [`Upstream::list`].
    pub async fn open_as(&self, acting: &Acting) -> Result<(Option<Owner>, Arc<Description>), Failure> {
        let caller = Arc::from(Acting::CALLER);
        if let Some((holder, secrets)) = &acting.caller {
            self.catch_up_with_store().await;
            self.set_caller_secrets(secrets);
            self.introduce(&caller, holder);
        }
        if !self.config().lists_by_caller() {
            return Ok((None, self.describe().await?));
        }
        let (Some(_), Some(sessions)) = (&acting.caller, self.backend.sessions()) else {
            let name = &self.config().name;
            let advice = format!(
                "each caller reaches it as itself: name a person or a key with `toolweir upstream test {name} --as`"
            );
            return Err(Failure::new(FailureKind::Unauthorized, advice, ""));
        };
        let identity = sessions.context.own_identity();
        let (owner, description) = self.open_for(Peer { caller: &caller, client: identity.client() }).await?;
        Ok((Some(owner), description))
    }
}
