//! The lab over Streamable HTTP, and its plain HTTP paths.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::header::{HOST, ORIGIN, RETRY_AFTER};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use mcp::{Message, Revision, headers, rpc};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::session::{self, Session, refusal};
use super::{Eras, MAX_MESSAGE, Shared, Site, catalog, oauth, sign_in};

/// Beyond this many sessions, the oldest is closed.
const MAX_SESSIONS: usize = 4096;
const MAX_DELAY_MS: u64 = 600_000;

#[derive(Clone)]
pub struct App {
    pub shared: Arc<Shared>,
    sessions: Arc<Mutex<BTreeMap<String, Arc<Session>>>>,
}

/// A status, and the JSON-RPC error that goes with it.
type Refused = (StatusCode, Json<Value>);

pub fn router(shared: Arc<Shared>, address: SocketAddr) -> Router {
    let servers = ["/mcp", "/mcp-b", "/mcp-live", "/secure/mcp", "/notes/mcp"].into_iter();
    servers
        .fold(Router::new(), |router, path| router.route(path, any(endpoint)).route(&format!("{path}/"), any(endpoint)))
        .nest("/rest", super::billing::router())
        .route("/health", any(async || Json(json!({"status": "ok"}))))
        .route("/slow", any(slow))
        .route("/error", any(async || (StatusCode::INTERNAL_SERVER_ERROR, "Failed on request.\n")))
        .route("/status/{code}", any(status))
        .route("/oauth/token", post(oauth::token))
        .route("/.well-known/mcp.json", get(discovery))
        .route("/.well-known/oauth-authorization-server", get(oauth::issuer_metadata))
        .route("/.well-known/oauth-protected-resource/secure/mcp", get(oauth::resource_metadata))
        .merge(sign_in::routes())
        .layer(DefaultBodyLimit::max(MAX_MESSAGE))
        .layer(from_fn(move |request, next| guard(address, request, next)))
        .with_state(App { shared, sessions: Arc::default() })
}

/// Refuses requests from foreign web pages, also those that use DNS rebinding to reach loopback.
async fn guard(address: SocketAddr, request: Request, next: Next) -> Response {
    let local = |value: &HeaderValue| Uri::try_from(value.as_bytes()).is_ok_and(|uri| config::is_loopback(&uri));
    let headers = request.headers();
    let allowed = |name| headers.get(name).is_none_or(local);
    if !allowed(ORIGIN) || (address.ip().is_loopback() && !allowed(HOST)) {
        return (StatusCode::FORBIDDEN, "The lab serves no foreign Origin or Host.\n").into_response();
    }
    next.run(request).await
}

async fn endpoint(State(app): State<App>, method: Method, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    if uri.path().starts_with("/secure")
        && let Some(challenge) = oauth::challenge(&app.shared, &headers)
    {
        return challenge;
    }
    let site = if uri.path().starts_with("/notes") {
        let Some(person) = sign_in::holder(&app.shared, &headers) else {
            return oauth::unauthorized(&headers, "/notes/mcp");
        };
        Ok(Site::Notes(person.email))
    } else {
        Site::of(&uri)
    };
    match (site, method) {
        (Err(error), _) => (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
        (Ok(Site::RateLimited), _) => {
            (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], "Too many requests.\n").into_response()
        }
        (Ok(site), Method::POST) if Message::is_batch(&body) => app.batch(site, &headers, &body).into_response(),
        (Ok(site), Method::POST) => app.post(site, &headers, &body).await.into_response(),
        (Ok(Site::Live), Method::GET) if app.shared.eras != Eras::Modern => app.listen(&headers).into_response(),
        (Ok(_), Method::DELETE) if app.shared.eras != Eras::Modern => {
            let ended = session_id(&headers).and_then(|id| app.sessions.lock().remove(id));
            ended.inspect(|session| session.close()).map_or(StatusCode::NOT_FOUND, |_| StatusCode::OK).into_response()
        }
        _ => StatusCode::METHOD_NOT_ALLOWED.into_response(),
    }
}

