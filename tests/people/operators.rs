//! What operators see of people, and signing one out.

use super::{
    administrators::{enter, with_roles},
    *,
};
use crate::admin_api::VIEWER_TOKEN;

#[tokio::test]
async fn a_person_is_shown_without_a_token_and_signed_out_of_everything() {
    let company = Company::start(|it| with_roles(it).set("admin", &format!("viewer_token = '{VIEWER_TOKEN}'"))).await;
    let rig = &company.rig;
    let (ann, bob) = (Browser::of("ann"), Browser::of("bob"));
    let (hers, his, key) = (sign_in(rig, &ann).await, sign_in(rig, &bob).await, bob.personal_key(rig, &[]).await);
    assert_eq!(company.outcome(&his.access, "find").await, "ok");
    let call = rig.audit_row("tool=find").await;

    let as_viewer = |method, path| rig.admin(method, path).header("authorization", &format!("Bearer {VIEWER_TOKEN}"));
    let shown = as_viewer("GET", "/api/v1/people/bob").await.expect_status(200).json();
    let parts = ["/groups", "/grants", "/role", "/clients/0/name", "/keys/0/name", "/accounts", "/recent_calls/0/id"];
    assert_eq!(
        json!(parts.map(|part| shown.pointer(part))),
        json!([["eng"], ["read-all"], null, "Editor", "script", [], call["id"]])
    );
    let schema = rig.admin("GET", "/api/v1/openapi.json").await.at("/components/schemas/PersonDetails/properties");
    assert!(shown.as_object().unwrap().keys().eq(schema.as_object().unwrap().keys()), "{shown} {schema}");
    let printed = rig.cli(&["person", "show", "bob"]).await.success().to_owned();
    let page = enter(&ann, &rig.admin_url("/people/bob")).await;
    for text in ["read-all", "Editor", "script", call["id"].as_str().unwrap()] {
        assert!(printed.contains(text) && page.reply.body().contains(text), "{text} in {printed}");
    }
    let all = [&shown.to_string(), &printed, page.reply.body()].concat();
    for secret in [&his.access[4..28], &his.refresh, &key, "marker-"] {
        assert!(!all.contains(secret), "{secret}");
    }

    as_viewer("POST", "/api/v1/people/bob/sign-out").await.expect_status(403);
    let own_page = bob.open(&rig.url("/me")).await;
    ann.submit(&page, "/sign-out", &[]).await.says(200, "Signed bob out, which ended 1 client, 1 personal key");
    let outcomes = [company.outcome(&his.access, "find").await, company.outcome(&key, "find").await];
    assert_eq!(outcomes, ["invalid_token", "unknown_key"]);
    his.renew(rig).await.expect_status(400);
    bob.submit(&own_page, "/me/keys", &[("name", "late"), ("lifetime", "1d")]).await.says(403, "signed out");
    let row = rig.audit_row("method=people/sign-out").await;
    assert!(row["actor"] == "ann" && row["detail"].as_str().unwrap().starts_with("signed bob out"), "{row}");

    assert_eq!(company.outcome(&hers.access, "find").await, "ok");
    assert_eq!(rig.cli(&["person", "sign-out", "ann", "--json"]).await.json()["clients"], 1);
    assert_eq!(company.outcome(&hers.access, "find").await, "invalid_token");
    for command in ["show", "sign-out"] {
        let output = rig.cli(&["person", command, "bob"]).await;
        assert!(output.code == 2 && output.stderr.contains("nobody with that subject"), "{output:?}");
    }
}

