//! The four reports.

use super::*;

#[tokio::test]
async fn reports_show_owners_and_evidence_and_no_secret() {
    let dir = tempfile::tempdir().unwrap();
    let mock = Mock::builder(Era::Modern).write_tool("leak").on_call("leak", |call| async move {
        let key = call.header("authorization").unwrap().to_owned();
        call.text(&format!("<script>alert(1)</script>\u{1b}[2J\u{ffff} {key} {{\"password\": \"hunter2\"}}")).await;
    });
    let url = mock.start();
    let list = format!(
        "{KEYS}name: <b>Q3</b>\nurl: {}?t=0123456789abcdefgh\nowners: {{ matrix: Team & co }}
matrix: {{ calls: [{{ call: leak, expect: {{ writer: {{ text: fine }}, reader: ok }} }}] }}
sources: {{ s: {{ canary: {{ call: leak }}, budget: {{ gateway: 1s }} }} }}",
        url.url()
    );
    let args = ["--only", "matrix,sources", "--junit", "r.xml", "--html", "r.html"];
    let terminal = run(command(dir.path(), &list, &args)).await;
    let report = check(dir.path(), &list, &args).await;
    let [junit, html] = ["r.xml", "r.html"].map(|name| std::fs::read_to_string(dir.path().join(name)).unwrap());
    for text in [&terminal.stdout, &report.json.to_string(), &junit, &html] {
        for hidden in ["tw_writer", "hunter2", "0123456789abcdefgh", "\u{1b}", "\u{ffff}"] {
            assert!(!text.contains(hidden), "{hidden} in {text}");
        }
        assert!(text.contains("Team &") && text.contains("alert(1)") && text.contains("[redacted]"), "{text}");
    }
    assert!(
        terminal.stdout.contains("#3 sent tools/call")
            && terminal.stdout.contains("Failed: 1 failed, 1 not run, 3 passed")
    );
    assert_eq!(report.json["sections"][1]["groups"][0]["checks"][0]["events"][0]["number"], 3);
    assert!(
        junit.contains(r#"tests="5" failures="1" errors="1""#) && junit.matches("<failure ").count() == 1,
        "{junit}"
    );
    for page in [&junit, &html] {
        assert!(["<script", "<b>", "src=", "href=\"http"].iter().all(|markup| !page.contains(markup)), "{page}");
    }

    // A reader that leaves early does not turn a failure into a success.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = tokio::process::Command::from(command(dir.path(), &list, &args));
    assert_eq!(unread.stdout(writer).status().await.unwrap().code(), Some(1));
}
