//! What the API's handlers share.

use std::sync::Arc;

use gateway::{Gateway, StartError};

use crate::{Endpoints, auth::Tokens, console::Console};

pub(crate) struct Admin {
    pub gateway: Arc<Gateway>,
    pub store: audit::Store,
    pub endpoints: Endpoints,
    pub tokens: Tokens,
    pub console: Console,
}

impl Admin {
    pub fn new(gateway: Arc<Gateway>, endpoints: Endpoints) -> Result<Self, StartError> {
        let config = gateway.config();
        let store = audit::Store::open(&config.audit, &config.server.data_dir)?;
        Ok(Self { gateway, store, endpoints, tokens: Tokens::new(config)?, console: Console::default() })
    }
}
