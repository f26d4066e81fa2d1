//! Whole runs: several files, clean-up, secrets, and the same test in YAML.

use super::*;

#[tokio::test]
async fn several_files_and_folders_make_one_report() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let save = |name: &str, server: &str, statement: &str| {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("Server: {}\nTest: t\n  {statement}", lab.url(server))).unwrap();
    };
    save("suite/a.mcpr", "/mcp", "Call tool \"list_items\"");
    save("suite/deeper/B.MCPR", "/mcp-b", "Call tool \"db_list\"");
    save("suite/node_modules/c.mcpr", "/mcp", "Not ours");
    save("other.mcpr", "/mcp", "Call tool \"fail\"");
    let check = async |args: &[&str]| run(toolweir(dir.path(), &[&["check", "--timeout", "40s"], args].concat())).await;

    Report::of(check(&["suite", "--json"]).await).assert_passes().assert_passed("call db_list (line 3)");
    let both = check(&["suite", "other.mcpr", "--junit", "r.xml", "--html", "r.html"]).await;
    assert!(both.code == 1 && both.stdout.contains("Failed: 1 failed, 5 passed"), "{both:#?}");
    for report in ["r.xml", "r.html"].map(|name| std::fs::read_to_string(dir.path().join(name)).unwrap()) {
        assert!(["in suite/a.mcpr", "in other.mcpr", "/mcp-b"].iter().all(|part| report.contains(part)), "{report}");
    }

    save("suite/a.mcpr", "/mcp", "Cal tool \"list_items\"");
    save("other.mcpr", "/mcp", "Export \"a\" as \"b\"");
    let refused = check(&["suite", "other.mcpr"]).await;
    let names_both = refused.stderr.contains("suite/a.mcpr:3:") && refused.stderr.contains("other.mcpr:3:");
    assert!(refused.code == 2 && names_both && refused.stdout.is_empty(), "{refused:#?}");
    std::fs::create_dir(dir.path().join("empty")).unwrap();
    assert!(check(&["empty"]).await.stderr.contains("empty has no .mcpr file"));
}

#[tokio::test]
async fn a_file_from_windows_in_any_case_and_with_no_indent_runs() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let text = "\u{feff}SUITE: 'From Windows'\r\ntest: t\r\nCALL TOOL 'greet' WITH:\r\n  name: no\r\n\r\n\
        expect 'content[0].text' Equals 'Hello, no!'\r\n";
    let report = check(dir.path(), text, &["--url", &lab.url("/mcp")]).await;
    assert_eq!(report.assert_passes().json["name"], "From Windows");
}

#[tokio::test]
async fn a_command_starts_here_unless_its_script_is_beside_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let suite = dir.path().join("suite");
    std::fs::create_dir(&suite).unwrap();
    std::fs::write(suite.join("a.mcpr"), "Server: sh start.sh\nTest: t\n  Call tool \"db_list\"").unwrap();
    let check = async || Report::of(run(toolweir(dir.path(), &["check", "suite", "--json", "--timeout", "40s"])).await);
    std::fs::write(suite.join("start.sh"), format!("exec {BINARY:?} lab --stdio --path /mcp-b")).unwrap();
    check().await.assert_passes();
    std::fs::write(dir.path().join("start.sh"), format!("exec {BINARY:?} lab --stdio")).unwrap();
    check().await.assert_fails(&["Unknown tool"]);
}

#[tokio::test]
async fn it_sends_what_the_same_test_in_yaml_sends() {
    let plain = r#"
Server options:
  headers: { X-Tenant: qa }
Test: t
  Require: tools
  Variables:
    size: 2
  Call tool "make" with:
    size: "${size}"
  Expect "id" does not equal 0
  Save "id" as "id"
  Send "ping"
  Call tool "make"
  Expect "id" is a string
  Call tool "never"
  Cleanup:
  Call tool "remove" with:
    path: items/${id}
"#;
    let yaml = "
headers: { X-Tenant: qa }
behaviour:
  - name: t
    require: { capabilities: [tools] }
    variables: { size: 2 }
    steps:
      - { call: make, args: { size: '${size}' }, expect: [ok, { json: { $.id: { not_equals: 0 } } }], save: { id: $.id } }
      - send: ping
      - { call: make, expect: { json: { $.id: { schema: { type: string } } } } }
      - call: never
    cleanup:
      - { call: remove, args: { path: 'items/${id}' } }
";
    let dir = tempfile::tempdir().unwrap();
    for is_plain in [true, false] {
        let mock = Mock::builder(Era::Legacy).write_tool("remove").write_tool("never");
        let mock = mock.on_call("make", |call| async move { call.result(json!({"content": [], "id": 7})).await });
        let mock = mock.start();
        let args = ["--url", &mock.url(), "--only", "behaviour"];
        let report = match is_plain {
            true => check(dir.path(), plain, &args[..2]).await,
            false => crate::check::check(dir.path(), yaml, &args).await,
        };
        let failure = "expected $.id to be of type string, got 7";
        report.assert_fails(&[&if is_plain { format!("line 14: {failure}") } else { failure.into() }]);
        report.assert("not_run", &["4. call never"]).assert_passed("2. send ping");
        let calls = mock.calls();
        let sent: Vec<_> = calls.iter().map(|call| json!([call.params()["name"], call.arguments()])).collect();
        assert_eq!(json!(sent), json!([["make", {"size": 2}], ["make", {}], ["remove", {"path": "items/7"}]]));
        assert!(calls.iter().all(|call| call.header("x-tenant") == Some("qa")));
        assert_eq!(mock.seen("tools/list").len(), 0, "it sends only what the file says");
    }
}

