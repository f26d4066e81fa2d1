use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::Verdict;

fn schema_of(names: &[&str]) -> Schema {
    let properties: Value = names.iter().map(|name| (*name, json!({"type": "string"}))).collect();
    Schema::new(json!({"type": "object", "properties": properties}).to_string())
}

#[test]
fn only_a_declared_argument_meets_a_condition() {
    let named = json!({"properties": {"path": {}}});
    let other = json!({"properties": {"source": {}}});
    // The schema, and whether it declares `path` as the whole input and as one argument.
    for (schema, at_root, nested) in [
        (named.clone(), true, true),
        (other.clone(), false, false),
        (json!({"required": ["path"]}), true, true),
        (json!({"properties": {"path": false, "source": {}}}), false, false),
        (json!({"type": "object"}), false, true),
        (json!({"type": "object", "properties": {}}), false, true),
        (json!({"additionalProperties": false}), false, false),
        (json!({"additionalProperties": true}), true, true),
        (json!({"properties": {"source": {}}, "additionalProperties": true}), false, false),
        (json!({"properties": {"source": {}}, "additionalProperties": {}}), false, false),
        (json!({"properties": {"source": {}}, "additionalProperties": {"type": "string"}}), true, true),
        (json!({"patternProperties": {"^pa": {}}}), true, true),
        (json!({"patternProperties": {"^x-": {}}}), false, false),
        (json!({"allOf": [other, named]}), true, true),
        (json!({"anyOf": [other, {"type": "null"}]}), false, false),
        (json!({"if": other, "then": named}), true, true),
        (json!({"not": named, "allOf": [other]}), false, false),
        (json!({"$ref": "#/$defs/a%20b"}), true, true),
        (json!({"$ref": "#/$defs/loop"}), false, false),
        (json!({"$ref": "https://example.com/schema"}), false, false),
    ] {
        let allows = |source, mut schema: Value, arguments: Value| {
            schema["$defs"] = json!({"a b": named, "loop": {"allOf": [{"$ref": "#/$defs/loop"}, other]}});
            denial(source, Some(&Schema::new(schema.to_string())), &arguments.to_string()).is_none()
        };
        let sent = json!({"path": "a"});
        assert_eq!(allows("args.path == 'a'", schema.clone(), sent.clone()), at_root, "{schema}");
        let outer = json!({"properties": {"o": schema, "list": {"items": schema}}});
        assert_eq!(allows("args.o.path == 'a'", outer.clone(), json!({"o": sent})), nested, "{schema}");
        assert_eq!(allows("args.list.all(o, o.path == 'a')", outer, json!({"list": [sent]})), nested, "{schema}");
    }
}

