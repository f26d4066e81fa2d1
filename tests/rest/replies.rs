//! A reply as a result.

use std::io::Write;

use axum::body::Body;
use futures_util::stream;

use super::*;

const JSON: (&str, &str) = ("content-type", "application/json");

#[tokio::test]
async fn each_kind_of_reply_is_given_as_a_model_can_use_it() {
    let (api, _rig, client) = start(NOTES).await;
    let result = async |status, headers: &[(&str, &str)], body: &[u8]| {
        api.then(status, headers, body.to_vec());
        client.call("exportNotes", json!({})).await.result()
    };
    let text = |text: &str| json!({"type": "text", "text": text});

    let exact = "{ \"b\":18446744073709551616123,\n \"a\": 1.10, \"a\": \"\\u00e9\" }";
    assert_eq!(result(200, &[JSON], exact.as_bytes()).await["content"], json!([text(exact)]));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(exact.as_bytes()).unwrap();
    let unpacked = result(200, &[JSON, ("content-encoding", "gzip")], &gzip.finish().unwrap()).await;
    assert_eq!(unpacked["content"], json!([text(exact)]));

    let charsets: [(&str, &[u8], &str); 3] =
        [("windows-1252", b"\x805", "€5"), ("\"Shift_JIS\"", b"\x93\xfa", "日"), ("utf-16", b"\xfe\xff\0a", "a")];
    for (charset, bytes, read) in charsets {
        let media_type = format!("text/plain; charset={charset}");
        assert_eq!(result(200, &[("content-type", &media_type)], bytes).await["content"], json!([text(read)]));
    }

    assert_eq!(result(204, &[], b"").await["content"], json!([text("HTTP 204 No Content")]));
    let paged = result(200, &[("link", "</p2>; rel=next"), ("set-cookie", "a=b")], b"[]").await;
    assert_eq!(paged["content"], json!([text("[]"), text("link: </p2>; rel=next")]));
    let missing = result(404, &[JSON], b"{}").await;
    assert_eq!([&missing["isError"], &missing["content"]], [&json!(true), &json!([text("HTTP 404 Not Found\n{}")])]);

    let image = result(200, &[("content-type", "image/png")], b"\x89PNG").await;
    assert_eq!(image["content"], json!([{"type": "image", "mimeType": "image/png", "data": "iVBORw=="}]));
    let archive = result(200, &[("content-type", "application/zip")], b"PK\0\xff").await;
    assert_eq!(archive["content"][0]["resource"]["blob"], "UEsA/w==");
    let events = result(200, &[("content-type", "text/event-stream")], b"data: 1\n\n").await;
    assert_eq!(events["content"], json!([text("data: 1\n\n")]));
}

#[tokio::test]
async fn a_long_reply_is_cut_with_a_note_and_without_a_part_of_what_is_hidden() {
    const TOKEN: &str = "marker-Zq3xV8mK2pL9wR4t";
    let api = Api::start().await;
    let settings = format!("max_result = '1KiB'\nredact = ['cards']\nheaders.Authorization = 'Bearer {TOKEN}'");
    let rig = described(&api, NOTES).set("upstreams.api", &settings).start().await;
    let client = writer(&rig).await;
    let content = async |body: Body| {
        api.then(200, &[], body);
        client.call("exportNotes", json!({})).await.at("/result/content")
    };

    assert_eq!(content("x".repeat(1024).into()).await.as_array().unwrap().len(), 1);
    let cut = content(format!("x{}", "é".repeat(50_000)).into()).await;
    assert_eq!(cut[0]["text"], format!("x{}", "é".repeat(511)));
    assert!(cut[1]["text"].as_str().unwrap().starts_with("The reply was cut after 1024 bytes of 100001."), "{cut}");

    let endless = stream::repeat_with(|| Ok::<_, std::io::Error>("y".repeat(1000)));
    assert_eq!(content(Body::from_stream(endless)).await[0]["text"], "y".repeat(1024));
    let split = content(format!("{}{TOKEN} and more", "x".repeat(1010)).into()).await;
    assert!(!split.to_string().contains("marker"), "{split}");
    let card = content(format!("{} 4111{}", "x".repeat(1005), " 1111".repeat(3)).into()).await;
    assert_eq!(card[0]["text"], format!("{} ", "x".repeat(1005)));
    let number = format!("4111{}", " 1111".repeat(3));
    let cards = content(format!("{number} {} {number}", "x".repeat(990)).into()).await;
    assert_eq!(cards[0]["text"], format!("[redacted:cards] {} ", "x".repeat(990)));
    assert_eq!(
        rig.audit_rows("tool=exportNotes", 6).await.iter().filter(|row| row["redacted"] == "cards=1").count(),
        1
    );
    assert!(content(vec![0; 2000].into()).await[0]["text"].as_str().unwrap().contains("over 1024 bytes"));
}
