//! An HTTP server of either era. The name of a tool says how it behaves.

use std::{collections::HashMap, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Era {
    #[default]
    Modern,
    Legacy,
}

#[derive(Default)]
pub struct State {
    pub era: Era,
    /// Answers everything with this status.
    pub outage: Option<u16>,
    /// Answers an unknown session with 400 and the request's id, in place of 404.
    pub sloppy: bool,
    /// Each session's GET stream.
    pub sessions: HashMap<String, Option<Events>>,
    pub connections: usize,
    /// What was accepted, with its headers. A GET or DELETE stands as a message of that method.
    pub seen: Vec<(Value, HeaderMap)>,
    /// The replies that are being held open, with their requests' ids.
    pub held: Vec<(Value, Events)>,
}

#[derive(Clone)]
pub struct Events(pub mpsc::Sender<String>);

impl Events {
    pub fn send(&self, message: Value) {
        self.0.try_send(format!("data: {message}\n\n")).unwrap();
    }
}

pub struct Mock {
    pub address: SocketAddr,
    pub state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

impl Mock {
    pub async fn start(era: Era) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State { era, ..State::default() }));
        Self { address, state: state.clone(), _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, state))) }
    }

    pub fn url(&self) -> http::Uri {
        format!("http://{}/mcp", self.address).parse().unwrap()
    }

    pub fn config(&self) -> config::Upstream {
        toolweir_upstream::Client::url(self.url(), HeaderMap::new())
    }

    pub fn seen(&self, method: &str) -> Vec<(Value, HeaderMap)> {
        self.state.lock().seen.iter().filter(|(message, _)| message["method"] == method).cloned().collect()
    }

    pub fn count(&self, method: &str) -> usize {
        self.seen(method).len()
    }

    /// The GET stream of the session that last sent `method`.
    pub fn stream_of(&self, method: &str) -> Events {
        let (_, headers) = self.seen(method).pop().unwrap();
        self.state.lock().sessions[headers["mcp-session-id"].to_str().unwrap()].clone().unwrap()
    }
}

pub fn result(id: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

fn error(id: &Value, code: i64) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no"}})
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        state.lock().connections += 1;
        let state = state.clone();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let state = state.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await?.to_bytes();
                let message = serde_json::from_slice(&body).unwrap_or_else(|_| json!({"method": head.method.as_str()}));
                Ok::<_, hyper::Error>(state.lock().answer(head.uri.path(), message, head.headers))
            }
        });
        let socket = hyper_util::rt::TokioIo::new(socket);
        connections.spawn(hyper::server::conn::http1::Builder::new().serve_connection(socket, service));
    }
}

fn plain(status: u16, body: impl ToString) -> Reply {
    let reply = Response::builder().status(status).header("content-type", "application/json;charset=UTF-8");
    reply.body(Full::from(body.to_string()).boxed_unsync()).unwrap()
}

fn with(mut reply: Reply, name: &'static str, value: &str) -> Reply {
    reply.headers_mut().insert(name, value.parse().unwrap());
    reply
}

fn stream(opening: &str) -> (Events, Reply) {
    let (sender, mut receiver) = mpsc::channel(64);
    sender.try_send(opening.to_owned()).unwrap();
    let frames = futures_util::stream::poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|text| text.map(|text: String| Ok(Frame::data(Bytes::from(text)))))
    });
    (Events(sender), with(Response::new(StreamBody::new(frames).boxed_unsync()), "content-type", "text/event-stream"))
}

impl State {
    fn answer(&mut self, path: &str, message: Value, headers: HeaderMap) -> Reply {
        let id = &message["id"];
        let method = message["method"].as_str().unwrap_or_default();
        let session = headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
        let is_known = session.as_ref().is_some_and(|session| self.sessions.contains_key(session));
        match (self.outage, self.era) {
            (Some(status), _) => return plain(status, ""),
            _ if path == "/moved" => return with(plain(307, ""), "location", "/mcp"),
            (_, Era::Modern) if !headers.contains_key("mcp-method") => return plain(400, error(id, -32020)),
            (_, Era::Legacy) if method == "initialize" || is_known => {}
            (_, Era::Legacy) if session.is_some() && !self.sloppy => return plain(404, ""),
            (_, Era::Legacy) => return plain(400, error(id, -32000)),
            (_, Era::Modern) => {}
        }
        self.seen.push((message.clone(), headers.clone()));
        let capabilities = json!({"tools": {"listChanged": true}, "resources": {"subscribe": true}, "logging": {}});
        match method {
            "server/discover" => {
                plain(200, result(id, json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})))
            }
            "initialize" => {
                let session = format!("s{}", self.seen.len());
                self.sessions.insert(session.clone(), None);
                let agreed = json!({"protocolVersion": "2025-06-18", "capabilities": capabilities});
                with(plain(200, result(id, agreed)), "mcp-session-id", &session)
            }
            "GET" => {
                let (events, reply) = stream(":\n\n");
                match headers.get("last-event-id") {
                    Some(id) => events.send(result(&id.to_str().unwrap().parse().unwrap(), json!({"resumed": true}))),
                    None => _ = self.sessions.insert(session.unwrap(), Some(events)),
                }
                reply
            }
            "subscriptions/listen" => {
                let (events, reply) = stream(":\n\n");
                events.send(notification("notifications/subscriptions/acknowledged", json!({})));
                self.held.push((message["params"]["notifications"].clone(), events));
                reply
            }
            "tools/list" => plain(200, result(id, page(message["params"]["cursor"].as_str()))),
            "resources/list" => plain(200, result(id, json!({"resources": [], "nextCursor": "again"}))),
            "tools/call" => self.run(id, message["params"]["name"].as_str().unwrap(), session),
            _ if id.is_null() || method.is_empty() => plain(202, ""),
            _ => plain(200, result(id, json!({}))),
        }
    }

    fn run(&mut self, id: &Value, tool: &str, session: Option<String>) -> Reply {
        let done = result(id, json!({"session": session}));
        match tool {
            "json" => plain(200, done),
            "sse" => {
                let (events, reply) = stream("id: first\ndata:\n\n");
                events.send(notification("notifications/progress", json!({"progressToken": id, "progress": 1})));
                events.send(done);
                // As many servers do, it ends the stream a moment after the response.
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                    drop(events);
                });
                reply
            }
            "hold" => {
                let (events, reply) = stream(":\n\n");
                self.held.push((id.clone(), events));
                reply
            }
            "hang-up" => stream(&format!("id: {id}\nretry: 30\ndata:\n\n")).1,
            "cut" => stream("data: {\"jsonrpc\":").1,
            "garbage" => plain(200, "<html>"),
            "wrong-id" => plain(200, result(&json!("other"), json!({}))),
            "huge" => plain(200, result(id, json!({"text": "x".repeat(2 << 20)}))),
            "endless" => stream(&format!("data: {}", "x".repeat(2 << 20))).1,
            "bad-params" => plain(400, error(id, -32602)),
            "elsewhere" => with(plain(307, ""), "location", "http://127.0.0.1:0/mcp"),
            status => with(plain(status.parse().unwrap(), ""), "retry-after", "7"),
        }
    }
}

fn page(cursor: Option<&str>) -> Value {
    match cursor {
        None => json!({"tools": [{"name": "a"}], "nextCursor": "", "ttlMs": 9000}),
        Some(_) => json!({"tools": [{"name": "b"}], "nextCursor": null, "ttlMs": 1}),
    }
}
