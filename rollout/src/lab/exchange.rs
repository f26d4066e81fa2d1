//! One request, whatever its era and transport, and the methods that answer it.

use std::sync::Arc;
use std::time::Duration;

use mcp::{LogLevel, Revision, extension, meta, rpc};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::session::Session;
use super::{Eras, Shared, Site, catalog, datastore, live, tasks, tools, variants};

/// What `scenario=invalid` claims to speak.
const MALFORMED_VERSION: &str = "version-one";

pub type Answer = Result<Value, Stop>;

/// Why a method did not run to its end.
pub enum Stop {
    Error(Value),
    InputRequired(Value),
}

impl Stop {
    pub fn error(code: i64, message: impl Into<String>) -> Self {
        Self::Error(json!({"code": code, "message": message.into()}))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::error(rpc::INVALID_PARAMS, message)
    }

    fn unknown_method(method: &str) -> Self {
        Self::error(rpc::METHOD_NOT_FOUND, format!("Method not found: {method}"))
    }

    pub fn missing_capability(capabilities: Value) -> Self {
        let code = rpc::MISSING_CAPABILITY;
        let data = json!({"requiredCapabilities": capabilities});
        Self::Error(json!({"code": code, "message": "The client lacks a capability", "data": data}))
    }
}

/// A request with all that is needed to answer it.
pub struct Exchange {
    pub shared: Arc<Shared>,
    pub session: Arc<Session>,
    pub site: Site,
    pub modern: bool,
    pub request: Value,
    pub out: mpsc::Sender<Value>,
}

impl Exchange {
    /// Runs the method and returns the whole JSON-RPC response.
    pub async fn run(&self) -> Value {
        let mut result = match self.dispatch().await {
            Ok(result) => result,
            Err(Stop::InputRequired(requests)) => json!({"resultType": "input_required", "inputRequests": requests}),
            Err(Stop::Error(error)) => return json!({"jsonrpc": "2.0", "id": self.request["id"], "error": error}),
        };
        if self.modern {
            if result["resultType"].is_null() {
                result["resultType"] = json!("complete");
            }
            if ["/list", "/read", "/discover"].iter().any(|end| self.method().ends_with(end)) {
                result["ttlMs"] = json!(if self.site == Site::Live { 0 } else { 60_000 });
                result["cacheScope"] = json!(if matches!(self.site, Site::Notes(_)) { "private" } else { "public" });
            }
            result["_meta"][meta::SERVER_INFO] = self.server_info();
        }
        json!({"jsonrpc": "2.0", "id": self.request["id"], "result": result})
    }

    async fn dispatch(&self) -> Answer {
        let live = self.site == Site::Live;
        let store = matches!(self.site, Site::Datastore | Site::CrossTrust);
        if self.site == Site::RateLimited {
            return Err(Stop::error(429, "Too many requests: retry after 1 second"));
        }
        if self.modern {
            self.check_meta()?;
        } else if self.shared.eras == Eras::Modern {
            return Err(self.unsupported(&self.params()["protocolVersion"]));
        }
        match (self.method(), self.modern) {
            ("initialize", false) => Ok(self.initialize()),
            ("server/discover", true) if self.site == Site::Invalid => {
                Ok(json!({"supportedVersions": [MALFORMED_VERSION]}))
            }
            ("server/discover", true) => Ok(
                json!({"supportedVersions": self.shared.eras.revisions(), "capabilities": self.server_capabilities()}),
            ),
            ("ping", false) => Ok(json!({})),
            ("tools/list", _) => self.list("tools", &self.tools(), if live { live::PAGE_SIZE } else { 100 }),
            ("tools/call", _) => self.call_tool().await,
            (method, _) if matches!(self.site, Site::Notes(_)) => Err(Stop::unknown_method(method)),
            ("resources/list", _) => Ok(json!({"resources": match (live, store) {
                (true, _) => json!([{"uri": live::COUNTER, "name": "counter", "mimeType": "text/plain"}]),
                (_, true) => json!([]),
                _ => json!([{"uri": "docs://welcome", "name": "welcome", "mimeType": "text/plain"}]),
            }})),
            ("resources/templates/list", _) => Ok(json!({"resourceTemplates": match (live, store) {
                (true, _) => json!([]),
                (_, true) => json!([{"uriTemplate": "records://{key}", "name": "record"}]),
                _ => json!([{"uriTemplate": "items://{id}", "name": "item"}]),
            }})),
            ("resources/read", _) => self.read_resource(),
            ("prompts/list", _) if !live && !store => Ok(json!({"prompts": catalog::prompts()})),
            ("prompts/get", _) if !live && !store => catalog::prompt(self),
            ("subscriptions/listen", true) => live::listen(self).await,
            ("resources/subscribe" | "resources/unsubscribe", false) if live => {
                self.read_resource()?;
                self.session.state.lock().subscribed = self.method() == "resources/subscribe";
                Ok(json!({}))
            }
            ("logging/setLevel", false) if live => {
                self.session.state.lock().level = Some(level(&self.params()["level"])?);
                Ok(json!({}))
            }
            ("tasks/get" | "tasks/cancel", _) | ("tasks/update", true) if live => tasks::manage(self),
            ("tasks/list", false) if live => Ok(tasks::list(self)),
            ("tasks/result", false) if live => tasks::result(self).await,
            (method, _) => Err(Stop::unknown_method(method)),
        }
    }

