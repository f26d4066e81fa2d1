//! A person's token in the matrix, and the challenge that starts a sign-in.

use super::{drafts::round_trip, *};
use crate::people::{Browser, Company, sign_in};

const LIST: &str = "keys: { ann: { file: ann.token } }
matrix:
  people: [ann]
  clients: [modern, codex]
  calls: [{ call: crm__find, expect: { ann: ok, none: missing_key } }]";

#[tokio::test]
async fn a_token_is_served_as_its_person_and_a_key_is_not() {
    let company = Company::start(|it| it.chaos()).await;
    let rig = &company.rig;
    let browser = Browser::of("ann");
    let save = |token: &str| std::fs::write(rig.dir().join("ann.token"), token).unwrap();
    let matrix = async || check(rig.dir(), LIST, &["--only", "matrix"]).await;
    for token in [browser.personal_key(rig, &[]).await, sign_in(rig, &browser).await.access] {
        save(&token);
        let report = matrix().await;
        report
            .assert_passes()
            .assert_passed(&format!("no token starts a sign-in: at {}", rig.url("/oauth/authorize")))
            .assert_passed("a dead token starts a sign-in")
            .assert_passed("`ann` is served as a person: the audit row names ann");
        assert!(!report.json.to_string().contains(&token));
        let (draft, _, report) = round_trip(|args| rig.command(args), rig.dir(), &["--key-file", "ann.token"]).await;
        assert!(draft.contains("  people: [ann]\n  sign_in: true\n"), "{draft}");
        report.assert_passes();
        let drill = "\nsources: { crm: { canary: { call: crm__find } } }\ndrills: [{ source: crm, fault: drop }]";
        let drilled = check(rig.dir(), &(LIST.to_owned() + drill), &["--only", "drills"]).await.json.to_string();
        assert!(drilled.contains("a fault cannot select one person"), "{drilled}");
        let test = "\nbehaviour: [{ name: t, steps: [{ inject: { kind: drop, upstream: crm } }] }]";
        let injected = check(rig.dir(), &(LIST.to_owned() + test), &["--only", "behaviour"]).await;
        injected.assert("not_run", &["a fault cannot select one person"]);
    }
    save(&secret("writer"));
    matrix().await.assert_fails(&["it is the key `writer`, and no person's token"]);
    let uncalled = LIST.replace("ann: ok, ", "");
    check(rig.dir(), &uncalled, &["--only", "matrix"]).await.assert_fails(&["no call in the matrix reached a tool"]);
}

#[tokio::test]
async fn a_challenge_that_leads_nowhere_fails() {
    let list = KEYS.to_owned() + "matrix: { sign_in: true }";
    let matrix = async |rig: &Rig| check(rig.dir(), &list, &["--only", "matrix"]).await;
    matrix(&Rig::builder().standard_keys().start().await).await.assert_fails(&["names no `resource_metadata`"; 2]);
    let open = Company::start(|it| it.set("anonymous", "grants = ['read-all']")).await;
    matrix(&open.rig).await.assert_fails(&["only a 401 starts a sign-in"]);

    let dir = tempfile::tempdir().unwrap();
    let mock = Mock::builder(Era::Modern).start();
    let gateway = Company::start(|it| it).await;
    let challenge =
        format!("Bearer resource_metadata=\"{}\"", gateway.rig.url("/.well-known/oauth-protected-resource/mcp"));
    mock.on("ping", move |call| {
        let challenge = challenge.clone();
        async move { call.head(401, &[("www-authenticate", &challenge)]).await }
    });
    let report = check(dir.path(), &list, &["--only", "matrix", "--url", &mock.url()]).await;
    report.assert_fails(&["clients of this URL will refuse it"; 2]);
}
