//! Seeded: a request that is built from any arguments decodes to those arguments, or is not sent.

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::Map;

use super::{api::Seen, *};

const CASES: usize = 150;
const PIECES: [&str; 32] = [
    "a", "b", "Z", "7", "é", "😀", "中", " ", "/", "\\", ".", "..", "%", "%2F", "%00", "?", "#", "&", "=", "+", ";",
    ",", "|", "\"", "'", "[", "]", "{", "@", ":", "--", "~",
];

/// Half of them hold what no header can.
fn text(rng: &mut Rng) -> String {
    word(rng) + ["", "", "", "\r\n", "\0", "\t"][rng.usize(..6)] + &word(rng)
}

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn texts(rng: &mut Rng) -> Vec<String> {
    (0..rng.usize(1..4)).map(|_| text(rng)).collect()
}

fn any_json(rng: &mut Rng, depth: usize) -> Value {
    match rng.usize(..if depth == 0 { 4 } else { 6 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => text(rng).into(),
        4 => (0..rng.usize(..3)).map(|_| any_json(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..3)).map(|_| (text(rng), any_json(rng, depth - 1))).collect::<Map<_, _>>().into(),
    }
}

fn pairs(encoded: &[u8]) -> Vec<(String, String)> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

fn decoded(piece: &str) -> String {
    pairs(format!("x={}", piece.replace('+', "%2B").replace('&', "%26")).as_bytes()).remove(0).1
}

fn all(pairs: &[(String, String)], name: &str) -> Vec<String> {
    pairs.iter().filter(|pair| pair.0 == name).map(|pair| pair.1.clone()).collect()
}

/// Calls `op` with what `make` gives, and holds each request against `decode`. Returns how many were sent.
async fn round_trips(
    path: &str,
    mut operation: Value,
    make: fn(&mut Rng) -> Value,
    decode: fn(&Seen) -> Value,
) -> usize {
    operation["operationId"] = "op".into();
    let (api, _rig, client) = start(&openapi(json!({path: {"post": operation}}))).await;
    let mut rng = Rng::with_seed(19);
    let mut sent = 0;
    for _ in 0..CASES {
        let arguments = make(&mut rng);
        let reply = client.call("op", arguments.clone()).await;
        if reply.text().starts_with("Nothing was sent") {
            assert!(api.take().is_empty());
        } else {
            let seen = api.only();
            assert_eq!(decode(&seen), arguments, "{seen:?}");
            sent += 1;
        }
    }
    sent
}

fn body(media_type: &str, properties: Value) -> Value {
    json!({"requestBody": {"content": {media_type: {"schema": {"type": "object", "properties": properties}}}}})
}

#[tokio::test]
async fn in_a_path() {
    let parameters = json!([
        {"name": "one", "in": "path"},
        {"name": "list", "in": "path"},
        {"name": "matrix", "in": "path", "style": "matrix", "explode": true},
        {"name": "rest", "in": "path", "x-multi-segment": true},
    ]);
    let make = |rng: &mut Rng| json!({"one": text(rng), "list": texts(rng), "matrix": texts(rng), "rest": text(rng)});
    let decode = |seen: &Seen| {
        let url = url::Url::parse(&seen.line.replace("POST ", "http://api")).unwrap();
        let segments: Vec<_> = url.path_segments().unwrap().collect();
        let ["v2", "a", one, list, matrix, "z", ref rest @ ..] = segments[..] else { panic!("{seen:?}") };
        assert_eq!((url.query(), url.fragment()), (None, None));
        json!({
            "one": decoded(one),
            "list": list.split(',').map(decoded).collect::<Value>(),
            "matrix": matrix.split(";matrix=").skip(1).map(decoded).collect::<Value>(),
            "rest": decoded(&rest.join("/")),
        })
    };
    let sent = round_trips("/a/{one}/{list}/{matrix}/z/{rest}", json!({"parameters": parameters}), make, decode).await;
    assert!(sent > CASES / 2, "{sent}");
}

#[tokio::test]
async fn in_a_query() {
    let parameters = json!([
        {"name": "one", "in": "query"},
        {"name": "many", "in": "query"},
        {"name": "csv", "in": "query", "explode": false},
        {"name": "deep", "in": "query", "style": "deepObject"},
        {"name": "json", "in": "query", "content": {"application/json": {}}},
    ]);
    let make = |rng: &mut Rng| {
        let deep = json!({text(rng).replace(['[', ']'], "_"): text(rng)});
        json!({"one": text(rng), "many": texts(rng), "csv": texts(rng), "deep": deep, "json": [any_json(rng, 3)]})
    };
    let decode = |seen: &Seen| {
        let query = seen.line.strip_prefix("POST /v2/a?").unwrap();
        let found = pairs(query.as_bytes());
        let csv = query.split('&').find_map(|pair| pair.strip_prefix("csv=")).unwrap();
        let deep =
            found.iter().filter_map(|(name, value)| Some((name.strip_prefix("deep[")?.strip_suffix(']')?, &**value)));
        assert_eq!(found.len(), 4 + all(&found, "many").len());
        json!({
            "one": all(&found, "one")[0],
            "many": all(&found, "many"),
            "csv": csv.split(',').map(decoded).collect::<Value>(),
            "deep": deep.collect::<Value>(),
            "json": serde_json::from_str::<Value>(&all(&found, "json")[0]).unwrap(),
        })
    };
    assert_eq!(round_trips("/a", json!({"parameters": parameters}), make, decode).await, CASES);
}

#[tokio::test]
async fn in_headers_and_cookies() {
    let parameters = json!([{"name": "X-One", "in": "header"}, {"name": "jar", "in": "cookie"}]);
    let make = |rng: &mut Rng| json!({"X-One": text(rng), "jar": text(rng)});
    let decode = |seen: &Seen| {
        // Besides: Host, User-Agent, Accept and Content-Length.
        assert_eq!(seen.headers.len(), 6);
        let jar = seen.header("cookie").unwrap().split(';').next().unwrap().strip_prefix("jar=").unwrap();
        json!({"X-One": seen.header("x-one"), "jar": decoded(jar)})
    };
    let sent = round_trips("/a", json!({"parameters": parameters}), make, decode).await;
    assert!(sent > CASES / 3, "{sent}");
}

#[tokio::test]
async fn in_a_json_body() {
    let make = |rng: &mut Rng| json!({"a": any_json(rng, 4), "b": any_json(rng, 1)});
    let decode = |seen: &Seen| serde_json::from_slice(&seen.body).unwrap();
    assert_eq!(round_trips("/a", body("application/json", json!({"a": {}, "b": {}})), make, decode).await, CASES);
}

#[tokio::test]
async fn in_a_form() {
    let make = |rng: &mut Rng| json!({"one": text(rng), "many": texts(rng)});
    let decode = |seen: &Seen| {
        let found = pairs(&seen.body);
        assert_eq!(found.len(), 1 + all(&found, "many").len());
        json!({"one": all(&found, "one")[0], "many": all(&found, "many")})
    };
    let form = body("application/x-www-form-urlencoded", json!({"one": {}, "many": {}}));
    assert_eq!(round_trips("/a", form, make, decode).await, CASES);
}

#[tokio::test]
async fn in_a_multipart_form() {
    let make = |rng: &mut Rng| {
        let bytes: Vec<_> = (0..rng.usize(..300)).map(|_| rng.u8(..)).collect();
        json!({"note": text(rng), "file": BASE64_STANDARD.encode(bytes), "file_filename": text(rng).replace('%', "_")})
    };
    let decode = |seen: &Seen| {
        let boundary = seen.header("content-type").unwrap().strip_prefix("multipart/form-data; boundary=").unwrap();
        let pattern = format!(
            "(?s-u)^--{boundary}\r\nContent-Disposition: form-data; name=\"note\"\r\n\r\n(.*)\r\n--{boundary}\r\n\
             Content-Disposition: form-data; name=\"file\"; filename=\"([^\"\r\n]*)\"\r\n[^\r]*\r\n\r\n(.*)\r\n--{boundary}--\r\n$"
        );
        let (_, [note, name, file]) =
            regex::bytes::Regex::new(&pattern).unwrap().captures(&seen.body).unwrap().extract();
        let [note, name] = [note, name].map(|bytes| str::from_utf8(bytes).unwrap());
        json!({"note": note, "file": BASE64_STANDARD.encode(file), "file_filename": decoded(name)})
    };
    let form = body("multipart/form-data", json!({"note": {}, "file": {"type": "string", "format": "binary"}}));
    let sent = round_trips("/a", form, make, decode).await;
    assert!(sent > CASES * 3 / 4, "{sent}");
}
