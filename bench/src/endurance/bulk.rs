//! An upstream whose replies are nearly as large as the gateway allows. The tool `give` has one, and `take` a small one.

use std::collections::VecDeque;
use std::io::{BufRead, Write};
use std::net::SocketAddr;
use std::sync::LazyLock;

use anyhow::Result;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::mock::{Pieces, scalar};
use crate::payload;
use crate::scenarios::Era;

pub const REPLY_BYTES: usize = 60 << 20;
/// A small object with something to redact.
pub const ROW: &str = r#"{"id":4711,"tags":["a","b"],"owner":{"mail":"ann@example.com"}}"#;
/// The tools at `/many`, each with a description of 2 KB.
const MANY_TOOLS: usize = 5000;

static ROWS: LazyLock<Bytes> = LazyLock::new(|| array(ROW, REPLY_BYTES).into());

/// A JSON array of `element` that is just under `bytes` long.
pub fn array(element: &str, bytes: usize) -> String {
    format!("[{}{element}]", format!("{element},").repeat(bytes / (element.len() + 1) - 2))
}

pub async fn serve_http(address: SocketAddr) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await?;
    loop {
        let (socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service_fn(respond)));
    }
}

pub fn serve_stdio() -> Result<()> {
    let mut output = std::io::stdout().lock();
    for line in std::io::stdin().lock().split(b'\n') {
        if let Some(pieces) = answer(&line?, 0) {
            pieces.iter().try_for_each(|piece| output.write_all(piece))?;
            output.write_all(b"\n")?;
        }
    }
    Ok(())
}

async fn respond(request: Request<Incoming>) -> hyper::Result<Response<Pieces>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let is_stream = head.uri.path() == "/sse";
    let mut pieces = match head.uri.path() {
        "/openapi.json" => [description().to_string().into()].into(),
        "/rest/rows" => [ROWS.clone()].into(),
        "/many" => answer(&body, MANY_TOOLS).unwrap_or_default(),
        _ => answer(&body, 0).unwrap_or_default(),
    };
    if is_stream {
        pieces.push_front("data: ".into());
        pieces.push_back("\n\n".into());
    }
    let mut response = Response::new(Pieces { pieces, chunked: is_stream });
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(response)
}

/// The response's pieces; none for a notification.
fn answer(request: &[u8], more_tools: usize) -> Option<VecDeque<Bytes>> {
    let id = str::from_utf8(scalar(request, br#""id":"#)?).ok()?;
    let cacheable = |result| vec![payload::cacheable(Era::Modern, result).to_string().into()];
    let result: Vec<Bytes> = match scalar(request, br#""method":"#)? {
        br#""server/discover""# => {
            cacheable(json!({"supportedVersions": [Era::Modern.revision()], "capabilities": {"tools": {}}}))
        }
        br#""tools/list""# => cacheable(json!({"tools": tools(more_tools)})),
        _ if scalar(request, br#""name":"#) == Some(br#""give""#) => {
            let start = r#"{"resultType":"complete","content":[],"structuredContent":{"rows":"#;
            vec![start.into(), ROWS.clone(), "}}".into()]
        }
        _ => vec![r#"{"resultType":"complete","content":[{"type":"text","text":"Taken."}]}"#.into()],
    };
    let head = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":"#);
    Some([head.into()].into_iter().chain(result).chain(["}".into()]).collect())
}

/// `check` has a schema that goes through `rows` a hundred times.
fn tools(more: usize) -> Vec<Value> {
    let tool = |name: &str, description: &str, rows: Value| {
        let schema = json!({"type": "object", "properties": {"rows": rows}});
        json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": true}})
    };
    let rows = json!({"type": "array", "items": {"type": ["integer", "array", "object"]}});
    let mut tools = vec![
        tool("give", "Gives rows.", rows.clone()),
        tool("take", "Takes rows.", rows.clone()),
        tool("check", "Takes rows.", json!({"allOf": vec![&rows; 100]})),
    ];
    let long = "Finds the rows that match. ".repeat(75);
    tools.extend((0..more).map(|index| tool(&format!("find_{index}"), &long, rows.clone())));
    tools
}

fn description() -> Value {
    let give = json!({"get": {"operationId": "give", "responses": {"200": {"description": "The rows."}}}});
    json!({"openapi": "3.1.0", "info": {"title": "Rows", "version": "1"}, "paths": {"/rows": give}})
}
