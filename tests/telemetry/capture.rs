//! What is kept of arguments and results.

use crate::rig::*;

#[tokio::test]
async fn payloads_are_kept_only_on_request_redacted_and_capped() {
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let rig = Rig::builder().standard_keys().upstream("plain", &mock).upstream("kept", &mock).upstream("asks", &mock);
    let rig =
        rig.set("upstreams.kept.capture", "arguments = true\nresults = true\nredact = ['ssn']\nmax_size = '1KiB'");
    let rig = rig.set("upstreams.asks.capture", "arguments = true").start().await;
    let client = rig.client(Era::Modern, "reader").await;
    let private = json!({"city": "Oslo", "user": {"SSN": "078-05-1120"}, "apiToken": "hunter2"});

    for (id, tool, arguments) in [
        ("plain", "plain__echo", json!({"note": "never-stored"})),
        ("kept", "kept__echo", private),
        ("asks", "asks__echo", json!({"n": 1})),
        ("long", "kept__echo", json!({"text": "é".repeat(5000)})),
    ] {
        // Neither the upstream nor the caller sees any redaction.
        assert_eq!(client.call(tool, arguments.clone()).id(id).await.text(), arguments.to_string());
    }

    let rows = rig.audit_rows("method=tools/call", 4).await;
    let kept = |id: &str| {
        let row = rows.iter().find(|row| row["request_id"] == id).unwrap();
        (row["arguments"].as_str(), row["result"].as_str())
    };
    assert_eq!(kept("plain"), (None, None));
    assert_eq!(kept("asks"), (Some(r#"{"n":1}"#), None));
    let redacted = json!({"city": "Oslo", "user": {"SSN": "[redacted]"}, "apiToken": "[redacted]"}).to_string();
    assert_eq!(kept("kept").0, Some(&*redacted));
    assert_eq!(serde_json::from_str::<Value>(kept("kept").1.unwrap()).unwrap()["content"][0]["text"], redacted);
    for text in <[_; 2]>::from(kept("long")).map(Option::unwrap) {
        assert!((1000..=1024).contains(&text.len()) && text.ends_with("é…"), "{text}");
    }

    let data = rig.dir().join(".toolweir");
    let files = [data.join("journal"), data].into_iter().flat_map(|folder| std::fs::read_dir(folder).unwrap());
    let mut stored: Vec<u8> = files.filter_map(|file| std::fs::read(file.unwrap().path()).ok()).flatten().collect();
    stored.extend(rig.log().bytes());
    let holds = |text: &str| memchr::memmem::find(&stored, text.as_bytes()).is_some();
    assert_eq!(["Oslo", "never-stored", "078-05-1120", "hunter2"].map(holds), [true, false, false, false]);
}