#[tokio::test]
async fn a_checklist_in_yaml_switches_keys_injects_faults_and_reads_the_audit_log() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).chaos().start().await;
    let list = "behaviour:
  - { name: left out, skip: not today, steps: [{ call: shop__fail }] }
  - name: t
    steps:
      - { call: shop__delete_record, args: { id: a }, key: reader, expect: read_only, audit: { decision: deny } }
      - inject: { kind: drop, upstream: shop }
      - { call: shop__list_items, expect: { outcome: failed, message: { contains: shop } }, audit: { fault: drop } }
      - remove_faults: true
      - { call: shop__slow_op, args: { delay_ms: 4 }, with_progress: true, expect: { json: { $.progress: { length: 4 } } } }
";
    let report = crate::check::check(rig.dir(), &format!("{KEYS}{list}"), &["--only", "behaviour"]).await;
    report.assert_passes().assert("skipped", &["not today"]).assert_passed("3. its audit row");
}

#[tokio::test]
async fn a_fault_strikes_the_tests_key_and_a_signal_removes_it() {
    let lab = Lab::start(&[]).await;
    let rig = in_front_of(&lab).chaos().start().await;
    // The key's place is in the checklist beside the file.
    std::fs::write(rig.dir().join("rollout.yaml"), "keys: { tester: { file: tester.key } }").unwrap();
    std::fs::write(rig.dir().join("tester.key"), secret("writer")).unwrap();
    let text = "Test: t\n  Use key 'tester'\n  Inject fault 'timeout' on 'shop'\n  Call tool 'shop__list_items'";
    let checking = Process::spawn(command(rig.dir(), text, &[]));
    let fault = eventually("the fault", async || rig.faults().await.pop()).await;
    assert_eq!([&fault["key"], &fault["upstream"]], ["writer", "shop"]);
    checking.signal(Signal::INT);
    assert_eq!(checking.exited().await.code(), Some(130));
    assert_eq!(rig.faults().await.len(), 0);
}

#[tokio::test]
async fn what_needs_a_gateway_does_not_pass_without_one() {
    let dir = tempfile::tempdir().unwrap();
    let text = "Test: fault\n  Inject fault 'drop' on 'shop'\n  List all tools
Test: row\n  Call tool 'list_items'\n  Expect the audit log shows decision 'allow'
Test: key\n  Use key 'reader'\n  List all tools";
    let report = check(dir.path(), text, &["--", BINARY, "lab", "--stdio"]).await;
    report.assert("not_run", &["admin API", "admin API", "admin API", "cannot be sent the key `reader`"]);
    assert_eq!(report.code, 1);
}

#[tokio::test]
async fn secrets_stay_out_of_reports_and_away_from_another_server() {
    let dir = tempfile::tempdir().unwrap();
    let echo = || {
        Mock::builder(Era::Legacy).on_call("echo", |call| async move {
            let heard =
                format!("{:?} {:?} {}", call.header("authorization"), call.header("x-api-key"), call.arguments());
            call.result(json!({"content": [{"type": "text", "text": heard}], "access_token": "issued-hunter2"})).await;
        })
    };
    let own = echo().start();
    let text = format!(
        "MCP URL: {}
Server options:
  Token from: echo printed-hunter2
  headers: {{ X-Api-Key: header-hunter2 }}
Test: t
  Call tool 'echo' with:
    note: ${{env.NOTE}}
  Save 'access_token' as 'saved'
  Call tool 'echo' with:
    note: ${{saved}}
  Expect 'content[0].text' equals 'something else'",
        own.url()
    );
    let check = async |args: &[&str]| {
        let mut command = command(dir.path(), &text, args);
        command.env("NOTE", "variable-hunter2");
        Report::of(run(command).await)
    };
    let report = check(&[]).await;
    assert!(!report.assert_fails(&["[redacted]"]).json.to_string().contains("hunter2"), "{}", report.json);
    let calls = own.calls();
    assert_eq!(calls[0].header("authorization"), Some("Bearer printed-hunter2"));
    assert_eq!([&calls[0].arguments()["note"], &calls[1].arguments()["note"]], ["variable-hunter2", "issued-hunter2"]);

    let other = echo().start();
    check(&["--url", &other.url()]).await;
    assert_eq!([other.calls()[0].header("authorization"), other.calls()[0].header("x-api-key")], [None, None]);
}
