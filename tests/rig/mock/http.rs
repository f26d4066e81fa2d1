//! The mock over Streamable HTTP and old HTTP+SSE.

use std::io;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::{Era, Frame, Listener, Seen, Server, Transport};

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";

pub(super) async fn serve(server: Arc<Server>, socket: TcpStream, connection: usize) {
    let service = service_fn(|request| handle(server.clone(), request, connection));
    let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
}

async fn handle(server: Arc<Server>, request: Request<Incoming>, connection: usize) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let seen = Seen {
        headers: head.headers,
        http_method: head.method.to_string(),
        target: head.uri.to_string(),
        ..Seen::new(body.collect().await.map_err(io::Error::other)?.to_bytes(), connection)
    };
    server.state.lock().seen.push(seen.clone());
    match server.transport {
        Transport::OldSse => Ok(old_sse(&server, seen)),
        _ => streamable(&server, seen).await,
    }
}

async fn streamable(server: &Arc<Server>, seen: Seen) -> io::Result<Response<Body>> {
    let session = seen.header("mcp-session-id").map(String::from);
    let has_sessions = server.era == Era::Legacy;
    let opens_session = has_sessions && seen.method() == "initialize";
    if has_sessions && !opens_session {
        match &session {
            None => return Ok(refusal(400, "Bad Request: no session")),
            Some(id) if !server.state.lock().sessions.contains(id) => return Ok(refusal(404, "Session not found")),
            Some(_) => {}
        }
    }
    match (server.era, &*seen.http_method, session) {
        (_, "POST", _) => {
            let (out, frames) = mpsc::channel(1);
            server.dispatch(seen, out);
            let mut response = reply(server.transport, frames).await?;
            if opens_session {
                let id = server.unique("session");
                response.headers_mut().insert("mcp-session-id", id.parse().unwrap());
                server.state.lock().sessions.insert(id);
            }
            Ok(response)
        }
        (Era::Legacy, "GET", session) => Ok(listen(server, session, ": open\n\n".into())),
        (Era::Legacy, "DELETE", Some(id)) => {
            server.state.lock().sessions.remove(&id);
            Ok(response(200, HeaderMap::new(), Body::empty()))
        }
        _ => Ok(refusal(405, "Method not allowed")),
    }
}

fn old_sse(server: &Arc<Server>, seen: Seen) -> Response<Body> {
    if seen.http_method == "GET" {
        let endpoint = format!("/messages?session={}", server.unique("session"));
        return listen(server, Some(endpoint.clone()), format!("event: endpoint\ndata: {endpoint}\n\n"));
    }
    let listener = server.state.lock().listeners.iter().find(|l| l.session.as_ref() == Some(&seen.target)).cloned();
    match listener {
        Some(listener) => server.dispatch(seen, listener.out),
        None => return response(404, HeaderMap::new(), "Not found".into()),
    }
    response(202, HeaderMap::new(), "Accepted".into())
}

fn listen(server: &Server, session: Option<String>, opening: String) -> Response<Body> {
    let (out, frames) = mpsc::channel(1);
    server.state.lock().listeners.push(Listener { out, session, subscription: None });
    streamed(200, typed(SSE), Frame::Raw(opening.into()), frames)
}

/// The script's first frame decides the head.
async fn reply(transport: Transport, mut frames: mpsc::Receiver<Frame>) -> io::Result<Response<Body>> {
    Ok(match (frames.recv().await, transport) {
        (None, _) => response(202, HeaderMap::new(), Body::empty()),
        (Some(Frame::Abort), _) => return Err(io::Error::other("aborted by the script")),
        (Some(Frame::Head(status, headers)), _) => streamed(status, headers, Frame::Raw(Bytes::new()), frames),
        (Some(Frame::Response(message)), Transport::Json) => response(200, typed(JSON), message.into()),
        (Some(first @ Frame::Raw(_)), Transport::Json) => streamed(200, typed(JSON), first, frames),
        (Some(first), _) => streamed(200, typed(SSE), first, frames),
    })
}

fn streamed(status: u16, headers: HeaderMap, first: Frame, mut rest: mpsc::Receiver<Frame>) -> Response<Body> {
    let sse = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(SSE.as_bytes()));
    let frames = stream::iter([first]).chain(stream::poll_fn(move |context| rest.poll_recv(context)));
    let chunks = frames.then(move |frame| async move {
        match frame {
            Frame::Message(message) | Frame::Response(message) if sse => {
                Ok([b"event: message\ndata: ", &message[..], b"\n\n"].concat().into())
            }
            Frame::Message(bytes) | Frame::Response(bytes) | Frame::Raw(bytes) => Ok(bytes),
            Frame::Head(..) => Ok(Bytes::new()),
            Frame::Abort => {
                // hyper flushes when the body is not ready, and discards what it holds on an error.
                tokio::task::yield_now().await;
                Err(io::Error::other("aborted by the script"))
            }
        }
    });
    response(status, headers, Body::from_stream(chunks))
}

/// In the shape that the TypeScript SDK uses.
fn refusal(status: u16, message: &str) -> Response<Body> {
    let error = json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": message}});
    response(status, typed(JSON), error.to_string().into())
}

fn typed(content_type: &'static str) -> HeaderMap {
    HeaderMap::from_iter([(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type))])
}

fn response(status: u16, headers: HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::builder().status(status).body(body).unwrap();
    *response.headers_mut() = headers;
    response
}
