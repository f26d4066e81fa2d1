use proptest::prelude::*;

use super::*;
use crate::{Verdict, access};

fn resources(include: &[&str], except: &[&str]) -> Arc<Caller> {
    caller([Grant { resources: globs(include), except: globs(except), ..grant("g") }])
}

fn reads(caller: &Caller, uri: &str) -> bool {
    matches!(caller.decide(action(Kind::Resource, uri)), Decision::Allow(_))
}

#[test]
fn grants_add_up_and_the_closest_is_named() {
    let only = |name, tools| Grant { tools: globs(tools), prompts: globs(&[]), resources: globs(&[]), ..grant(name) };
    let bot = caller([
        Grant { upstreams: globs(&["other-*"]), access: Access::Write, ..grant("elsewhere") },
        Grant { except: globs(&["get_secret", "get_own"]), ..only("reader", &["get_*"]) },
        Grant { access: Access::Write, ..only("mine", &["get_own", "put"]) },
        Grant { prompts: globs(&["hello"]), ..only("prompts", &[]) },
    ]);
    for (kind, name, expected, grant) in [
        (READ, "get_issue", "allow", "reader"),
        (WRITE, "get_issue", "read_only", "reader"),
        (READ, "get_secret", "not_granted", "reader"),
        (READ, "get_own", "allow", "mine"),
        (WRITE, "put", "allow", "mine"),
        (READ, "GET_issue", "not_granted", "mine"),
        (READ, "hello", "not_granted", "mine"),
        (Kind::Prompt, "hello", "allow", "prompts"),
        (Kind::Prompt, "get_issue", "not_granted", "mine"),
        (Kind::Resource, "file:///a", "not_granted", "mine"),
    ] {
        assert_eq!(outcome(&bot.decide(action(kind, name))), (expected, grant.into()), "{kind:?} {name}");
        assert_eq!(bot.may_list(action(kind, name)), expected == "allow");
    }
    assert_eq!(outcome(&bot.decide(Action { upstream: "crm", ..action(READ, "put") })), ("not_granted", "".into()));
    assert_eq!(["up", "other-1", "crm"].map(|name| bot.reaches(name)), [true, true, false]);
    assert_eq!(outcome(&caller([]).decide(action(READ, "x"))).0, "not_granted");
}

#[test]
fn except_ignores_case_and_separators() {
    for (pattern, name, excepted) in [
        ("get_env", "get-env", true),
        ("get_env", "getEnv", true),
        ("GET.ENV", "get_env", true),
        ("getenv", "Get_Env", true),
        ("get_env", "get_envs", false),
        ("db_*", "DB.purge", true),
        ("*_secret", "readSecret", true),
        ("{get,put}_env", "PutEnv", true),
        ("v[0-9]_run", "V1-run", true),
        ("v[0-9]_run", "vx-run", false),
        ("a_[_]b", "a-b", true),
        ("get?env", "get-env", true),
        ("_*", "_internal", true),
        ("_*", "public", false),
        ("{_,.}*", "public", false),
        ("löschen", "LÖSCHEN", true),
    ] {
        let bot = caller([Grant { except: globs(&[pattern]), ..grant("g") }]);
        for kind in [READ, Kind::Prompt] {
            assert_eq!(bot.may_list(action(kind, name)), !excepted, "{pattern} against {name}");
        }
    }
}

#[test]
fn a_refusal_has_the_messages_of_the_grants_that_came_as_close() {
    let saying = |message: &str, grant| Grant { message: Some(message.into()), ..grant };
    let only = |name, tools| Grant { tools: globs(tools), ..when(name, "false") };
    let bot = caller([
        saying("Elsewhere.", Grant { upstreams: globs(&["other"]), ..grant("a") }),
        saying("Dev.", only("b", &["put", "get"])),
        saying("Tmp.", only("c", &["put"])),
        saying("Tmp.", Grant { except: globs(&["hidden"]), ..only("d", &["put", "hidden"]) }),
        only("e", &["quiet"]),
    ]);
    let message = |action| match bot.decide(action) {
        Decision::Deny(denial) => denial.message,
        Decision::Allow(_) | Decision::Hold(_) => panic!("allowed"),
    };
    assert_eq!(message(action(READ, "get")).unwrap(), "Dev.");
    assert_eq!(message(action(WRITE, "get")).unwrap(), "Dev.");
    for name in ["put", "hidden", "unknown"] {
        assert_eq!(message(action(READ, name)).unwrap(), "Dev. Tmp.");
    }
    assert_eq!(message(action(READ, "quiet")), None);
    assert_eq!(message(Action { upstream: "third", ..action(READ, "get") }), None);
}

