//! An upstream that costs far less than anything in front of it: it finds a request's method and id, and copies nothing.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::payload;
use crate::scenarios::{Era, Scenario, Transport};

pub struct Mock {
    scenario: &'static Scenario,
    /// Each method, and its response from the id on.
    answers: Vec<(&'static str, Bytes)>,
    /// What every operation of the REST API answers.
    rest_body: Bytes,
    /// How many requests' spans have arrived. The mock doubles as an OTLP collector.
    spans: AtomicUsize,
}

impl Mock {
    pub fn new(scenario: &'static Scenario) -> &'static Self {
        let era = scenario.upstream;
        let capabilities = json!({"tools": {}, "resources": {}});
        let opening = match era {
            Era::Modern => {
                let description = json!({"supportedVersions": [era.revision()], "capabilities": capabilities});
                ("server/discover", payload::cacheable(era, description))
            }
            Era::Legacy => {
                let info = json!({"name": "bench", "version": "1"});
                (
                    "initialize",
                    json!({"protocolVersion": era.revision(), "capabilities": capabilities, "serverInfo": info}),
                )
            }
        };
        let results: [(_, Value); _] = [
            ("tools/call", payload::result(scenario)),
            ("resources/read", payload::result(scenario)),
            ("tools/list", payload::tools(scenario)),
            (
                "resources/list",
                payload::cacheable(era, json!({"resources": [{"uri": payload::URI, "name": "report"}]})),
            ),
            ("resources/templates/list", payload::cacheable(era, json!({"resourceTemplates": []}))),
            ("ping", json!({})),
            opening,
        ];
        let tail = |result| format!(r#","result":{}}}"#, scenario.result.write(&result)).into();
        let answers = results.map(|(method, result)| (method, tail(result))).into();
        Box::leak(Box::new(Self {
            scenario,
            answers,
            rest_body: scenario.result.rest_body().into(),
            spans: AtomicUsize::new(0),
        }))
    }

    /// The response's pieces; none for a notification.
    fn answer(&self, request: &[u8]) -> Option<[Bytes; 2]> {
        const UNKNOWN: &[u8] = br#","error":{"code":-32601,"message":"Method not found"}}"#;
        const NO_RESOURCE: &[u8] = br#","error":{"code":-32602,"message":"Resource not found"}}"#;
        let method = scalar(request, br#""method":"#)?;
        let method = method.get(1..method.len() - 1).filter(|method| !method.starts_with(b"notifications/"))?;
        let head = [br#"{"jsonrpc":"2.0","id":"#, scalar(request, br#""id":"#)?].concat();
        if method == b"resources/read" && scalar(request, br#""uri":"#)? != json!(payload::URI).to_string().as_bytes() {
            return Some([head.into(), Bytes::from_static(NO_RESOURCE)]);
        }
        let known = self.answers.iter().find(|(name, _)| name.as_bytes() == method);
        Some([head.into(), known.map_or(Bytes::from_static(UNKNOWN), |(_, tail)| tail.clone())])
    }

    pub fn serve_stdio(&self) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, std::io::stdin());
        let mut output = BufWriter::new(std::io::stdout());
        let mut line = Vec::new();
        while input.read_until(b'\n', &mut line)? > 0 {
            if let Some([head, tail]) = self.answer(&line) {
                [&head[..], &tail, b"\n"].into_iter().try_for_each(|piece| output.write_all(piece))?;
            }
            if !input.buffer().contains(&b'\n') {
                output.flush()?;
            }
            line.clear();
        }
        Ok(())
    }

    pub async fn serve_http(&'static self, address: SocketAddr) -> Result<()> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(8192)?;
        loop {
            let (socket, _) = listener.accept().await?;
            socket.set_nodelay(true)?;
            let service = service_fn(|request| self.respond(request));
            tokio::spawn(http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(socket), service));
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> hyper::Result<Response<Pieces>> {
        let mut response = Response::new(Pieces::default());
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let whole = |text: String| Ok(Response::new(Pieces { pieces: [text.into()].into(), chunked: false }));
        match (head.method, head.uri.path()) {
            (Method::GET, "/jwks") => return whole(crate::jwt::keys()),
            (Method::GET, "/openapi.json") => return whole(payload::description(self.scenario).to_string()),
            (Method::GET, path) if path.starts_with("/rest/") => {
                response.body_mut().pieces.push_back(self.rest_body.clone());
                response.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
                return Ok(response);
            }
            (Method::GET, "/v1/traces") => return whole(self.spans.load(Relaxed).to_string()),
            (Method::POST, "/v1/traces" | "/v1/metrics") => {
                self.spans.fetch_add(memchr::memmem::find_iter(&body, "toolweir.audit_id").count(), Relaxed);
                return Ok(response);
            }
            (Method::POST, _) => {}
            _ => {
                *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
                return Ok(response);
            }
        }
        let Some([head, tail]) = self.answer(&body) else {
            *response.status_mut() = StatusCode::ACCEPTED;
            return Ok(response);
        };
        let token =
            (self.scenario.transport == Transport::Sse).then(|| scalar(&body, br#""progressToken":"#)).flatten();
        *response.body_mut() = match token {
            Some(token) => Pieces { pieces: events(token, &head, &tail), chunked: true },
            None => Pieces { pieces: [head, tail].into(), chunked: false },
        };
        let kind = if token.is_some() { "text/event-stream" } else { "application/json" };
        response.headers_mut().insert(http::header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if self.scenario.upstream == Era::Legacy {
            response.headers_mut().insert("mcp-session-id", HeaderValue::from_static("bench-session"));
        }
        Ok(response)
    }
}

fn events(token: &[u8], head: &[u8], tail: &[u8]) -> VecDeque<Bytes> {
    const START: &[u8] = br#"data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"#;
    let progress = |step| [START, token, br#","progress":"#, &[b'1' + step as u8], b"}}\n\n"].concat().into();
    (0..payload::PROGRESS_EVENTS).map(progress).chain([[b"data: ", head, tail, b"\n\n"].concat().into()]).collect()
}

/// The number or comma-free string after the first `name`, which is enough for the requests of a benchmark.
pub fn scalar<'j>(json: &'j [u8], name: &[u8]) -> Option<&'j [u8]> {
    let rest = &json[memchr::memmem::find(json, name)? + name.len()..];
    Some(rest[..memchr::memchr2(b',', b'}', rest)?].trim_ascii()).filter(|value| !value.is_empty())
}

#[derive(Default)]
pub struct Pieces {
    pub pieces: VecDeque<Bytes>,
    pub chunked: bool,
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.pieces.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        match self.chunked {
            true => SizeHint::default(),
            false => SizeHint::with_exact(self.pieces.iter().map(|piece| piece.len() as u64).sum()),
        }
    }
}
