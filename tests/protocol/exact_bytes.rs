//! Any JSON arguments and result arrive with the bytes that were sent.

use fastrand::Rng;

use super::*;

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "-0.0",
    "1.0",
    "1E+2",
    "1e400",
    "0.1e-999",
    "9007199254740993",
    "18446744073709551617",
    "3.141592653589793238462643383279",
];
const PIECES: &[&str] = &[
    "a",
    " ",
    "é",
    "😀",
    "\u{2028}",
    "\u{7f}",
    r"\n",
    r"\/",
    r"\\",
    r#"\""#,
    r"\u0000",
    r"\u00E9",
    r"\ud83d\ude00",
    r"\ud800",
    "data: ",
    "}",
    "toolweir://http/",
];
/// Among them those that the gateway rewrites elsewhere.
const NAMES: &[&str] =
    &["id", "name", "uri", "_meta", "content", "result", "taskId", "resultType", "", "ID", r"\u0061"];

/// Line breaks are left out: where a line ends a message, they become spaces.
fn gap(rng: &mut Rng) -> &'static str {
    ["", "", "", " ", "\t", "  "][rng.usize(..6)]
}

fn value(rng: &mut Rng, depth: u8) -> String {
    let text = match rng.u8(..if depth == 0 { 2 } else { 4 }) {
        0 => rng.choice(SCALARS).unwrap().to_string(),
        1 => format!("\"{}\"", (0..rng.u8(..6)).map(|_| *rng.choice(PIECES).unwrap()).collect::<String>()),
        2 => format!("[{}]", (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect::<Vec<_>>().join(",")),
        _ => object(rng, depth - 1),
    };
    format!("{}{text}{}", gap(rng), gap(rng))
}

/// Names may repeat.
fn object(rng: &mut Rng, depth: u8) -> String {
    let member = |_| format!("{}\"{}\":{}", gap(rng), rng.choice(NAMES).unwrap(), value(rng, depth));
    format!("{{{}}}", (0..4).map(member).collect::<Vec<_>>().join(","))
}

fn result_around(payload: &str) -> String {
    format!(r#" "z":{payload} ,"structuredContent":{payload},"content":[{{"type":"x","y":{payload}}}],"isError":false"#)
}

#[tokio::test]
async fn arguments_and_results_keep_their_bytes() {
    // The mock cannot hold these messages as a `Value`, so it reads them as text.
    let echo = |mock, _| {
        with_everything(mock).tool("t").on("*", |call| async move {
            let Some(arguments) = call.member(&["params", "arguments"]) else { return call.default().await };
            let id = call.member(&["id"]).unwrap();
            let members = result_around(arguments);
            call.respond(format!(r#"{{"result":{{{members}}},"id":{id},"jsonrpc":"2.0"}}"#)).await;
        })
    };
    let (rig, upstreams) = fleet(echo, |setup| setup).await;
    let mut rng = Rng::with_seed(3);
    for (era, up) in pairs(&upstreams) {
        let client = rig.client(era, "reader").await;
        for _ in 0..40 {
            let arguments = object(&mut rng, 3);
            let reply = client.call(&up.named("t"), json!("ARGS")).replace("\"ARGS\"", &arguments).await;
            assert!(reply.body().contains(&result_around(&arguments)), "{arguments}\n{}", reply.body());
        }
    }
}

#[tokio::test]
async fn line_breaks_cannot_smuggle_a_second_message_into_a_pipe() {
    let mock = Mock::builder(Era::Legacy).transport(Transport::Stdio).tool("t").start();
    let rig = Rig::builder().upstream("u", &mock).standard_keys().start().await;
    let inner = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"other"}}"#;
    let call = rig.client(Era::Modern, "reader").await.call("u__t", json!({"a": "INNER"}));
    let reply = call.replace("\"INNER\"", &format!("\r\n{inner}\n")).await;
    assert_eq!((reply.text(), mock.calls().len()), (format!(r#"{{"a":  {inner} }}"#), 1));
}