#[test]
fn an_explanation_has_a_verdict_for_every_grant() {
    let bot = caller([Grant { upstreams: globs(&["x"]), ..grant("a") }, grant("b"), when("c", "false")]);
    let explanation = bot.explain(action(READ, "t"));
    assert_eq!(outcome(&explanation.decision), ("allow", "b".into()));
    assert_eq!(
        serde_json::to_string(&explanation.grants).unwrap(),
        r#"[{"grant":"a","verdict":"other_upstream"},{"grant":"b","verdict":"allows"},{"grant":"c","verdict":"condition_false"}]"#
    );
}

#[test]
fn a_tool_is_read_only_on_good_authority() {
    let upstream = config::Upstream {
        read_tools: globs(&["r", "both"]),
        write_tools: globs(&["w", "both"]),
        ..Default::default()
    };
    for (tool, hint, was_write, expected) in [
        ("x", true, false, Access::Read),
        ("x", false, false, Access::Write),
        ("x", true, true, Access::Write),
        ("r", false, true, Access::Read),
        ("w", true, false, Access::Write),
        ("both", true, false, Access::Write),
    ] {
        assert_eq!(access(&upstream, tool, hint, was_write), expected, "{tool} {hint} {was_write}");
    }
}

#[test]
fn a_uri_cannot_climb_out_of_its_pattern() {
    let bot = resources(&["file:///docs/*"], &[]);
    for rest in ["a.md", "a/b c.md", "a%20b", "a..b", "..a/b", ".hidden", "./a", "100%", "a?v=1..2", "é"] {
        assert!(reads(&bot, &format!("file:///docs/{rest}")), "{rest}");
    }
    for rest in [
        "../x",
        "a/../../x",
        "..",
        "%2e%2E/x",
        ".%2e%2fx",
        "%252e%252e%252fx",
        "..\\x",
        "..%5cx",
        ".\t./x",
        "..;/x",
        "..?x",
        "..#x",
        ".. ",
        "a%00.md",
        "%25252525252e./x",
    ] {
        let verdict = &bot.explain(action(Kind::Resource, &format!("file:///docs/{rest}"))).grants[0].verdict;
        assert_eq!(verdict, &Verdict::UnsafeUri, "{rest}");
    }
    assert!(reads(&resources(&["*"], &[]), "file:///docs/../x"), "there is nothing to escape from");
}

#[test]
fn a_query_cannot_supply_the_ending() {
    let bot = resources(&["file:///docs/*.md"], &[]);
    assert_eq!(
        ["a.md", "key.pem?.md", "key.pem#.md"].map(|it| reads(&bot, &format!("file:///docs/{it}"))),
        [true, false, false]
    );
    assert!(reads(&resources(&["db://rows?table=public_*"], &[]), "db://rows?table=public_a"));
}

#[test]
fn no_spelling_gets_past_except() {
    let bot = resources(&["*"], &["file:///d/secret", "file:///d/private/*", "file:///d/my%20notes"]);
    for uri in [
        "file:///d/secret",
        "file:///d/%73ecret",
        "file:///d/./secret",
        "file:///d//secret",
        "file:///d/secret/",
        "file:///d/secret?x",
        "file:///d/secret#x",
        "file:///d/Secret",
        "FILE:///d/secret",
        "file:/d/secret",
        "file://localhost/d/secret",
        " file:///d/secret ",
        "file:///d\\secret",
        "file:///d/x/../secret",
        "file:///d/private",
        "file:///d/%70rivate/a",
        "file:///d/my notes",
        "file:///d/my%20%6eotes",
    ] {
        assert!(!reads(&bot, uri), "{uri}");
    }
    assert!(reads(&bot, "file:///d/secretary") && reads(&bot, "file:///d/public/secret"));
}

