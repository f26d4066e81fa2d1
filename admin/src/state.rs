//! What the API and the console share.

use std::{net::SocketAddr, sync::Arc};

use config::clients::reachable;
use gateway::{Control, StartError};

use crate::{
    Endpoints, Problem,
    auth::{AdminTokenCache, Role, WrongTokenCounter},
    console::Console,
    form::Forms,
    registry::Registry,
};

pub(crate) struct Admin {
    pub gateway: Arc<Control>,
    pub store: audit::Store,
    /// Where the MCP listener and the admin listener are bound.
    bound: (SocketAddr, SocketAddr),
    pub tokens: AdminTokenCache,
    pub wrong_tokens: WrongTokenCounter,
    pub console: Console,
    pub forms: Forms,
}

impl Admin {
    pub fn new(gateway: Arc<Control>, bound: (SocketAddr, SocketAddr)) -> Result<Self, StartError> {
        let config = gateway.config();
        let control = gateway.clone();
        let store =
            audit::Store::open(&config.audit, &config.server.data_dir)?.with_renamed(move || control.view().renamed());
        let tokens = AdminTokenCache::new(config)?;
        let wrong_tokens = WrongTokenCounter::default();
        Ok(Self { gateway, store, bound, tokens, wrong_tokens, console: Console::default(), forms: Forms::default() })
    }

    /// The URLs of both listeners, which follow their TLS settings.
    pub fn endpoints(&self) -> Endpoints {
        let (mcp, admin) = self.bound;
        let admin_certificate = self.gateway.admin_tls().borrow().as_ref().map(|tls| tls.fingerprint.to_string());
        Endpoints {
            mcp: self.gateway.config().server.endpoint_at(mcp),
            admin: format!("{}://{}", if admin_certificate.is_some() { "https" } else { "http" }, reachable(admin)),
            admin_certificate,
        }
    }

    /// The console's origin, as browsers see it.
    pub fn console_url(&self) -> String {
        self.gateway.config().admin.public_url.clone().unwrap_or_else(|| self.endpoints().admin)
    }

    pub fn registry(&self) -> Registry {
        Registry::of(&self.gateway.config())
    }

    /// The audit log as `role` may read it.
    pub fn log(&self, role: Role) -> audit::Store {
        match role {
            Role::Admin => self.store.clone(),
            Role::Viewer => self.store.for_viewer(),
        }
    }

    /// The row with this id. A malformed id is a 400, and an unknown one a 404.
    pub async fn audit_row(&self, role: Role, id: &str) -> Result<audit::Row, Problem> {
        let id = id.parse()?;
        self.log(role).get(id).await?.ok_or_else(|| Problem::not_found(format_args!("no audit row has the id {id}")))
    }
}
