//! People sign in through the gateway, and act as themselves.

mod accounts;
pub mod administrators;
pub mod browser;
mod me;
mod operators;
pub mod provider;
mod sign_in;
mod tokens;

pub use self::{browser::*, provider::Provider};
use crate::rig::*;

/// A provider, and a gateway whose upstream `crm` has the tools `find` and `delete`.
pub struct Company {
    pub provider: Provider,
    pub rig: Rig,
    pub crm: Mock,
}

impl Company {
    pub async fn start(change: impl FnOnce(Setup) -> Setup) -> Company {
        let provider = Provider::start().await;
        let crm = Mock::builder(Era::Modern).tool("find").write_tool("delete").start();
        Company { rig: change(provider.gateway().upstream("crm", &crm)).start().await, provider, crm }
    }

    /// `ok`, or the reason for which a call with this credential is refused.
    pub async fn outcome(&self, credential: &str, tool: &str) -> String {
        let client = Client::new(Era::Modern, &self.rig.url("/mcp")).bearer(credential);
        let reply = client.call(&format!("crm__{tool}"), json!({})).await;
        if reply.json()["error"].is_null() { "ok".into() } else { reply.reason() }
    }
}

/// Checks the log, the rows, the status and every file in `data_dir`. Call it once the rows in question are stored.
pub async fn assert_nowhere(rig: &Rig, secrets: &[&str]) {
    let said = json!([rig.log(), rig.audit("").await, rig.admin("GET", "/api/v1/status").await.json()]).to_string();
    let files = files_under(&rig.dir().join(".toolweir")).into_iter().filter_map(|file| std::fs::read(file).ok());
    for bytes in files.chain([said.into_bytes()]) {
        for secret in secrets {
            assert!(memchr::memmem::find(&bytes, secret.as_bytes()).is_none(), "{secret} is kept in the clear");
        }
    }
}
