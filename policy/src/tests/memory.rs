use proptest::prelude::*;
use serde_json::json;

use super::*;

const TOO_LARGE: Option<&str> = Some("the arguments are too large for the condition");

#[test]
fn no_function_operator_or_macro_builds_without_bound() {
    let arguments = json!({
        "slashes": "/".repeat(1 << 20),
        "a": "a".repeat(20_000),
        "list": vec!["a"; 2000],
        "o": {"a": "a".repeat(20_000)},
    });
    let arguments = arguments.to_string();
    let literal = format!("args.list.map(x, [{}0])", "0,".repeat(400));
    let long_literal = format!("(args.list + args.list).map(x, '{}')", "a".repeat(12_000));
    for built in [
        "args.slashes.split('/')",
        "args.slashes.split('')",
        "args.slashes.split('/', 900000)",
        "args.a.replace('a', args.a)",
        "args.a.replace('', args.a, 10000)",
        "args.list.join(args.a)",
        "args.list.map(x, args.a)",
        "args.list.map(x, true, [args.a])",
        "args.list.map(x, {'k': args.a})",
        "args.list.map(x, args.list.filter(y, true))",
        "args.list.map(x, optional.of(args.a))",
        "args.list.all(x, size(args.a + x) > 0)",
        "args.list.all(x, size(args.a.upperAscii()) > 0)",
        "args.list.all(x, size(bytes(args.a)) > 0)",
        "args.list.all(x, size(strings.quote(args.a)) > 0)",
        "args.list.all(x, '%x'.format([args.o.a]) != '')",
        "[args.a].map(a, a+a+a+a).map(a, a+a+a+a).map(a, a+a+a+a).map(a, a+a+a+a).map(a, a+a+a+a).map(a, a+a+a+a)",
        "args.a.matches(args.a)",
        "matches(args.a, args.a)",
        "args.slashes.indexOf(args.a)",
        "args.slashes.lastIndexOf(args.a, 5)",
        &literal,
        &long_literal,
    ] {
        // `|| true` would pass over an ordinary error.
        let detail = denial(&format!("type({built}) == int || true"), None, &arguments).and_then(|it| it.detail);
        assert_eq!(detail.as_deref(), TOO_LARGE, "{}", crate::text::excerpt(built, 100));
    }
}

/// The budget would have to charge for these, since they copy a value.
#[test]
fn optional_selection_and_binding_are_not_part_of_the_language() {
    for source in ["args.?a.hasValue()", "args[?'a'].hasValue()", "optional.of(1).optMap(x, x).hasValue()"] {
        assert!(config::Condition::new(source).is_err(), "{source}");
    }
}

#[test]
fn large_arguments_pass_a_condition_that_builds_little() {
    let arguments = json!({"text": "A,".repeat(1 << 20), "list": vec!["a/b"; 20_000]}).to_string();
    for source in [
        "args.text.lowerAscii().endsWith('a,') && args.text.split(',', 2)[0] == 'A'",
        "args.text.replace('A', args.text, 1).contains('A')",
        "args.list.all(x, x in ['a/b', 'c', 'd', 'e', 'f', 'g', 'h', 'i', 'j', 'k'])",
        "args.list.map(x, x + '/c').filter(x, x != '').size() == 20000",
    ] {
        assert_eq!(denial(source, None, &arguments), None, "{source}");
    }
}

#[test]
fn the_values_that_a_condition_does_not_read_are_limited_too() {
    let arguments = format!(r#"{{"a":1,"quote":"\"","list":[{}0]}}"#, "0,".repeat(500_000));
    assert_eq!(denial("args.a == 1", None, &arguments).unwrap().detail.as_deref(), TOO_LARGE);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn charging_changes_no_result(
        built in prop::sample::select(vec![
            "args.a.split(args.b).size()",
            "args.a.split(args.b, args.n).join(args.b).size()",
            "args.a.replace(args.b, args.a, args.n).size()",
            "args.a.indexOf(args.b) + args.a.lastIndexOf(args.b, args.n)",
            "'%s-%d'.format([args.a, args.n]).reverse().size()",
            "[args.a, args.b].map(x, x + 'c').filter(x, x.matches(args.b)).size()",
            "{args.a: args.n}[args.b] * 2",
            "[1, 2].exists_one(x, x == args.n) ? 1 : 0",
            "optional.ofNonZeroValue(args.a.trim()).orValue(args.b).size()",
        ]),
        a in "[ab,]{0,6}",
        b in "[ab,]{0,2}",
        n in -1..4i64,
    ) {
        let arguments = json!({"a": a, "b": b, "n": n});
        let mut plain = cel::Context::with_env(Arc::new(config::Condition::environment()));
        let members = [("a", cel::Value::from(a)), ("b", b.into()), ("n", n.into())];
        plain.add_variable_from_value("args", std::collections::HashMap::from(members));
        let expected = plain.resolve(config::Condition::new(built).unwrap().program.expression());
        let source = match &expected {
            Ok(cel::Value::Int(result)) => format!("({built}) == {result}"),
            _ => format!("type({built}) == int"),
        };
        prop_assert_eq!(denial(&source, None, &arguments.to_string()).is_none(), expected.is_ok());
    }
}
