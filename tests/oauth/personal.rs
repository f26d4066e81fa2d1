//! Upstream credentials that differ by caller.

use futures_util::{StreamExt, stream};

use super::{assert_nowhere, issuer::*};
use crate::{rig::*, search};

pub fn store(rig: &Rig, secrets: Value) {
    let folder = rig.dir().join(".toolweir");
    std::fs::write(folder.join("draft"), json!({"version": 1, "entries": secrets}).to_string()).unwrap();
    std::fs::rename(folder.join("draft"), folder.join("secrets.json")).unwrap();
}

fn user(call: &Call) -> String {
    call.header("authorization").unwrap().replace("Bearer marker-", "")
}

#[tokio::test]
async fn each_caller_acts_under_its_own_credential_and_sees_its_own_tools() {
    for (era, upstream_era) in Era::PAIRS {
        let crm = Mock::builder(upstream_era)
            .on("tools/list", async |call| {
                call.result(json!({"tools": [read_tool("whoami"), read_tool(&user(&call))]})).await
            })
            .on("tools/call", async |call| call.text(&user(&call)).await)
            .start();
        let issuer = Issuer::start(&crm).await;
        issuer.books().access = ["red", "green", "blue", "pink"].map(|user| format!("marker-{user}")).into();
        let rig = (Rig::builder().upstream_url("crm", &format!("{}/mcp", issuer.url)).standard_keys())
            .set("upstreams.crm", "headers.Authorization = { secret = 'crm.{actor}', prefix = 'Bearer ' }")
            .set("oauth", &format!("issuer = '{}'\naudience = '{AUDIENCE}'\ngrants = ['read-all']", issuer.url))
            .start()
            .await;
        let whoami = async |client: &Client| client.call("crm__whoami", json!({})).await;
        let until_is = async |client: &Client, user: &str| {
            until(user, async || whoami(client).await.json()["result"]["content"][0]["text"] == user).await;
        };
        let reader = rig.client(era, "reader").await;
        let writer = rig.client(era, "writer").await;
        let subject = Client::new(era, &rig.url("/mcp")).bearer(&issuer.jwt(json!({"sub": "idp|7"}))).connect().await;

        let mut secrets = json!({"crm.reader@example.com": "marker-red", "crm.idp+7C7": "marker-green"});
        store(&rig, secrets.clone());
        until_is(&reader, "red").await;
        assert_eq!(whoami(&subject).await.text(), "green");
        assert_eq!(reader.tool_names().await, ["crm__red", "crm__whoami", "list_toolsets"]);
        assert_eq!(subject.tool_names().await, ["crm__green", "crm__whoami", "list_toolsets"]);
        assert_eq!(subject.call("crm__red", json!({})).await.reason(), "unknown_name");

        assert_eq!(search::names(&subject.at(&rig.url(search::SEARCH)), "red or green").await, ["crm__green"]);
        let found = writer.at(&rig.url(search::SEARCH)).call("search_tools", json!({"query": "whoami"})).await.text();
        assert!(found.starts_with(r#"{"tools":[],"#) && found.contains("crm. Call list_toolsets"), "{found}");

        assert_eq!(writer.tool_names().await, ["list_toolsets"]);
        assert_eq!(whoami(&writer).await.reason(), "upstream_unauthorized");
        let read = writer.at(&rig.url("/mcp/crm")).request("resources/read", json!({"uri": "crm://x"})).await;
        assert_eq!(read.reason(), "upstream_unauthorized");
        assert_eq!(
            writer.call("list_toolsets", json!({})).await.at("/result/structuredContent/toolsets/0/status"),
            "unauthorized"
        );
        let row = rig.audit_row("key=writer&method=tools/call&upstream=crm").await;
        assert!(row["detail"].as_str().unwrap().contains("secret set crm.writer@example.com"), "{row}");

        let handshakes = || {
            crm.seen("*")
                .iter()
                .filter(|seen| ["initialize", "server/discover"].contains(&seen.method()))
                .filter(|seen| seen.header("authorization") == Some("Bearer marker-red"))
                .count()
        };
        let before = handshakes();
        secrets["crm.writer@example.com"] = "marker-blue".into();
        secrets["crm.idp+7C7"] = "marker-pink".into();
        store(&rig, secrets);
        until_is(&writer, "blue").await;
        assert_eq!(whoami(&subject).await.text(), "pink");
        assert_eq!(subject.tool_names().await, ["crm__pink", "crm__whoami", "list_toolsets"]);

        issuer.books().access.retain(|token| token != "marker-blue");
        for _ in 0..6 {
            assert_eq!(whoami(&writer).await.reason(), "upstream_unauthorized");
        }
        assert_eq!((&*whoami(&reader).await.text(), handshakes()), ("red", before));
        assert_eq!(rig.upstream().await["status"], "ready");
        rig.audit_rows("key=writer&outcome=failed", 8).await;
        assert_nowhere(&rig, "marker").await;

        store(&rig, json!({}));
        until("the tools to go", async || reader.tool_names().await == ["list_toolsets"]).await;
        assert_eq!(whoami(&reader).await.reason(), "upstream_unauthorized");
    }
}

#[tokio::test]
async fn by_default_more_callers_use_their_own_credential_than_other_upstreams_have_sessions() {
    const CALLERS: usize = 4200;
    let crm =
        Mock::builder(Era::Modern).tool("whoami").on("tools/call", async |call| call.text(&user(&call)).await).start();
    let issuer = Issuer::start(&crm).await;
    let rig = (Rig::builder().upstream("crm", &crm).standard_keys())
        .set("upstreams.crm", "headers.Authorization = { secret = 'crm.{actor}', prefix = 'Bearer ' }")
        .set("oauth", &format!("issuer = '{}'\naudience = '{AUDIENCE}'\ngrants = ['read-all']", issuer.url))
        .start()
        .await;
    store(&rig, (0..CALLERS).map(|n| (format!("crm.p{n}"), format!("marker-user{n}"))).collect());
    let whoami = async |n: usize| {
        let client = Client::new(Era::Modern, &rig.url("/mcp")).bearer(&issuer.jwt(json!({"sub": format!("p{n}")})));
        client.call("crm__whoami", json!({})).await
    };
    until("the secrets", async || whoami(0).await.json()["error"].is_null()).await;
    let calls = (0..CALLERS).map(async |n| assert_eq!(whoami(n).await.text(), format!("user{n}")));
    stream::iter(calls).buffer_unordered(16).count().await;
    assert_eq!(rig.upstream().await["sessions"], CALLERS);
}
