//! What the API and the console share.

use std::sync::Arc;

use gateway::{Control, StartError};

use crate::{
    Endpoints, Problem,
    auth::{AdminTokenCache, WrongTokenCounter},
    console::Console,
    registry::Registry,
};

pub(crate) struct Admin {
    pub gateway: Arc<Control>,
    pub store: audit::Store,
    pub endpoints: Endpoints,
    pub tokens: AdminTokenCache,
    pub wrong_tokens: WrongTokenCounter,
    pub console: Console,
}

impl Admin {
    pub fn new(gateway: Arc<Control>, endpoints: Endpoints) -> Result<Self, StartError> {
        let config = gateway.config();
        let store = audit::Store::open(&config.audit, &config.server.data_dir)?;
        let tokens = AdminTokenCache::new(config)?;
        let wrong_tokens = WrongTokenCounter::default();
        Ok(Self { gateway, store, endpoints, tokens, wrong_tokens, console: Console::default() })
    }

    pub fn registry(&self) -> Registry {
        Registry::of(&self.gateway.config())
    }

    /// The row with this id. A malformed id is a 400, and an unknown one a 404.
    pub async fn audit_row(&self, id: &str) -> Result<audit::Row, Problem> {
        let id = id.parse()?;
        self.store.get(id).await?.ok_or_else(|| Problem::not_found(format_args!("no audit row has the id {id}")))
    }
}
