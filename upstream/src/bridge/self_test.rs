//! Runs the bridge against a stub on loopback, to show that this binary works on this machine.

use std::{
    convert::Infallible,
    io::{self, Cursor},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use bytes::Bytes;
use config::Secret;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mcp::rpc;
use serde_json::{Map, Value, json};
use tokio::net::{TcpListener, TcpSocket};

use super::{Bridge, BridgeError};
use crate::common::SetupError;

const KEY: &str = "self-test-key";
const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}"#;
const CALL: &str = r#"{"jsonrpc":"2.0", "id":"a", "method":"tools/call", "params":{"name":"slow","n":1.10}}"#;
const MODERN: &str = r#"{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"echo","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}"#;
const DENIED: &str = r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"denied"}}"#;
const DENIAL: &str = r#"{"error": {"message":"no", "code":401, "data":{"n":1.10}}, "id":3, "jsonrpc":"2.0"}"#;
const PROGRESS: &str =
    r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":1}}"#;

/// One claim about the bridge, and whether the self-test bore it out.
pub struct Check {
    pub claim: &'static str,
    pub holds: bool,
}

/// Runs the bridge against a stub on loopback, and returns every check.
pub async fn self_test() -> Result<Vec<Check>, BridgeError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let stub = listener.local_addr()?;
    let server = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
        }
    });
    // Bound and not listening: a port that is ours and refuses every connection.
    let closed = TcpSocket::new_v4()?;
    closed.bind((Ipv4Addr::LOCALHOST, 0).into())?;

    let keyed = run_bridge(stub, Some(KEY), &["{garbage", INITIALIZE, CALL, MODERN, DENIED]).await?;
    let keyless = run_bridge(stub, None, &[MODERN]).await?;
    let unreachable = run_bridge(closed.local_addr()?, None, &[CALL]).await?;
    server.abort();

    let call = &reply(&keyed, "a")["result"];
    let modern = &reply(&keyed, 2)["result"]["headers"];
    let bare = &reply(&keyless, 2)["result"]["headers"];
    let checks = [
        ("a request is forwarded byte for byte", call["body"] == CALL),
        ("a stream's notifications are relayed", keyed.lines().any(|line| line == PROGRESS)),
        ("the key is sent as Authorization: Bearer", modern["authorization"] == format!("Bearer {KEY}")),
        ("the key is sent as X-Agent-Key", modern["x-agent-key"] == KEY),
        (
            "with no key, neither is sent",
            bare.is_object() && bare["authorization"].is_null() && bare["x-agent-key"].is_null(),
        ),
        ("a legacy session's id is kept", call["headers"]["mcp-session-id"] == "stub"),
        ("a modern request gets its headers", modern["mcp-method"] == "tools/call" && modern["mcp-name"] == "echo"),
        (
            "garbage gives -32700, and the bridge lives",
            reply(&keyed, ())["error"]["code"] == rpc::PARSE_ERROR && call.is_object(),
        ),
        (
            "an unreachable gateway gives -32603 with the request's id",
            reply(&unreachable, "a")["error"]["code"] == rpc::INTERNAL_ERROR,
        ),
        ("the gateway's errors pass untouched", keyed.lines().any(|line| line == DENIAL)),
        ("pending calls finish after the end of input", call.is_object()),
    ];
    Ok(checks.into_iter().map(|(claim, holds)| Check { claim, holds }).collect())
}

/// What a bridge writes when given `lines` and then the end of input. The output must fit in a pipe's buffer.
async fn run_bridge(address: SocketAddr, key: Option<&str>, lines: &[&str]) -> Result<String, BridgeError> {
    let url = format!("http://{address}/mcp").parse().map_err(|_| SetupError::Url)?;
    let (reader, writer) = io::pipe()?;
    let bridge = Bridge::new(url, key.map(Secret::new).as_ref(), writer, |_| {})?;
    let run = tokio::time::timeout(Duration::from_secs(30), bridge.run(Cursor::new(lines.join("\n"))));
    run.await.map_err(io::Error::from)??;
    Ok(io::read_to_string(reader)?)
}

fn reply(output: &str, id: impl Into<Value>) -> Value {
    let id = id.into();
    let mut messages = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages.find(|message| message["id"] == id && message["method"].is_null()).unwrap_or_default()
}

/// Answers with the headers and the body that it received.
async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    let headers: Map<_, _> =
        head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().ok().into())).collect();
    let result = json!({"protocolVersion": "2025-11-25", "headers": headers, "body": String::from_utf8_lossy(&body)});
    let echo = rpc::result(&message["id"].to_string(), &result.to_string());
    let (status, media_type, text) = match message["params"]["name"].as_str() {
        Some("denied") => (StatusCode::UNAUTHORIZED, mcp::headers::JSON, DENIAL.into()),
        Some("slow") => {
            tokio::time::sleep(Duration::from_millis(50)).await;
            (StatusCode::OK, mcp::headers::EVENT_STREAM, format!("data: {PROGRESS}\n\ndata: {echo}\n\n"))
        }
        _ => (StatusCode::OK, mcp::headers::JSON, echo),
    };
    let response =
        Response::builder().status(status).header("content-type", media_type).header("mcp-session-id", "stub");
    Ok(response.body(text.into()).unwrap_or_default())
}
