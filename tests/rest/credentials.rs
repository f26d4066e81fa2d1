//! Every kind of credential goes with the request, and is masked in the reply.

use super::*;
use crate::oauth::{
    issuer::{CLIENT_SECRET, Issuer},
    personal::store,
};

#[tokio::test]
async fn a_fixed_header_and_a_key_in_a_url_are_sent_and_masked() {
    let api = Api::start().await;
    let settings = format!(
        "url = '{}/v2?api_key=marker-Zq3xV8mK'\nopenapi = '{}?token=marker-L9wR4tY7'\n\
         headers = {{ Authorization = 'Bearer marker-B1cD6fG0', Accept = 'application/vnd.notes.v2+json' }}",
        api.url,
        api.describe(NOTES)
    );
    let rig = described(&api, "").set("upstreams.api", &settings).start().await;
    api.then(401, &[], r#"{"got": "marker-Zq3xV8mK marker-L9wR4tY7 marker-B1cD6fG0"}"#);
    let said = complaint(&writer(&rig).await.call("exportNotes", json!({})).await);
    assert_eq!(said, "HTTP 401 Unauthorized\n{\"got\": \"[hidden] [hidden] [hidden]\"}");
    let seen = api.only();
    assert_eq!(seen.line, "GET /v2/notes/export?api_key=marker-Zq3xV8mK");
    assert_eq!(seen.header("authorization"), Some("Bearer marker-B1cD6fG0"));
    assert_eq!(seen.header("accept"), Some("application/vnd.notes.v2+json"));
    let shown = rig.admin("GET", "/api/v1/upstreams/api").await;
    assert!(!shown.body().contains("marker") && !rig.log().contains("marker"), "{}", shown.body());
}

#[tokio::test]
async fn a_rejected_token_is_renewed() {
    let (api, unused) = (Api::start().await, Mock::builder(Era::Modern).start());
    let issuer = Issuer::start(&unused).await;
    issuer.books().resource = None;
    let oauth = format!(
        "token_url = '{}/token'\nclient_id = 'robot'\nclient_secret = '{CLIENT_SECRET}'\nresource = false",
        issuer.url
    );
    let rig = described(&api, NOTES).set("upstreams.api.oauth", &oauth).start().await;
    let client = writer(&rig).await;
    assert_eq!(client.call("deleteNote", json!({"id": "7"})).await.text(), "Bearer [hidden]");
    api.then(401, &[], "");
    assert_eq!(client.call("deleteNote", json!({"id": "7"})).await.text(), "Bearer [hidden]");
    let sent: Vec<_> = api.take().iter().map(|seen| seen.header("authorization").unwrap().to_owned()).collect();
    assert!(sent.len() == 3 && sent[0] == sent[1] && sent[1] != sent[2], "{sent:?}");
}

#[tokio::test]
async fn each_caller_acts_under_its_own_secret() {
    let api = Api::start().await;
    let header = "headers.Authorization = { secret = 'api.{key}', prefix = 'Bearer ' }";
    let rig = described(&api, NOTES).set("upstreams.api", header).key("third", &["read-all"]).start().await;
    store(&rig, json!({"api.reader": "marker-Zq3xV8mK", "api.writer": "marker-L9wR4tY7"}));
    for (key, token) in [("reader", "marker-Zq3xV8mK"), ("writer", "marker-L9wR4tY7")] {
        let client = rig.client_at(crate::search::SEARCH, Era::Legacy, key).await;
        let call = || crate::search::through(&client, "call_read_tool", "api__exportNotes", json!({}));
        until("the secret", async || call().await.body().contains("Bearer [hidden]")).await;
        assert_eq!(api.only().header("authorization"), Some(&*format!("Bearer {token}")));
    }
    let third = rig.client(Era::Modern, "third").await;
    assert_eq!(third.tools().await.len(), 5);
    assert_eq!(third.call("api__exportNotes", json!({})).await.reason(), "upstream_unauthorized");
    assert_eq!(api.lines(), [""; 0]);
    assert_eq!(rig.upstream().await["status"], "ready");

    rig.cli(&["upstream", "test", "api", "--as", "reader"]).await.success();
    assert!(rig.cli(&["upstream", "test", "api", "--as", "third"]).await.stdout.contains("secret set api.third"));
    rig.cli(&["manifest", "approve", "--yes"]).await.success();
    assert!(std::fs::read_to_string(rig.dir().join("toolweir.lock")).unwrap().contains("exportNotes"));
}