#[test]
fn a_template_is_listed_if_it_can_reach_a_granted_uri() {
    let bot = resources(&["file:///docs/*.md", "db://users/7", "note://*"], &["note://private/*"]);
    for (template, listed) in [
        ("file:///{path}", true),
        ("file:///docs/guides/{name}.md", true),
        ("file:///docs/{name}.pem", false),
        ("file:///etc/{name}", false),
        ("db://users/{id}", true),
        ("db://orders/{id}", false),
        ("note://private/{id}", false),
        ("note://fixed", true),
        ("db://users/", false),
    ] {
        assert_eq!(bot.may_list_template("up", template), listed, "{template}");
    }
    assert!(!bot.may_list_template("other", "file:///{path}"));
    assert!(!resources(&[], &[]).may_list_template("up", "{uri}"));
}

fn any_grant() -> impl Strategy<Value = Grant> {
    let patterns = || prop::sample::subsequence(vec!["*", "a*", "ab", "b"], 0..3).prop_map(|it| globs(&it));
    let condition = prop::option::of(prop::sample::select(vec!["true", "false", "args.x"]));
    (patterns(), patterns(), any::<bool>(), condition).prop_map(|(tools, except, write, condition)| Grant {
        tools,
        except,
        access: if write { Access::Write } else { Access::Read },
        ..condition.map_or_else(|| grant(""), |source| when("", source))
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_call_is_allowed_just_when_one_grant_alone_allows_it(
        grants in prop::collection::vec(any_grant(), 0..4),
        name in "[ab]{1,2}",
        kind in prop::sample::select(vec![READ, WRITE]),
    ) {
        let grants: Vec<_> = grants.into_iter().enumerate().map(|(n, it)| Grant { name: n.to_string().into(), ..it }).collect();
        let bot = caller(grants.clone());
        let call = action(kind, &name);
        let allows = |caller: &Caller| outcome(&caller.decide(call)).0 == "allow";
        prop_assert_eq!(allows(&bot), grants.into_iter().any(|grant| allows(&caller([grant]))));
        prop_assert_eq!(outcome(&bot.explain(call).decision), outcome(&bot.decide(call)));
        prop_assert!(bot.may_list(call) || !allows(&bot));
    }

    #[test]
    fn no_spelling_of_a_name_gets_past_except(
        words in prop::collection::vec(("[a-z]{1,3}", "[-_.]?", "[-_.]{0,2}", any::<bool>()), 1..4),
    ) {
        let pattern: String = words.iter().map(|(word, separator, ..)| format!("{word}{separator}")).collect();
        let respell = |(word, _, separator, upper): &(String, _, String, bool)| {
            if *upper { word.to_uppercase() + separator } else { word.clone() + separator }
        };
        let name: String = words.iter().map(respell).collect();
        let bot = caller([Grant { except: globs(&[&pattern]), ..grant("g") }]);
        prop_assert!(!bot.may_list(action(READ, &name)));
        prop_assert!(bot.may_list(action(READ, &(name + "x"))));
    }

    #[test]
    fn an_allowed_uri_resolves_inside_the_grant(rest in r"(\.|\.\.|%2e|/|/|%2F|\\|s|%73|a){0,8}") {
        let decoded = rest.replace("%2e", ".").replace("%2F", "/").replace('\\', "/").replace("%73", "s");
        let mut path = vec!["docs"];
        for segment in decoded.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
            if segment == ".." { path.pop(); } else { path.push(segment) }
        }
        let allowed = reads(&resources(&["file:///docs/*"], &["file:///docs/s"]), &format!("file:///docs/{rest}"));
        prop_assert!(!allowed || (path.first() == Some(&"docs") && path != ["docs", "s"]));
    }
}