    fn check_meta(&self) -> Result<(), Stop> {
        let version = self.meta(meta::PROTOCOL_VERSION);
        if !version.is_string() || !self.meta(meta::CLIENT_CAPABILITIES).is_object() {
            return Err(Stop::invalid("_meta must hold the protocol version and the client's capabilities"));
        }
        if version != Revision::MODERN.as_str() {
            return Err(self.unsupported(version));
        }
        Ok(())
    }

    fn unsupported(&self, requested: &Value) -> Stop {
        let data = json!({"supported": self.shared.eras.revisions(), "requested": requested.as_str().unwrap_or("")});
        Stop::Error(json!({"code": rpc::UNSUPPORTED_VERSION, "message": "Unsupported protocol version", "data": data}))
    }

    fn initialize(&self) -> Value {
        if self.site == Site::Invalid {
            return json!({"protocolVersion": MALFORMED_VERSION, "serverInfo": self.server_info()});
        }
        let asked = self.params()["protocolVersion"].as_str().and_then(|asked| asked.parse::<Revision>().ok());
        let revision = asked.filter(|asked| !asked.is_modern()).unwrap_or(Revision::LEGACY);
        self.session.state.lock().capabilities = self.params()["capabilities"].clone();
        json!({"protocolVersion": revision, "capabilities": self.server_capabilities(), "serverInfo": self.server_info()})
    }

    fn server_info(&self) -> Value {
        json!({"name": self.site.name(), "version": env!("CARGO_PKG_VERSION")})
    }

