//! A legacy server whose streams end early: the bridge and the gateway pace their GETs, and give up on a reply.

use std::convert::Infallible;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Instant;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::rig::*;

/// The events of the nth GET that resumes a call, given the call's response.
type Script = fn(usize, &Value) -> String;

const EMPTY: Script = |_, _| String::new();
const ONLY_IDS: Script = |n, _| format!("id: {n}\ndata:\n\n");
const REPLAY: Script = |_, _| format!("id: 0\ndata: {LOG}\n\n");
const LOG: &str = r#"{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"info","data":"x"}}"#;

/// Breaks off every call after an event id and `retry: 0`, and ends its standing GET stream at once.
struct Server {
    url: String,
    script: Script,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    response: Value,
    resumptions: usize,
    standing_gets: Vec<Instant>,
}

impl Server {
    async fn start(script: Script) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let server = Arc::new(Self { url, script, state: Mutex::default() });
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let server = shared.clone();
                let service = service_fn(move |request| server.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        server
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
        let (head, body) = request.into_parts();
        let message: Value = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        let response = |result: Value| json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
        let event = |result: Value| format!("data: {}\n\n", response(result));
        let mut state = self.state.lock();
        let events = match message["method"].as_str() {
            _ if head.headers.contains_key("last-event-id") => {
                state.resumptions += 1;
                (self.script)(state.resumptions, &state.response)
            }
            _ if head.method == "GET" => {
                state.standing_gets.push(Instant::now());
                "retry: 0\n\n".into()
            }
            Some("initialize") => event(json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})),
            Some("tools/list") => event(json!({"tools": [read_tool("find")]})),
            Some("tools/call") => {
                state.response = response(json!({"content": []}));
                "id: 0\nretry: 0\ndata:\n\n".into()
            }
            _ => event(json!({})),
        };
        let reply = Response::builder().header("content-type", "text/event-stream").header("mcp-session-id", "s");
        Ok(reply.body(events).unwrap())
    }

    /// Makes one call through the bridge, which must then exit with 0. Returns the bridge's last message.
    async fn call_through_bridge(&self) -> Value {
        let home = tempfile::tempdir().unwrap();
        let mut command = tokio::process::Command::from(toolweir(home.path(), &["bridge", "--url", &self.url]));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let input = [
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}),
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "find"}}),
        ];
        let input = input.map(|message| format!("{message}\n")).concat();
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = within("the bridge to exit", child.wait_with_output()).await.unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap()
    }

    /// Five resumptions were made, and the pause between the standing stream's GETs doubled each time.
    fn assert_gets_were_bounded(&self) {
        let state = self.state.lock();
        assert_eq!(state.resumptions, 5);
        assert!(state.standing_gets.len() > 1);
        for (n, pair) in state.standing_gets.windows(2).enumerate() {
            assert!((pair[1] - pair[0]).as_millis() >= 75 << n.min(5), "{:?}", state.standing_gets);
        }
    }
}

#[tokio::test]
async fn the_bridge_gives_up_on_a_reply_that_makes_no_progress() {
    for script in [EMPTY, ONLY_IDS, REPLAY] {
        let server = Server::start(script).await;
        let response = server.call_through_bridge().await;
        assert_eq!(response["id"], 1);
        assert_eq!(response["error"]["code"], -32603);
        assert!(response["error"]["message"].as_str().unwrap().contains("may have run"), "{response}");
        server.assert_gets_were_bounded();
    }
}

#[tokio::test]
async fn the_bridge_resumes_for_as_long_as_a_reply_makes_progress() {
    let server = Server::start(|n, response| match n {
        20 => format!("data: {response}\n\n"),
        _ if n % 2 == 0 => format!("id: {n}\ndata: {LOG}\n\n"),
        _ => String::new(),
    });
    assert_eq!(server.await.call_through_bridge().await["result"], json!({"content": []}));
}

#[tokio::test]
async fn the_gateway_gives_up_on_a_reply_that_makes_no_progress() {
    let server = Server::start(EMPTY).await;
    let settings = format!("url = '{}'\nprotocol = '2025-11-25'\nisolation = 'shared'", server.url);
    let rig = Rig::builder().set("upstreams.crm", &settings).standard_keys().start().await;
    let reply = rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await;
    assert_eq!(reply.reason(), "upstream_lost");
    server.assert_gets_were_bounded();
}