#[test]
fn a_recursive_schema_declares_at_every_depth() {
    let schema = Schema::new(r##"{"properties":{"name":{},"child":{"$ref":"#"}}}"##);
    let arguments = r#"{"child":{"child":{"name":1,"path":1}}}"#;
    assert!(denial("args.child.child.name == 1", Some(&schema), arguments).is_none());
    assert!(denial("args.child.child.path == 1", Some(&schema), arguments).is_some());
}

#[test]
fn a_prompt_declares_the_arguments_that_it_lists() {
    let schema = Schema::of_prompt(Some(r#"[{"name":"repo"},7]"#));
    let arguments = r#"{"repo":"a","path":"a"}"#;
    assert!(denial("args.repo == 'a'", Some(&schema), arguments).is_none());
    assert!(denial("args.path == 'a'", Some(&schema), arguments).is_some());
    assert!(denial("args.repo == 'a'", Some(&Schema::of_prompt(None)), arguments).is_some());
}

#[test]
fn an_undeclared_argument_can_still_fail_a_condition() {
    let schema = schema_of(&["repo"]);
    assert!(denial("!has(args.force)", Some(&schema), r#"{"force":true}"#).is_some());
    assert!(denial("size(args) == 1", Some(&schema), r#"{"repo":"a","other":1}"#).is_some());
    assert!(denial("args.repo == 'a'", Some(&schema), r#"{"repo":"a","other":1}"#).is_none());
}

#[test]
fn no_refusal_names_an_undeclared_argument() {
    let schema = schema_of(&["source"]);
    let detail = |source, schema, arguments| denial(source, schema, arguments).unwrap().detail;
    for arguments in ["{}", r#"{"path":"/a"}"#] {
        assert_eq!(
            detail("args.path.within('/a')", Some(&schema), arguments).unwrap(),
            "no arguments can meet the condition for this tool"
        );
    }
    assert_eq!(detail("args.path == 'a' || args.source == 'a'", Some(&schema), r#"{"source":"b"}"#), None);
    assert_eq!(detail("args.path == 'a'", None, "{}"), None);

    let bot = caller([when("g", "args.path == 'a'")]);
    let explanation = bot.explain(Action { schema: Some(&schema), ..action(READ, "move") });
    assert_eq!(explanation.grants[0].verdict, Verdict::UndeclaredArgument { argument: "`args.path`".into() });
}

#[test]
fn a_preview_denies_what_no_arguments_can_meet() {
    let schema = schema_of(&["source"]);
    for (source, expected) in [
        ("args.source == 'a'", "allow"),
        ("args.path == 'a'", "condition_failed"),
        ("args.source == 'a' && !args['path'].startsWith('b')", "condition_failed"),
        ("args.paths.all(p, p == 'a')", "condition_failed"),
        ("has(args.path) || 'paths' in args", "condition_failed"),
        ("!has(args.path) || args.path == 'a'", "allow"),
        ("tool == 'move' ? args.source == 'a' : args.path == 'a'", "allow"),
        ("tool == 'copy' ? args.source == 'a' : args.path == 'a'", "condition_failed"),
        ("key == 'other' && args.source == 'a'", "condition_failed"),
    ] {
        let bot = caller([when("g", source)]);
        let decision = bot.preview(Action { schema: Some(&schema), ..action(READ, "move") });
        assert_eq!(outcome(&decision).0, expected, "{source}");
    }
}

#[test]
fn a_missing_path_proves_nothing_of_a_tool_that_takes_other_arguments() {
    let optional = "(!has(args.path) || args.path.within('/a'))";
    let both = format!("{optional} && (!has(args.to) || [args.from, args.to].all(p, p.startsWith('/a/')))");
    for (source, names, is_allowed) in [
        (optional, &["from", "to"][..], false),
        ("has(args.path) ? args.path.startsWith('/a/') : true", &["from", "to"], false),
        (&format!("{optional} && (!has(args.limit) || args.limit < 9)"), &["from", "limit"], false),
        (optional, &["path", "from"], true),
        (optional, &[], true),
        (&both, &["from", "to"], true),
        (&format!("key == 'bot' || {optional}"), &["from"], true),
        ("!has(args.limit) || args.limit < 9", &["from"], true),
        ("!has(args.branch) || args.branch.startsWith('fix/')", &["from"], true),
    ] {
        assert_eq!(denial(source, Some(&schema_of(names)), "{}").is_none(), is_allowed, "{source} on {names:?}");
    }
}

fn any_condition() -> impl Strategy<Value = String> {
    let tests =
        ["args.N == 1", "has(args.N)", "'N' in args", "size(args) == 1", "tool == 't'", "[args.N].all(x, x > 0)"];
    let leaf = (prop::sample::select(tests.to_vec()), "[ab]").prop_map(|(test, name)| test.replace('N', &name));
    leaf.prop_recursive(2, 6, 3, |inner| {
        (inner.clone(), inner.clone(), inner, 0..5).prop_map(|(a, b, c, form)| match form {
            0 => format!("!({a})"),
            1 => format!("({a}) && ({b})"),
            2 => format!("({a}) || ({b})"),
            3 => format!("({a}) == ({b})"),
            _ => format!("({a}) ? ({b}) : ({c})"),
        })
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_undeclared_argument_never_turns_a_refusal_into_a_permit(source in any_condition()) {
        let schema = schema_of(&["a"]);
        let bot = caller([when("g", &source)]);
        let call = Action { schema: Some(&schema), ..action(READ, "t") };
        let allows = |arguments: &Value| {
            outcome(&bot.decide(Action { arguments: Some(Arguments::Raw(&arguments.to_string())), ..call })).0 == "allow"
        };
        for declared in [json!({}), json!({"a": 0}), json!({"a": 1})] {
            prop_assert!(!allows(&declared) || outcome(&bot.preview(call)).0 == "allow");
            for value in [0, 1] {
                let mut more = declared.clone();
                more["b"] = json!(value);
                prop_assert!(!allows(&more) || allows(&declared));
            }
        }
    }
}
