//! The rig against itself, so that a failure elsewhere is the product's.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

#[tokio::test]
async fn client_and_mock_keep_exact_bytes() {
    for (era, transport) in Era::BOTH.into_iter().flat_map(|era| [(era, Transport::Json), (era, Transport::Sse)]) {
        let mock = Mock::builder(era).transport(transport).tool("echo").start();
        let client = Client::new(era, &mock.url()).connect().await;
        assert_eq!(client.tool_names().await, ["echo"]);

        let arguments = r#"{"z": 18446744073709551617, "a":1.0}"#;
        let request = client.call("echo", json!("ARGS")).replace("\"ARGS\"", arguments).header("x-test", "1");
        let reply = request.clone().await;
        assert_eq!((&*reply.text(), reply.is_sse()), (arguments, transport == Transport::Sse));
        assert_eq!((&mock.calls()[0].bytes, mock.calls()[0].header("x-test")), (&request.bytes(), Some("1")));

        let mut changes = client.listen(&[]).await;
        mock.notify("notifications/tools/list_changed", json!({})).await;
        assert_eq!(changes.next().await["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn a_script_asks_mid_call_and_breaks_the_stream() {
    let script = |call: Call| async move {
        let answer = call.ask("roots/list", json!({})).await;
        call.notify("echo", answer["result"].clone()).await;
        call.abort().await;
    };
    let mock = Mock::builder(Era::Legacy).on_call("ask", script).start();
    let client = Client::new(Era::Legacy, &mock.url()).connect().await;
    let mut stream = client.call("ask", json!({})).stream().await;
    client.answer(&stream.next().await, json!({"roots": []})).await.expect_status(202);
    assert_eq!(stream.next().await["params"], json!({"roots": []}));
    assert!(stream.try_finish().await.is_err());
}

#[tokio::test]
async fn a_mock_resumes_on_its_port_without_its_sessions() {
    let mock = Mock::builder(Era::Legacy).start();
    let client = Client::new(Era::Legacy, &mock.url()).connect().await;
    mock.stop().await;
    until("a refusal", async || client.call("any", json!({})).try_send().await.is_err()).await;
    mock.resume();
    client.call("any", json!({})).await.expect_status(404);
}

#[tokio::test]
async fn old_sse_answers_on_its_stream() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::OldSse).start();
    let mut stream = Request::get(&mock.url()).stream().await;
    let endpoint = format!("http://{}{}", mock.address(), stream.event().await.unwrap().data);
    Client::new(Era::Legacy, &endpoint).initialize().await.expect_status(202);
    assert_eq!(stream.next().await["result"]["serverInfo"]["name"], "mock");
}

#[tokio::test]
async fn a_stdio_child_is_a_pipe_to_the_test() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).start();
    let line = mock.command();
    let mut command = tokio::process::Command::new(&line[0]);
    let mut child = command.args(&line[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    child.stdin.as_mut().unwrap().write_all(b"{\"id\":1,\"method\":\"ping\"}\n").await.unwrap();

    let reply = within("a line", lines.next_line()).await.unwrap().unwrap();
    assert_eq!(reply, r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
    assert_eq!(child.id(), Some(mock.children()[0].pid as u32));
    assert!(within("the exit", child.wait()).await.unwrap().success());
    assert!(!mock.children()[0].exists());
}

#[test]
fn later_settings_merge_into_earlier_ones() {
    let mock = "command = 'sh'\nargs = ['-c']";
    let setup = Setup::new().set("upstreams.a", mock).standard_keys().set("server", "threads = 2");
    let text = setup.set("upstreams.a", "env.A = '1'").toml("[chaos]\nenabled = true").remove("keys.reader").text();
    let config: Value = toml_edit::de::from_str(&text).unwrap();
    assert_eq!(config["server"], json!({"listen": "127.0.0.1:0", "threads": 2}));
    assert_eq!(config["upstreams"]["a"], json!({"command": "sh", "args": ["-c"], "env": {"A": "1"}}));
    assert_eq!(config["keys"].as_object().unwrap().keys().collect::<Vec<_>>(), ["writer"]);
}