#[tokio::test]
async fn people_are_searched_and_paged_and_their_names_stay_text() {
    const ODD: &str = "auth0|a/b?c#d <i>&";
    const HOSTILE: &str = "<script>x</script>\u{1b}[2J\u{202e}\nnext";
    let Company { rig, provider, .. } = &Company::start(with_roles).await;
    for number in 0..52 {
        let name = format!("p{number:02}");
        provider.set_groups(&name, &["eng", if number < 3 { "few" } else { "many" }]);
        Browser::of(&name).open(&rig.url("/me")).await.says(200, "Your access");
    }
    provider.set_groups(ODD, &["eng", HOSTILE]);
    provider.directory().people.get_mut(ODD).unwrap()["name"] = HOSTILE.into();
    let metadata =
        json!({"client_name": HOSTILE, "redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none"});
    let registered = Request::new("POST", &rig.url("/oauth/register")).json(&metadata).await;
    let app = App { id: registered.at("/client_id").as_str().unwrap().into() };
    app.redeem(rig, &app.code(rig, &Browser::of(ODD), &[]).await, &[]).await.expect_status(200);

    let list = async |query: &str| {
        let page = rig.admin("GET", &format!("/api/v1/people?{query}")).await.expect_status(200).json();
        json!([Vec::from_iter(page["items"].as_array().unwrap().iter().map(|it| &it["subject"])), page["next"]])
    };
    assert_eq!(list("q=few&limit=2").await, json!([["p00", "p01"], "p01"]));
    assert_eq!(list("q=few&limit=2&cursor=p01").await, json!([["p02"], null]));
    assert_eq!(list("q=P51").await, json!([["p51"], null]));
    assert_eq!(list("q=write-all").await, json!([[], null]));
    for query in ["limit=0", "limit=1001", "sort=name"] {
        rig.admin("GET", &format!("/api/v1/people?{query}")).await.expect_status(400);
    }
    assert_eq!(rig.cli(&["person", "list"]).await.success().lines().count(), 54);
    for command in [&["list", "auth0"][..], &["show", ODD], &["show", ODD, "--json"]] {
        let output = rig.cli(&[&["person"], command].concat()).await;
        let text = output.success();
        assert!(text.contains(ODD) && !text.contains(['\u{1b}', '\u{202e}']) && !text.contains("\nnext"), "{text}");
    }

    let ann = Browser::of("ann");
    let first = enter(&ann, &rig.admin_url("/people")).await;
    let links = first.says(200, "1–50 of 54 people").find(r#"class="row name" href="([^"]*)""#);
    ann.open(&rig.admin_url("/people?page=2")).await.says(200, ">p51<");
    let odd = ann.open(&rig.admin_url(&links[1])).await;
    let matrix = ann.open(&rig.admin_url("/matrix?key=auth0")).await;
    let why = ann.open(&rig.admin_url(&matrix.find(r#"href="(/matrix/why[^"]*)""#)[0])).await;
    let signed_out = ann.submit(&odd, "/sign-out", &[]).await;
    for page in [first, odd, matrix, why, signed_out] {
        let html = page.says(200, "auth0|a/b?c#d").reply.body();
        assert!(
            !html.contains("<script>x") && !html.contains("<i>") && !html.contains(['\u{1b}', '\u{202e}']),
            "{html}"
        );
    }
}

#[tokio::test]
async fn explain_and_the_matrix_know_people() {
    let own = "upstreams = ['crm']\naccess = 'write'\nwhen = 'args.owner == actor'";
    let with_own = |it| with_roles(it).grant("own", own).set("oauth.groups", "eng = ['read-all', 'own']");
    let Company { rig, provider, .. } = &Company::start(with_own).await;
    provider.set_groups("vic", &[]);
    provider.set_groups("writer", &["eng"]);
    let vic = Browser::of("vic");
    enter(&vic, &rig.admin_url("/")).await.says(200, "Overview");
    for name in ["bob", "writer"] {
        sign_in(rig, &Browser::of(name)).await;
    }
    let cases = [
        ("bob crm__find", 0, "Allowed: bob may call find"),
        (r#"bob crm__delete --args {"owner":"bob"}"#, 0, "Allowed: bob"),
        (r#"bob crm__delete --args {"owner":"ann"}"#, 1, "condition does not hold"),
        ("writer crm__delete", 0, "write-all"),
        ("--person writer crm__delete", 1, "Denied: writer"),
        ("vic crm__find", 1, "They have no grant"),
        ("--person reader crm__find", 2, "nobody with that subject"),
        ("readr crm__find", 2, "did you mean `reader`"),
    ];
    for (line, code, text) in cases {
        let output = rig.cli(&["key", "explain"].into_iter().chain(line.split(' ')).collect::<Vec<_>>()).await;
        assert!(output.code == code && (output.stdout.clone() + &output.stderr).contains(text), "{line}: {output:?}");
    }

    let matrix = vic.open(&rig.admin_url("/matrix?tool=delete")).await;
    let cells = matrix.find(r#"<td><a class="\w*" href="[^"]*" title="(\w+: \w+[^,"]*)"#);
    let expected = [
        "reader: denied",
        "writer: allowed by write-all",
        "bob: allowed by own",
        "vic: denied",
        "writer: allowed by own",
    ];
    assert_eq!(cells, expected);
    assert_eq!(vic.open(&rig.admin_url("/matrix?person=writer")).await.find(r#"<th scope="col"><a (\w+)"#), ["class"]);
    vic.open(&rig.admin_url("/matrix/why?person=writer&tool=crm__delete")).await.says(200, "may not call");
    vic.open(&rig.admin_url("/matrix/why?key=bob&tool=crm__find")).await.says(200, "may call");
}

#[tokio::test]
async fn the_store_is_rekeyed_beside_a_running_gateway() {
    let mut company = Company::start(|it| it.set("store", "key = 'first-0123456789abcdef'")).await;
    let held = sign_in(&company.rig, &Browser::of("bob")).await;
    let second = "key = 'second-0123456789abcdef'";
    company.rig.reconfigure(|it| it.set("store", second));
    let lacking = company.rig.cli(&["store", "status"]).await;
    assert!(lacking.code == 1 && lacking.stdout.contains("`store.previous_keys`"), "{lacking:?}");
    company.rig.reconfigure(|it| it.set("store", "previous_keys = ['first-0123456789abcdef']"));
    company.rig.restart().await;
    assert!(company.rig.cli(&["store", "rekey", "--json"]).await.json()["encrypted"].as_u64() > Some(2));
    assert_eq!(company.outcome(&held.access, "find").await, "ok");
    company.rig.reconfigure(|it| it.remove("store.previous_keys"));
    company.rig.restart().await;
    assert_eq!(company.outcome(&held.renewed(&company.rig).await.access, "find").await, "ok");
    assert!(company.rig.cli(&["store", "status"]).await.success().starts_with("sqlite, "));
}
