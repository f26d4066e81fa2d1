//! What is refused before anything runs.

use super::*;

/// Each file is refused with exit code 2 and this text, at this line, and the server hears nothing.
async fn assert_refused(cases: &[(String, usize, &str)]) {
    let dir = tempfile::tempdir().unwrap();
    let mock = Mock::builder(Era::Legacy).tool("a").start();
    let mut mistakes = Vec::new();
    for (text, line, told) in cases {
        let Output { code, stderr, .. } = run(command(dir.path(), text, &["--url", &mock.url()])).await;
        let place = if *line == 0 { "test.mcpr:".into() } else { format!("test.mcpr:{line}:") };
        if code != 2 || !stderr.contains(&place) || !stderr.contains(told) || stderr.contains("hunter2") {
            mistakes
                .push(format!("{:.300}\nshould say {told:?} at line {line}, and exits {code}: {stderr:.600}", text));
        }
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n\n"));
    assert_eq!(mock.seen("initialize").len() + mock.seen("server/discover").len(), 0);
}

/// A file in which `statement` starts at line 3, after a call.
fn after_a_call(statement: &str) -> String {
    format!("Test: t\n  Call tool \"a\"\n  {statement}\n")
}

#[tokio::test]
async fn the_rest_of_the_language_is_refused_by_name() {
    let cases = [
        ("Named server \"a\": node a.js", "`Named server`"),
        ("Server options for \"a\":\n    cwd: a", "`Server options for`"),
        ("On server \"a\"", "`On server`"),
        ("Compare target \"a\": node a.js", "`Compare target`"),
        ("Target options for \"a\":\n    cwd: a", "`Target options for`"),
        ("Budget: p90 1s", "`Budget`"),
        ("Budget for \"t\": p90 1s", "`Budget for`"),
        ("Snapshots: a.json", "`Snapshots`"),
        ("Ignore snapshot paths: \"$.a\"", "`Ignore snapshot paths`"),
        ("Expect \"a\" matches snapshot \"b\"", "`Expect … matches snapshot`"),
        ("Import flows from \"a.mcpr\"", "`Import flows from`"),
        ("DEPENDS ON: a", "`Depends on`"),
        ("Export \"a\" as \"b\"", "`Export`"),
        ("Set \"a\" using \"b\" with:\n    value: c", "`Set … using`"),
        ("Data source: \"a\"\n    From CSV \"a.csv\"", "`Data source`"),
        ("For each row from \"a\"", "`For each row from`"),
        ("For each row in \"a.csv\"", "`For each row in`"),
    ];
    let mut cases = cases.map(|(statement, name)| (after_a_call(statement), 3, name)).to_vec();
    cases.push((format!("Server options:\n  OAuth: oauth\n{}", after_a_call("")), 1, "does not take `OAuth`"));
    assert_refused(&cases).await;
}

#[tokio::test]
async fn a_mistake_names_its_line_and_the_nearest_statement() {
    let cases = [
        ("Cal tool \"a\"", "the nearest is `Call tool \"…\"`"),
        ("Call tool a", "the nearest is `Call tool \"…\"`"),
        ("Expect \"a\" equal 3", "the nearest is `Expect \"…\" equals …`"),
        ("Expect \"a\" contians \"hunter2\"", "the nearest is `Expect \"…\" contains …`"),
        ("Subscribe to \"a\"", "the nearest is `Subscribe to resource \"…\"`"),
        ("List tools", "the nearest is `List all tools`"),
        ("Clean up:", "the nearest is `Cleanup:`"),
        ("Expect it is denied becuase \"read_only\"", "the nearest is `Expect it is denied because \"…\"`"),
        ("Call tool “a”", "straight quotes"),
        ("\tCall tool \"a\"", "not tabs"),
        (" Call tool \"a\"", "a multiple of two"),
        ("Call tool \"a\" with:", "nothing follows the colon"),
        ("Call tool \"a\" with:\n    b: \"${nmae}\"", "nothing gives `${nmae}` a value"),
        ("Call tool \"${env.UNSET}\"", "`UNSET` is not set"),
        ("Expect it is denied because \"readonly\"", "did you mean `read_only`?"),
        ("Expect the audit log shows decison \"deny\"", "did you mean `decision`?"),
        ("Expect the audit log shows decision", "needs its value"),
        ("Expect \"a\" is a text", "the types are"),
        ("Expect \"a\" matches \"(\"", "is not valid"),
        ("Expect \"a\" does not equal \"b\" or \"c\"", "not one value"),
        ("Expect \"a[b\" exists", "this path cannot be read"),
        ("Expect \"a.*.b\" does not exist", "this path cannot be read"),
        ("Expect \"$..b\" does not exist", "this path cannot be read"),
        ("List all tools # why", "a line of its own"),
        ("Wait up to 5 bananas", "expected a duration"),
        ("Wait for notification \"mesage\"", "did you mean `message`?"),
        ("Set log level to loud", "the log levels are"),
        ("Get the task", "there is no task yet"),
        ("Inject fault \"timeuot\" on \"a\"", "timeout"),
        ("Require: tols", "did you mean `tools`?"),
        ("Require: tools and resources", "put commas between"),
        ("Require: resources.subscibe", "did you mean `resources.subscribe`?"),
        ("Require: tools.listchanged", "did you mean `tools.listChanged`?"),
        ("Require: sampling", "only a client declares"),
        ("Require protocol: latest", "is a date"),
        ("Require protocol: 2025-11-26", "would never run"),
        ("Expect no notification 'notifications/tools/listChanged' within 1 second", "`tools/list_changed`?"),
        ("Expect 'a' does not equal “b”", "straight quotes"),
        ("Expect 'a' does not equal b or c", "not one value"),
        ("Expect 'a' is not 'b'", "write `does not equal`"),
        ("Expect 'a' matches schema:\n    city: string", "every value fits"),
        ("Inject fault 'drop' on 'shop' with:\n    tool: shop__greet", "own name for it, `greet`"),
        ("Use key \"stranger\"\n  List all tools", "set TOOLWEIR_KEY_STRANGER"),
        ("Use key \"reader\"", "no action follows"),
        ("Use client \"gemeni\"", "did you mean `gemini`?"),
        ("Use flow \"other\"", "no flow is named `other`"),
        ("Server: node a.js", "holds for the whole file"),
        ("For each row:\n    | a |", "at least one row"),
        ("Variables:\n    a: \"${b}\"\n    b: \"${a}\"", "in a circle"),
    ];
    let mut cases = cases.map(|(statement, told)| (after_a_call(statement), 3, told)).to_vec();
    let flow = "Flow: f\n  Inputs: name\n  List all tools\n";
    cases.extend([
        (after_a_call("Call tool \"a\" with:\n    b: 1\n    b: hunter2"), 5, "cannot be read"),
        (after_a_call("Call tool 'a' with:\n    b: 1\n    Expect 'c' contains { d: 1 }"), 5, "as far as line 3"),
        (after_a_call("Call tool 'a' with:\n    b: text\n      Expect an error"), 5, "as far as line 3"),
        (after_a_call("Call tool 'a' with:\n    b: |\n      text\n    Expect an error"), 6, "as far as line 3"),
        (after_a_call("For each row:\n    | a | b |\n    | 1 |"), 5, "this row has 1 cells"),
        (after_a_call("\nUse key \"reader\""), 4, "which tests this is for"),
        (after_a_call("\nTest: t\n  List all tools"), 4, "another test has this name"),
        (after_a_call(&format!("Use flow \"f\"\n{flow}")), 3, "needs the input `name`"),
        (after_a_call(&format!("Use flow \"f\" with:\n    nmae: a\n{flow}")), 3, "did you mean `name`?"),
        ("Keys:\n  a: tw_hunter2\nTest: t\n  List all tools".into(), 1, "never itself"),
        ("Test: t\n  Expect it succeeds".into(), 2, "needs an action before it"),
        ("Test: t\n  Require: tools".into(), 1, "has no action"),
        (after_a_call("\nSkip\nTest: next\n  List all tools"), 4, "which test this is for"),
        ("Test: ''\n  List all tools".into(), 1, "needs a name"),
        ("Call tool \"a\"".into(), 1, "belongs in a test"),
        ("# nothing\n".into(), 1, "has no test"),
    ]);
    assert_refused(&cases).await;
}

#[tokio::test]
async fn a_file_cannot_expand_without_end() {
    // Each flow uses the next so many times.
    let flows = |depth: usize, uses: usize| {
        let flow =
            |level: usize| format!("Flow: f{level}\n{}", format!("  Use flow \"f{}\"\n", level + 1).repeat(uses));
        format!(
            "Test: t\n  Use flow \"f0\"\n{}Flow: f{depth}\n  List tasks\n",
            (0..depth).map(flow).collect::<String>()
        )
    };
    let table = |rows: usize| format!("For each row:\n    | a |\n{}", "    | 1 |\n".repeat(rows));
    let longer = |level: usize| format!("    v{level}: \"{}\"\n", format!("${{v{}}}", level + 1).repeat(40));
    let variables = format!("Variables:\n{}    v7: text", (0..7).map(longer).collect::<String>());
    let alias = |level: usize| format!("    a{}: &a{0} [{}]\n", level + 1, format!("*a{level},").repeat(9));
    let aliases = format!("Call tool \"a\" with:\n    a0: &a0 [x]\n{}", (0..12).map(alias).collect::<String>());
    let long = "x".repeat(100_000);
    assert_refused(&[
        (format!("Client behavior:\n  sampling: {{ text: {long} }}\n{}", after_a_call(&table(1000))), 0, "over 16 MiB"),
        (after_a_call(&format!("Use key '{long}'\n{}", "  List tasks\n".repeat(1000))), 0, "over 16 MiB"),
        ("Flow: f\n  Use flow \"f\"\nTest: t\n  Use flow \"f\"".into(), 2, "uses itself"),
        (flows(16, 1), 0, "more than 16 deep"),
        (flows(15, 10), 0, "over 16 MiB"),
        (after_a_call(&table(1001)), 1005, "at most 1000 rows"),
        (after_a_call(&(table(1000) + &"  List tasks\n".repeat(200))), 0, "over 16 MiB"),
        (after_a_call(&variables), 3, "over 16 MiB"),
        (after_a_call(&aliases), 0, "cannot be read"),
        (after_a_call(&"# a comment\n".repeat(100_000)), 1, "larger than 1 MiB"),
    ])
    .await;
}