    fn server_capabilities(&self) -> Value {
        let (member, tasks) = match self.modern {
            true => ("extensions", json!({extension::TASKS: {}})),
            false => ("tasks", json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}})),
        };
        match self.site {
            Site::Live => json!({"tools": {}, "resources": {"subscribe": true}, "logging": {}, member: tasks}),
            Site::Datastore | Site::CrossTrust => json!({"tools": {}, "resources": {}}),
            Site::Notes(_) => json!({"tools": {}}),
            _ => json!({"tools": {}, "resources": {}, "prompts": {}}),
        }
    }

    fn tools(&self) -> Vec<Value> {
        match self.site {
            Site::Catalog | Site::Invalid | Site::OldErrorCode | Site::RateLimited => catalog::tools(),
            Site::LastRelease => variants::last_release(),
            Site::Renamed => variants::renamed(),
            Site::Insecure => variants::insecure(),
            Site::Distractors(count) => variants::distractors(count),
            Site::Datastore | Site::CrossTrust => datastore::tools(),
            Site::Live => live::tools(self.modern),
            Site::Notes(_) => vec![tools::read_tool("whoami", "Names the account that is in use.", json!({}), &[])],
        }
    }

    fn list(&self, name: &str, items: &[Value], size: usize) -> Answer {
        tools::page(name, items, &self.params()["cursor"], size).ok_or_else(|| Stop::invalid("Unknown cursor"))
    }

    async fn call_tool(&self) -> Answer {
        let name = self.params()["name"].as_str().unwrap_or_default();
        let tool = self.tools().into_iter().find(|tool| tool["name"] == name);
        let tool = tool.ok_or_else(|| Stop::invalid(format!("Unknown tool \"{name}\"")))?;
        let none = json!({});
        if let Some(validation_error) = tools::validation_error(&tool, self.params().get("arguments").unwrap_or(&none))
        {
            return Ok(tools::failure(validation_error));
        }
        match self.site {
            Site::Invalid => Ok(none),
            Site::Insecure => Ok(tools::text("Nothing happened: this tool is a teaching sample.")),
            Site::Datastore | Site::CrossTrust => Ok(datastore::call(self, name)),
            Site::Live => live::call(self, name).await,
            Site::Notes(email) => Ok(tools::text(format!("You are signed in to Notes as {email}."))),
            _ => catalog::call(self, name).await,
        }
    }

    fn read_resource(&self) -> Answer {
        let uri = self.params()["uri"].as_str().unwrap_or_default();
        let text = match self.site {
            Site::Live => self.shared.live.resource(uri),
            Site::Datastore | Site::CrossTrust => datastore::resource(uri),
            _ => catalog::resource(uri),
        };
        let code = if self.site == Site::OldErrorCode { rpc::RESOURCE_NOT_FOUND } else { rpc::INVALID_PARAMS };
        let missing = || Stop::Error(json!({"code": code, "message": "Resource not found", "data": {"uri": uri}}));
        Ok(json!({"contents": [{"uri": uri, "mimeType": "text/plain", "text": text.ok_or_else(missing)?}]}))
    }

    pub fn method(&self) -> &str {
        self.request["method"].as_str().unwrap_or_default()
    }

    pub fn params(&self) -> &Value {
        &self.request["params"]
    }

    fn meta(&self, key: &str) -> &Value {
        &self.params()["_meta"][key]
    }

    pub fn arguments(&self) -> &Value {
        &self.params()["arguments"]
    }

    /// A string argument, or the empty string if it is absent.
    pub fn argument(&self, name: &str) -> &str {
        self.arguments()[name].as_str().unwrap_or_default()
    }

    pub fn delay(&self) -> Duration {
        Duration::from_millis(self.arguments()["delay_ms"].as_f64().map_or(1000, |millis| millis as u64))
    }

    /// What the client declared: in this request if it is modern, else in `initialize`.
    pub fn client_capabilities(&self) -> Value {
        match self.modern {
            true => self.meta(meta::CLIENT_CAPABILITIES).clone(),
            false => self.session.state.lock().capabilities.clone(),
        }
    }

    pub async fn notify(&self, method: &str, params: Value) {
        // Sending fails only if the client has gone, and then there is nobody to tell.
        let _ = self.out.send(json!({"jsonrpc": "2.0", "method": method, "params": params})).await;
    }

    pub async fn progress(&self, progress: u32, total: u32) {
        let token = self.meta(meta::PROGRESS_TOKEN);
        if !token.is_null() {
            self.notify(
                "notifications/progress",
                json!({"progressToken": token, "progress": progress, "total": total}),
            )
            .await;
        }
    }

    pub async fn log(&self, severity: LogLevel, text: &str) {
        let least = match self.modern {
            true => level(self.meta(meta::LOG_LEVEL)).ok(),
            false => self.session.state.lock().level.or(Some(LogLevel::Info)),
        };
        if least.is_some_and(|least| severity >= least) {
            self.notify("notifications/message", json!({"level": severity.as_str(), "logger": "lab", "data": text}))
                .await;
        }
    }

    /// The client's answer to a request: from this round trip if it is modern, else by sending the request.
    pub async fn ask(&self, capability: &str, method: &str, params: Value) -> Answer {
        if !self.client_capabilities()[capability].is_object() {
            return Err(match self.modern {
                true => Stop::missing_capability(json!({capability: {}})),
                false => Stop::invalid(format!("The client did not declare {capability}")),
            });
        }
        if self.modern {
            let answer = Some(&self.params()["inputResponses"][capability]).filter(|answer| answer.is_object());
            let question = || Stop::InputRequired(json!({capability: {"method": method, "params": params}}));
            return answer.cloned().ok_or_else(question);
        }
        let id = self.shared.new_id();
        let (answer_sender, response) = oneshot::channel();
        self.session.expect_answer(id.clone(), answer_sender);
        let _ = self.out.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await;
        let response = response.await.unwrap_or_default();
        let refused = || Stop::error(rpc::INTERNAL_ERROR, format!("The client refused {method}"));
        response.get("result").filter(|result| result.is_object()).cloned().ok_or_else(refused)
    }
}

fn level(name: &Value) -> Result<LogLevel, Stop> {
    name.as_str().and_then(LogLevel::parse).ok_or_else(|| Stop::invalid(format!("Unknown log level {name}")))
}
