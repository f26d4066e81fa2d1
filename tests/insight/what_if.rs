//! `toolweir audit what-if`, and the console's review of a grant.

use super::*;
use crate::{
    console::Browser,
    oauth::issuer::{AUDIENCE, Issuer},
    people,
};

on_both_stores!(
    it_lists_what_would_be_denied_held_and_allowed,
    a_condition_is_judged_only_by_what_was_captured,
    each_row_counts_for_what_it_holds
);

const LINE: &[&str] = &["would_be", "was", "key", "tool", "calls", "reason", "grant"];

async fn it_lists_what_would_be_denied_held_and_allowed(store: Store) {
    let crm = crm().answers("resources/read", json!({"contents": []})).start();
    let mut rig = store(gateway(&crm)).start().await;
    let (reader, writer) = (rig.client(Era::Modern, "reader").await, rig.client(Era::Legacy, "writer").await);
    for (client, tool) in
        [(&reader, "find"), (&reader, "find"), (&reader, "delete"), (&writer, "delete"), (&writer, "typo")]
    {
        client.call(&format!("crm__{tool}"), json!({})).await;
    }
    reader.call("wiki__search", json!({})).await.error();
    reader.request("resources/read", json!({"uri": "toolweir://crm/file:///a"})).await.result();
    rig.audit_rows("tool=*", 7).await;

    let (code, same) = what_if(&rig, &[], |setup| setup).await;
    assert_eq!((code, &same["calls"], &same["items"]), (0, &json!(6), &json!([])));
    let (code, report) = what_if(&rig, &[], |setup| {
        let setup = setup.grant("read-all", "access = 'write'\nexcept = ['find', 'file:*']");
        setup
            .grant("write-all", "approval = true")
            .upstream_url("wiki", &crm.url())
            .set("upstreams.wiki", "read_tools = ['*']")
    })
    .await;
    let expected = [
        "denied allowed reader find 2 not_granted read-all",
        "denied allowed reader file:///a 1 not_granted read-all",
        "held allowed writer delete 1 write-all",
        "allowed denied reader delete 1 read-all",
        "allowed denied reader search 1 read-all",
    ];
    assert_eq!((code, lines(&report["items"], LINE)), (1, expected.map(String::from).into()));
    let table = audit(&rig, &["what-if", "branch/proposed.toml", "--tool", "crm__*", "-n", "1"]).await;
    assert!(
        table.stdout.starts_with("Of 5 calls, 3 would be denied, 1 would be held and 1 would be allowed.\n"),
        "{table:?}"
    );
    assert!(table.code == 1 && table.stderr.contains("1 of 4 lines"), "{table:?}");

    type Change = fn(Setup) -> Setup;
    let cases: [(Change, &[&str]); 6] = [
        (|setup| setup.remove("keys.writer"), &["writer unknown_key"]),
        (|setup| setup.set("keys.writer", "expires = 2020-01-01"), &["writer expired_key"]),
        (|setup| setup.set("keys.writer", &format!("hash = 'sha256:{}'", "0".repeat(64))), &["writer unknown_key"]),
        (|setup| Setup::parse(&setup.text().replace("[keys.writer]", "[keys.renamed]")), &[]),
        (|setup| setup.set("upstreams.crm", "write_tools = ['find']"), &["reader read_only"]),
        (
            |setup| setup.set("upstreams.crm", "enabled = false"),
            &["reader not_granted", "reader not_granted", "writer not_granted"],
        ),
    ];
    for (change, expected) in cases {
        let (code, report) = what_if(&rig, &[], change).await;
        assert_eq!(lines(&report["items"], &["key", "reason"]), expected);
        assert_eq!(code, i32::from(!expected.is_empty()));
    }
    let (_, report) = what_if(&rig, &[], |setup| {
        setup.set("upstreams.crm.aliases", "find = 'look'").set("keys.reader", "rate_limit = '1/m'")
    })
    .await;
    let notes = report["notes"].to_string();
    assert!(notes.contains("would be offered as `crm__look`") && notes.contains("tighter: keys.reader"), "{notes}");

    // What is already denied fails the check, unless only what the proposal adds is asked for.
    reconfigure(&rig, |setup| setup.remove("keys.writer")).await;
    let (code, report) = what_if(&rig, &[], |setup| setup).await;
    assert_eq!((code, lines(&report["items"], &["key", "already"])), (1, vec!["writer true".into()]));
    assert_eq!(what_if(&rig, &["--only-new"], |setup| setup).await.0, 0);
    assert_eq!(rig.cli(&["audit", "what-if", "toolweir.toml"]).await.code, 1);
    assert!(rig.cli(&["audit", "what-if", "toolweir.toml", "--only-new"]).await.stderr.contains("change a copy"));

    // A lock beside the proposal counts, and no gateway need run.
    std::fs::write(rig.dir().join("branch/toolweir.lock"), r#"{"version": 1, "upstreams": {}}"#).unwrap();
    rig.restart().await;
    rig.kill();
    let locked = rig.cli(&["audit", "what-if", "branch/proposed.toml", "--only-new"]).await;
    assert!(locked.code == 1 && locked.stdout.contains("not_approved"), "{locked:?}");
}

async fn a_condition_is_judged_only_by_what_was_captured(store: Store) {
    let crm = crm().start();
    let setup = store(gateway(&crm)).upstream("all", &crm).upstream("some", &crm).upstream("cut", &crm);
    let setup =
        setup.set("upstreams.all.capture", "arguments = true").set("upstreams.some.capture", "fields = ['Repo']");
    let setup = setup.set("upstreams.cut.capture", "arguments = true\nmax_size = 20");
    let rig = setup.grant("read-all", "when = 'args.repo != \"\"'").start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    for upstream in ["all", "some", "cut", "crm"] {
        for repo in ["x", "y", "y"] {
            reader
                .call(&format!("{upstream}__find"), json!({"note": "private", "repo": repo, "token": "t"}))
                .await
                .result();
        }
    }
    rig.audit_rows("tool=find", 12).await;
    let kept = &rig.audit("upstream=some").await[0]["arguments"];
    assert_eq!(kept, r#"{"repo":"y","note":"[omitted]","token":"[redacted]"}"#);

    let cases: [(&str, i32, &[&str]); 6] = [
        (r#"args.repo != """#, 0, &[]),
        (r#"args.repo == "x""#, 1, &["denied all 2", "denied some 2", "crm 3", "cut 3"]),
        (r#"args.note == "private""#, 0, &["crm 3", "cut 3", "some 3"]),
        (r#"args.token == "t""#, 0, &["all 3", "crm 3", "cut 3", "some 3"]),
        (r#"tool == "find" || args.note == """#, 0, &[]),
        (r#"upstream != "crm" || args.no_such == 1"#, 1, &["denied crm 3"]),
    ];
    for (when, expected_code, expected) in cases {
        let (code, report) = what_if(&rig, &[], |setup| setup.grant("read-all", &format!("when = '{when}'"))).await;
        assert_eq!(lines(&report["items"], &["would_be", "upstream", "calls"]), expected, "{when}");
        assert_eq!(code, expected_code, "{when}");
    }
    let proposed = propose(&rig, |setup| setup.grant("read-all", "when = 'args.token == \"t\"'"));
    let strict = audit(&rig, &["what-if", proposed, "--strict"]).await;
    assert!(
        strict.code == 1 && strict.stdout.contains("read-all reads arguments that were not captured"),
        "{strict:?}"
    );

    // In the gateway's own file, an edited condition is not the one that the calls met.
    reconfigure(&rig, |setup| setup.grant("read-all", "when = 'args.token == \"other\"'")).await;
    assert_eq!(rig.cli(&["audit", "what-if", "toolweir.toml", "--json"]).await.json()["undecided"], 12);
}

/// Over a reload that turns capture on. A call without arguments needs none.
async fn each_row_counts_for_what_it_holds(store: Store) {
    let crm = crm().start();
    let rig = store(gateway(&crm)).start().await;
    let reader = rig.client(Era::Modern, "reader").await;
    for change in ["errors = true", "arguments = true"] {
        reconfigure(&rig, |setup| setup.set("upstreams.crm.capture", change)).await;
        reader.call("crm__find", json!({"repo": "x"})).await.result();
        reader.request("tools/call", json!({"name": "crm__find"})).await.result();
        reader.call("crm__find", json!({"repo": "y"})).await.result();
    }
    rig.audit_rows("tool=find", 6).await;
    let (_, report) = what_if(&rig, &[], |setup| setup.grant("read-all", "when = 'args.repo == \"x\"'")).await;
    assert_eq!(lines(&report["items"], &["would_be", "calls"]), ["denied 3", "2"]);
}

#[tokio::test]
async fn a_token_is_known_by_its_grant_and_no_further() {
    let crm = crm().start();
    let issuer = Issuer::start(&crm).await;
    let oauth = format!("issuer = '{}'\nscopes.read = ['read-all']\ngroups.ops = ['write-all']", issuer.url);
    let rig = gateway(&crm).set("server", &format!("public_url = '{AUDIENCE}'")).set("oauth", &oauth).start().await;
    let ann = Client::new(Era::Modern, &rig.url("/mcp")).bearer(&issuer.jwt(json!({})));
    ann.call("crm__find", json!({})).await.result();
    ann.call("crm__delete", json!({})).await.error();
    rig.audit_rows("method=tools/call", 2).await;

    type Change = fn(Setup) -> Setup;
    let cases: [(Change, &[&str]); 7] = [
        (|setup| setup.grant("write-all", "except = ['list']"), &[]),
        (|setup| setup.grant("read-all", "access = 'write'"), &["allowed ann delete"]),
        (
            |setup| setup.grant("read-all", "except = ['find']").grant("write-all", "except = ['find']"),
            &["denied ann find"],
        ),
        // Her token may or may not have been in that group.
        (|setup| setup.set("oauth.groups", "new = ['write-all']"), &["ann delete"]),
        // It was not in `ops`, or her write would have run. One row cannot say so of another.
        (|setup| setup.grant("read-all", "except = ['find']"), &["ann find"]),
        (|setup| setup.set("oauth", "audience = ['other']"), &["ann find"]),
        (|setup| setup.remove("oauth"), &["denied ann find"]),
    ];
    for (change, expected) in cases {
        let (_, report) = what_if(&rig, &[], change).await;
        assert_eq!(lines(&report["items"], &["would_be", "actor", "tool"]), expected, "{report:#}");
    }
}

#[tokio::test]
async fn people_are_decided_by_their_groups_and_their_keys_by_their_own_grants() {
    let company = people::Company::start(|setup| setup.set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'"))).await;
    let rig = &company.rig;
    let browser = people::Browser::of("ann");
    let ann = people::sign_in(rig, &browser).await;
    let script = browser.personal_key(rig, &[("grants", "read-all")]).await;
    browser.personal_key(rig, &[("name", "forgotten")]).await;
    people::sign_in(rig, &people::Browser::of("bob")).await;
    for credential in [&ann.access, &script] {
        assert_eq!(company.outcome(credential, "find").await, "ok");
    }
    rig.audit_rows("method=tools/call", 2).await;

    let (code, report) = what_if(rig, &[], |setup| setup.set("oauth.groups", "eng = []")).await;
    assert_eq!(
        (code, lines(&report["items"], &["would_be", "actor", "key"])),
        (1, vec!["denied ann personal:script".into()])
    );
    let unused = audit(rig, &["unused", "--since", "2020-01-01", "--json"]).await.json();
    let expected = ["key reader", "key writer", "person bob", "personal_key forgotten ann", "grant write-all"];
    assert_eq!(lines(&unused["items"], &["kind", "name", "person"]), expected);
}

#[tokio::test]
async fn a_call_that_ran_after_an_approval_was_held() {
    let crm = crm().start();
    let rig = gateway(&crm).grant("write-all", "approval = true").set("approvals", "wait = '0s'").start().await;
    let writer = rig.client(Era::Modern, "writer").await;
    let id = writer.call("crm__delete", json!({})).await.at("/error/data/approval_id");
    rig.admin("POST", &format!("/api/v1/approvals/{}/approve", id.as_str().unwrap())).await.expect_status(200);
    writer.call("crm__delete", json!({})).await.result();
    rig.audit_rows("method=tools/call", 2).await;

    assert_eq!(what_if(&rig, &[], |setup| setup).await.1["items"], json!([]));
    let (code, report) = what_if(&rig, &[], |setup| setup.remove("grants.write-all.approval")).await;
    assert_eq!((code, lines(&report["items"], LINE)), (0, vec!["allowed held writer delete 2 write-all".into()]));
    let (code, report) = what_if(&rig, &[], |setup| setup.grant("write-all", "access = 'read'")).await;
    assert_eq!((code, &report["denied"], &report["broken"]), (1, &json!(2), &json!(1)));
}

#[tokio::test]
async fn mistakes_are_named_and_a_proposal_reaches_no_file_of_the_gateway() {
    let crm = crm().start();
    let empty = gateway(&crm).stopped();
    let output = empty.cli(&["audit", "what-if", propose(&empty, |setup| setup)]).await;
    assert!(output.code == 2 && output.stderr.contains("the audit log is empty"), "{output:?}");

    let rig = gateway(&crm).start().await;
    let output = audit(&rig, &["what-if", propose(&rig, |setup| setup.key("new", &["no-such"]))]).await;
    assert!(output.code == 2 && output.stderr.contains("no-such"), "{output:?}");
    assert_eq!(audit(&rig, &["what-if", "missing.toml"]).await.code, 2);

    let before = rig.config_text();
    let ask = |settings: Value| rig.admin("POST", "/api/v1/audit/what-if").json(&settings);
    let elsewhere = json!({"server": {"data_dir": 1}, "upstreams": {"crm": {"url": {"file": "toolweir.toml"}}}});
    ask(elsewhere).await.expect_status(200);
    for wrong in [json!({"grants": 1}), json!({"keys": {"a": {"hash": {"file": "toolweir.toml"}}}}), json!([])] {
        assert!(!ask(wrong).await.expect_status(400).body().contains(ADMIN_TOKEN));
    }
    rig.admin("GET", "/api/v1/audit/unused?key=reader").await.expect_status(400);
    assert_eq!(rig.config_text(), before);
}

#[tokio::test]
async fn the_console_shows_what_a_grant_would_break_before_it_is_saved() {
    let crm = crm().start();
    let rig = gateway(&crm).start().await;
    rig.client(Era::Modern, "reader").await.call("crm__find", json!({})).await.result();
    rig.audit_row("tool=find").await;
    let admin = Browser::sign_in(&rig, ADMIN_TOKEN).await;
    let submit = |except: &str, more: (&str, &str)| {
        admin.submit("/grants/read-all", &[("upstreams", "*"), ("except", except), more])
    };
    let before = rig.config_text();

    let looked = submit("list", ("preview", "1")).await;
    assert!(looked.expect_status(200).body().contains("Of 1 call, none would be decided differently."));
    let review = submit("find", ("reviewed", "")).await;
    let review = review.expect_status(200).body();
    assert!(review.contains("Of 1 call, 1 would be denied.") && review.contains("not_granted"), "{review}");
    let reviewed = review.split(r#"name="reviewed" value=""#).nth(1).unwrap().split('"').next().unwrap();
    submit("f*", ("reviewed", reviewed)).await.expect_status(200);
    submit("[", ("reviewed", reviewed)).await.expect_status(400);
    assert_eq!(rig.config_text(), before);

    submit("find", ("reviewed", reviewed)).await.expect_status(303);
    assert!(rig.config_text().contains(r#"except = ["find"]"#));
    // This one changes no decision, so there is nothing to show.
    submit("find\nlist", ("reviewed", "")).await.expect_status(303);
}
