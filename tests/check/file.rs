//! Mistakes in a checklist, and the forms in which people save one.

use super::*;

#[tokio::test]
async fn a_mistake_names_its_line_and_its_fix() {
    let dir = tempfile::tempdir().unwrap();
    for (list, line, told) in [
        ("name: x\ndrils: []", 2, "did you mean `drills`?"),
        ("name: x\ntimeout: 5", 2, "expected a duration"),
        ("keys:\n  a: tw_hunter2", 2, "never written in this file"),
        ("keys:\n  a: { env: tw_hunter2 }", 2, "its variable is not set"),
        ("name: x\nurl: http://me:tw_hunter2@127.0.0.1/mcp", 2, "with no password"),
        ("trust:\n  - call: x\n    key: nnoe", 3, "did you mean `none`?"),
        ("trust:\n  - call: x\n    expect: readonly", 3, "did you mean `read_only`?"),
        ("trust:\n  - call: x\n    expect:\n      txet: a", 4, "did you mean `text`?"),
        ("trust:\n  - call: x\n    expect:\n      json:\n        a.b: 1", 5, "no JSON path"),
        ("trust:\n\t- call: x", 2, "indent with spaces"),
        ("name: x\ncommand: npx server", 2, "write a list"),
        ("matrix:\n  clients: [gemeni]", 2, "did you mean `gemini`?"),
        ("drills:\n  - source: a\n    fault: timeuot", 3, "did you mean `timeout`?"),
        ("drills:\n  - source: a\n    fault: { kind: drop, key: '*' }", 3, "takes only `kind`"),
        ("behaviour:\n  - name: a\n    steps:\n      - { call: a, read: b }", 4, "does one thing"),
        (
            "behaviour:\n  - name: a\n    steps:\n      - { quiet: tools/listchanged, within: 1s }",
            4,
            "tools/list_changed",
        ),
        ("agents:\n  - name: a\n    run: [a]\n    expect: { tools: [a], min_f1: 80 }", 4, "from 0 to 1"),
        ("# nothing\n", 1, "is empty"),
    ] {
        let output = run(command(dir.path(), list, &[])).await;
        let names_it = output.stderr.contains(&format!("rollout.yaml:{line}:")) && output.stderr.contains(told);
        assert!(output.code == 2 && names_it && !output.stderr.contains("hunter2"), "{list}: {output:#?}");
    }
}

#[tokio::test]
async fn a_file_from_windows_reads_like_a_clean_one() {
    let lab = Lab::start(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("lab.key"), "\u{feff}lab-demo-token\r\n").unwrap();
    let list = "\u{feff}keys:\r\n  lab: { file: lab.key }\r\nbehavior:\r\n  - name: t\r\n    steps:\r\n      - call: greet\r\n        \
        args: { name: no }\r\n        expect: { outcome: OK, text: 'Hello, no!' }\r\n      - { call: slow_op, args: { delay_ms: 4 }, expect: { progress: '4' } }\r\n";
    check(dir.path(), list, &["--url", &lab.url("/secure/mcp")]).await.assert_passes().assert_passed("call slow_op");
}
