use super::*;
use crate::{Offer, Offered, lint};

/// The warnings for `grant` when `up` has listed its tools. `all_listed` says whether `up2` has too.
fn warnings(grant: Grant, upstream: config::Upstream, all_listed: bool) -> Vec<String> {
    let schema = Schema::new(r#"{"properties":{"path":{},"edits":{"items":{"properties":{"oldText":{}}}},"tags":{}}}"#);
    let other = Schema::new(r#"{"properties":{"source":{}}}"#);
    let prompt = Schema::of_prompt(Some(r#"[{"name":"city"}]"#));
    let item = |name, exposed, schema| Offered {
        name,
        exposed: Some(exposed),
        schema: Some(schema),
        access: config::Access::Read,
    };
    let tools = vec![item("write_file", "up__write_file", &schema), item("get-env", "up__env", &other)];
    let upstream = config::Upstream { name: "up".into(), ..upstream };
    let second = config::Upstream { name: "up2".into(), ..Default::default() };
    let prompts = vec![item("weather", "up__weather", &prompt)];
    let offers = [
        Offer { upstream: &upstream, tools: Some(tools), prompts, has_resources: true },
        Offer { upstream: &second, tools: all_listed.then(Vec::new), prompts: Vec::new(), has_resources: false },
    ];
    lint(&config([Grant { upstreams: globs(&["up*"]), ..grant }], []), &offers)
}

fn tools(patterns: &[&str]) -> Grant {
    Grant { tools: globs(patterns), ..grant("g") }
}

fn except(patterns: &[&str]) -> Grant {
    Grant { except: globs(patterns), ..grant("g") }
}

#[test]
fn a_name_that_fits_nothing_is_reported_with_the_likely_one() {
    for (grant, setting, named, suggestion) in [
        (tools(&["wrte_file"]), "tools", "wrte_file", Some("write_file")),
        (tools(&["get_*"]), "tools", "get_*", Some("get-env")),
        (tools(&["wirte_*"]), "tools", "wirte_*", Some("write_file")),
        (tools(&["{write,writ}_file"]), "tools", "writ_file", Some("write_file")),
        (tools(&["purge"]), "tools", "purge", None),
        (except(&["env"]), "except", "env", Some("get-env")),
        (Grant { prompts: globs(&["wether"]), ..grant("g") }, "prompts", "wether", Some("weather")),
        (when("g", "args.pth.within('/a') && args.pth.x == 1"), "when", "args.pth", Some("path")),
        (when("g", "!('forced' in args)"), "when", "args.forced", None),
        (when("g", "args.edits.all(e, e.oldtext != '')"), "when", "args.edits[].oldtext", Some("oldText")),
        (when("g", "!(tool in ['get_env', 'weather'])"), "when", "get_env", Some("get-env")),
        (Grant { tools: globs(&["write_file"]), ..when("g", "args.source == ''") }, "when", "args.source", None),
    ] {
        let found = warnings(grant.clone(), Default::default(), true);
        let [warning] = &found[..] else { panic!("{named}: {found:?}") };
        assert!(warning.starts_with(&format!("`grants.g.{setting}` ")), "{warning}");
        assert!(warning.contains(&format!(" `{named}`, which ")), "{warning}");
        let suggested = warning.split_once("; did you mean `").map(|(_, name)| name.trim_end_matches("`?"));
        assert_eq!(suggested, suggestion, "{warning}");
        // A name that is like no other may belong to the upstream that has not been listed.
        assert_eq!(warnings(grant, Default::default(), false).len(), usize::from(suggestion.is_some()), "{warning}");
    }
}

#[test]
fn what_fits_is_not_reported() {
    for grant in [
        grant("g"),
        tools(&["write_*", "get-env"]),
        except(&["GET_ENV", "weather", "file:///secret", "*.pem"]),
        when("g", "args.path == args.source || args.city == '' || 'a' in args.tags || args.tags.any == 1"),
        when("g", "args.edits[0].oldText == '' && [{'a': 1}].all(args, args.a == 1) && tool != 'file:///a'"),
    ] {
        assert_eq!(warnings(grant, Default::default(), true), [""; 0]);
    }
}

#[test]
fn an_upstreams_own_patterns_are_checked_too() {
    let upstream = config::Upstream { write_tools: globs(&["get_env", "get_enw"]), ..Default::default() };
    assert_eq!(
        warnings(grant("g"), upstream, true),
        ["`upstreams.up.write_tools` has `get_enw`, which matches no known tool; did you mean `get-env`?"]
    );
}

#[test]
fn an_optional_prefix_test_is_reported_with_the_tools_that_it_misses() {
    let found = |source| warnings(when("g", source), Default::default(), true);
    for (source, effect) in [
        ("!has(args.path) || args.path.within('/a')", "refuses"),
        ("!('path' in args) || args.path.startsWith('acme/')", "does not confine"),
    ] {
        let [warning] = &found(source)[..] else { panic!("{source}") };
        let expected = format!("{effect} the tools that take no `args.path`: `get-env`, `weather`;");
        assert!(warning.contains(&expected), "{warning}");
    }
    assert!(found("tool in ['get-env', 'weather'] || !has(args.path) || args.path.within('/a')").is_empty());
    assert!(found("!has(args.path) || size(args.path) < 100").is_empty());
}
