//! Random configurations, for which the gateway itself says what is right: it is given the proposal and the same calls.

use std::collections::BTreeMap;

use super::*;
use crate::oauth::issuer::{AUDIENCE, Issuer};

on_both_stores!(what_if_says_what_the_gateway_then_does);

const GRANTS: [&str; 4] = ["a", "b", "c", "d"];
const HOLDERS: [(&str, &str); 6] = [
    ("keys.one", "grants"),
    ("keys.two", "grants"),
    ("anonymous", "grants"),
    ("oauth.scopes", "read"),
    ("oauth.scopes", "more"),
    ("oauth.groups", "eng"),
];

/// Draws each grant, and each holder's grants, anew with this probability.
fn shuffle(mut setup: Setup, rng: &mut fastrand::Rng, probability: f64) -> Setup {
    let tools = ["['*']", "['*']", "['find']", "['find', 'delete']", "['list', 'delete']"];
    let extras = [
        "",
        "",
        "except = ['list']",
        "approval = true",
        "when = 'args.repo == \"x\"'",
        "when = 'tool == \"find\" || args.repo != \"x\"'",
        "when = 'actor != \"bo\" && key != \"two\"'",
        "when = '!has(args.note)'",
        "when = 'args.repo == \"y\"'\napproval = true",
    ];
    for name in GRANTS {
        if rng.f64() < probability {
            let [tools, access, extra] = [&tools[..], &["read", "write"], &extras].map(|it| rng.choice(it).unwrap());
            let settings = format!("upstreams = ['crm']\ntools = {tools}\naccess = '{access}'\n{extra}");
            setup = setup.grant(name, "").remove(&format!("grants.{name}")).grant(name, &settings);
        }
    }
    for (table, setting) in HOLDERS {
        if rng.f64() < probability {
            let count = rng.usize(1..=2);
            setup = setup.set(table, &format!("{setting} = {}", json!(rng.choose_multiple(GRANTS, count))));
        }
    }
    setup
}

/// Makes every call, and returns its caller, tool and fate.
async fn call_all(callers: &[(&'static str, Client)]) -> Vec<(&'static str, &'static str, &'static str)> {
    let mut fates = Vec::new();
    for (name, client) in callers {
        for tool in ["find", "list", "delete"] {
            for arguments in [json!({"repo": "x"}), json!({"repo": "y", "note": "n"})] {
                let reply = client.call(&format!("crm__{tool}"), arguments).await;
                let fate = match reply.json()["error"].is_null() {
                    true => "allowed",
                    false if reply.reason().starts_with("approval_") => "held",
                    false => "denied",
                };
                fates.push((*name, tool, fate));
            }
        }
    }
    fates
}

async fn what_if_says_what_the_gateway_then_does(store: Store) {
    let mut rng = fastrand::Rng::with_seed(20);
    let crm = crm().start();
    let issuer = Issuer::start(&crm).await;
    let setup = store(gateway(&crm)).key("one", &[]).key("two", &[]).set("approvals", "wait = '0s'");
    let setup = setup
        .set("server", &format!("public_url = '{AUDIENCE}'"))
        .grant("idle", "upstreams = ['crm']\napproval = true");
    let rig = shuffle(setup.set("oauth", &format!("issuer = '{}'", issuer.url)), &mut rng, 1.0).start().await;
    let anonymous = Client::new(Era::Modern, &rig.url("/mcp"));
    let holding = |credential: String| anonymous.at(&rig.url("/mcp")).bearer(&credential);
    let callers = [
        ("one", holding(secret("one"))),
        ("two", holding(secret("two"))),
        ("ann", holding(issuer.jwt(json!({})))),
        ("bo", holding(issuer.jwt(json!({"sub": "bo", "scope": "more", "groups": ["eng"]})))),
        ("", anonymous.at(&rig.url("/mcp"))),
    ];
    let (mut decided, mut undecided) = (0, 0);
    let mut since = jiff::Timestamp::now().to_string();
    let mut before = call_all(&callers).await;
    for round in 0..12 {
        rig.audit_rows(&format!("method=tools/call&since={since}"), before.len()).await;
        let unused = rig.cli(&["audit", "unused", "--since", &since, "--json"]).await.json();
        let (code, narrowed) = what_if(&rig, &["--since", &since], |setup| paste(setup, &unused)).await;
        assert_eq!((code, &narrowed["allowed"]), (0, &json!(0)), "round {round}: {unused:#}\n{narrowed:#}");

        let captures_all = rig.config_text().contains("arguments = true");
        let capture = ["arguments = true", "fields = ['repo']", "errors = true"][round % 3];
        let change = |setup: Setup| {
            setup.set("upstreams.crm.capture", "").remove("upstreams.crm.capture").set("upstreams.crm.capture", capture)
        };
        let proposed = shuffle(change(Setup::parse(&rig.config_text())), &mut rng, 0.3).text();
        let (code, report) = what_if(&rig, &["--since", &since], |_| Setup::parse(&proposed)).await;
        let context = format!("round {round}, from\n{}\nto\n{proposed}\n{report:#}", rig.config_text());
        reconfigure(&rig, |_| Setup::parse(&proposed)).await;
        since = jiff::Timestamp::now().to_string();
        let after = call_all(&callers).await;

        // The changes that happened. Each that was foretold is taken away, and only undecided ones may be left.
        let mut changes = BTreeMap::<_, i64>::new();
        for ((caller, tool, was), (.., is)) in before.iter().zip(&after).filter(|(was, is)| was != is) {
            *changes.entry((*caller, *tool, *was, *is)).or_default() += 1;
        }
        let mut excused = BTreeMap::<_, i64>::new();
        for line in report["items"].as_array().unwrap() {
            let caller = line["key"].as_str().or(line["actor"].as_str()).unwrap_or_default();
            let (tool, was, calls) =
                (line["tool"].as_str().unwrap(), line["was"].as_str().unwrap(), line["calls"].as_i64().unwrap());
            match line["would_be"].as_str() {
                Some(fate) => *changes.entry((caller, tool, was, fate)).or_default() -= calls,
                None => *excused.entry((caller, tool, was)).or_default() += calls,
            }
            assert!(!(captures_all && line["key"].is_string() && line["would_be"].is_null()), "{context}");
            *if line["would_be"].is_null() { &mut undecided } else { &mut decided } += calls;
        }
        for ((caller, tool, was, is), left) in changes {
            let excuses = excused.entry((caller, tool, was)).or_default();
            *excuses -= left;
            assert!(left >= 0 && *excuses >= 0, "{caller} {tool}: {was}, then {is}\n{context}");
        }
        assert_eq!(report["calls"], before.len());
        assert_eq!(code == 1, lines(&report["items"], &["was", "would_be"]).contains(&"allowed denied".into()));
        before = after;
    }
    assert!(decided > 20 && undecided > 5, "{decided} decided, {undecided} undecided");
}