impl App {
    async fn post(&self, site: Site, headers: &HeaderMap, body: &[u8]) -> Result<Response, Refused> {
        let (message, request) = session::parse(body).map_err(|error| (StatusCode::BAD_REQUEST, Json(error)))?;
        let modern = self.check_headers(headers, &message, &request)?;
        let sessionless = modern || self.shared.eras == Eras::Modern;
        let opens = !sessionless && request["method"] == "initialize";
        let session = if sessionless || opens { Arc::default() } else { self.session(site, headers)? };
        let (out, mut messages) = mpsc::channel(16);
        session.receive(&self.shared, site, modern, request, out);

        let Some(first) = messages.recv().await else { return Ok(StatusCode::ACCEPTED.into_response()) };
        if first.get("method").is_some() {
            return Ok(events(Some(first), messages));
        }
        let status = match first["error"]["code"].as_i64().filter(|_| sessionless) {
            Some(rpc::METHOD_NOT_FOUND) if message.method_name() != "tools/call" => StatusCode::NOT_FOUND,
            Some(rpc::MISSING_CAPABILITY | rpc::UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        };
        let id = opens.then(|| [(headers::SESSION_ID, self.register_session(session))]);
        Ok((status, id, Json(first)).into_response())
    }

    /// Checks the MCP headers against the body, and returns whether the request is modern.
    fn check_headers(&self, headers: &HeaderMap, message: &Message, request: &Value) -> Result<bool, Refused> {
        let refuse = |code, why: &str| (StatusCode::BAD_REQUEST, Json(refusal(&request["id"], code, why)));
        let mismatch = |error: headers::Mismatch| refuse(rpc::HEADER_MISMATCH, &error.to_string());
        let header = headers::single(headers, &headers::PROTOCOL_VERSION).map_err(mismatch)?;
        let claimed = session::claimed_revision(request, self.shared.eras);
        let revision = header.map(|header| header.parse().ok().filter(|revision| self.shared.eras.serves(*revision)));
        if claimed.is_none() && revision == Some(None) && self.shared.eras != Eras::Modern {
            return Err(refuse(rpc::INVALID_REQUEST, "Unsupported MCP-Protocol-Version"));
        }
        let modern = claimed.is_some() || revision == Some(Some(Revision::MODERN));
        if modern && message.id().is_some() {
            let capabilities = &request["params"]["_meta"][mcp::meta::CLIENT_CAPABILITIES];
            if claimed.is_none() || !capabilities.is_object() {
                return Err(refuse(rpc::INVALID_PARAMS, "_meta lacks the protocol version or the capabilities"));
            }
            if claimed.and_then(Value::as_str) != header {
                return Err(refuse(rpc::HEADER_MISMATCH, "MCP-Protocol-Version does not match the body"));
            }
            headers::check(headers, message, true).map_err(mismatch)?;
        }
        Ok(modern)
    }

    /// A batch of 2025-03-26. Its responses come as events.
    fn batch(&self, site: Site, headers: &HeaderMap, body: &[u8]) -> Result<Response, Refused> {
        let malformed = |error| (StatusCode::BAD_REQUEST, Json(error));
        let parts =
            Message::split_batch(body).map_err(|error| malformed(refusal(&Value::Null, error.code(), error)))?;
        let parts = parts.into_iter().map(|part| session::parse(part.as_bytes()));
        let parts = parts.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
        let asks = parts.iter().any(|(message, _)| message.id().is_some() && !message.is_response());
        let session = self.session(site, headers)?;
        let (out, messages) = mpsc::channel(16);
        parts.into_iter().for_each(|(_, part)| session.receive(&self.shared, site, false, part, out.clone()));
        Ok(if asks { events(None, messages) } else { StatusCode::ACCEPTED.into_response() })
    }

    fn listen(&self, headers: &HeaderMap) -> Result<Response, Refused> {
        let (out, messages) = mpsc::channel(16);
        self.session(Site::Live, headers)?.stream_updates(&self.shared, out);
        Ok(events(None, messages))
    }

    /// Only the live server insists on a session. The others use one just to find a request to cancel.
    fn session(&self, site: Site, headers: &HeaderMap) -> Result<Arc<Session>, Refused> {
        let refuse = |status, why| Err((status, Json(refusal(&Value::Null, rpc::INVALID_REQUEST, why))));
        match session_id(headers).map(|id| self.sessions.lock().get(id).cloned()) {
            Some(Some(session)) => Ok(session),
            _ if site != Site::Live => Ok(Arc::default()),
            Some(None) => refuse(StatusCode::NOT_FOUND, "Unknown session: initialize again"),
            None => refuse(StatusCode::BAD_REQUEST, "Mcp-Session-Id is missing"),
        }
    }

    fn register_session(&self, session: Arc<Session>) -> String {
        let id = self.shared.new_id();
        let mut sessions = self.sessions.lock();
        if sessions.len() >= MAX_SESSIONS {
            sessions.pop_first().inspect(|(_, oldest)| oldest.close());
        }
        sessions.insert(id.clone(), session);
        id
    }
}

fn session_id(headers: &HeaderMap) -> Option<&str> {
    headers.get(headers::SESSION_ID)?.to_str().ok()
}

fn events(first: Option<Value>, mut rest: mpsc::Receiver<Value>) -> Response {
    let messages = stream::iter(first).chain(stream::poll_fn(move |context| rest.poll_recv(context)));
    let events = messages.map(|message| Ok::<_, Infallible>(Event::default().data(message.to_string())));
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

#[derive(Deserialize)]
struct Delay {
    ms: Option<u64>,
}

async fn slow(Query(delay): Query<Delay>) -> Response {
    let millis = delay.ms.unwrap_or(1000);
    if millis > MAX_DELAY_MS {
        return (StatusCode::BAD_REQUEST, format!("ms is at most {MAX_DELAY_MS}.\n")).into_response();
    }
    tokio::time::sleep(Duration::from_millis(millis)).await;
    Json(json!({"status": "ok", "delayed_ms": millis})).into_response()
}

async fn status(Path(code): Path<u16>) -> Result<StatusCode, (StatusCode, &'static str)> {
    let status = StatusCode::from_u16(code).ok().filter(|_| (200..600).contains(&code));
    status.ok_or((StatusCode::BAD_REQUEST, "The status is from 200 to 599.\n"))
}

async fn discovery(headers: HeaderMap) -> Json<Value> {
    let summary = |tool: Value| json!({"name": tool["name"], "description": tool["description"]});
    Json(json!({
        "name": Site::Catalog.name(),
        "description": "Small MCP servers for demos, rollout checks and tests.",
        "endpoint": format!("{}/mcp", oauth::origin(&headers)),
        "transports": ["streamable-http"],
        "auth": {"type": "none"},
        "tools": catalog::tools().into_iter().map(summary).collect::<Vec<_>>(),
    }))
}
