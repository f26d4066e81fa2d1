//! How a mock answers when no script says otherwise.

use serde_json::json;

use super::{Call, Era, Listener, meta_key};

impl Call {
    /// Does what the mock would have done with no script.
    pub async fn default(&self) {
        if self.id().is_null() || self.method().is_empty() {
            return;
        }
        let era = self.server.era;
        let revision = self.server.era.revision();
        let mut description = self.server.description.clone();
        let info = json!({"name": "mock", "version": "1"});
        if era == Era::Modern && self.params()["_meta"][meta_key("protocolVersion")] != revision {
            return self.refuse(400, -32602, "the protocol version is missing from _meta").await;
        }
        match (era, self.method()) {
            (Era::Legacy, "initialize") => {
                description["protocolVersion"] = json!(revision);
                description["serverInfo"] = info;
                self.result(description).await;
            }
            (Era::Modern, "server/discover") => {
                description["supportedVersions"] = json!([revision]);
                description["_meta"][meta_key("serverInfo")] = info;
                self.result(description).await;
            }
            (Era::Legacy, "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe") => {
                self.result(json!({})).await;
            }
            (Era::Modern, "subscriptions/listen") => self.subscribe().await,
            (_, "tools/list") => {
                let tools = self.server.state.lock().tools.clone();
                self.result(json!({"tools": tools})).await;
            }
            (_, "tools/call") => self.text(self.member(&["params", "arguments"]).unwrap_or("{}")).await,
            (_, "prompts/list") => self.result(json!({"prompts": []})).await,
            (_, "resources/list") => self.result(json!({"resources": []})).await,
            (_, "resources/templates/list") => self.result(json!({"resourceTemplates": []})).await,
            (Era::Modern, _) => self.refuse(404, -32601, "Method not found").await,
            (Era::Legacy, _) => self.error(-32601, "Method not found").await,
        }
    }

    async fn refuse(&self, status: u16, code: i64, message: &str) {
        self.head(status, &[("content-type", "application/json")]).await;
        self.error(code, message).await;
    }

    async fn subscribe(&self) {
        let meta = json!({meta_key("subscriptionId"): self.id()});
        let params = json!({"notifications": self.params()["notifications"], "_meta": meta});
        self.notify("notifications/subscriptions/acknowledged", params).await;
        let listener = Listener { out: self.out.clone(), session: None, subscription: Some(self.id().clone()) };
        self.server.state.lock().listeners.push(listener);
    }
}
