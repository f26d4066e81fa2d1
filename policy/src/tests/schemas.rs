use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::seeded;
use crate::{ArgumentError, Arguments, Schema, SchemaCompiler, SchemaError};

/// The message, or what became of the check.
fn verdict(schema: &Value, arguments: &str) -> String {
    match Schema::new(schema.to_string()).check(Some(Arguments::Raw(arguments))) {
        Ok(()) => "valid".into(),
        Err(ArgumentError::Invalid(message)) => message,
        Err(ArgumentError::Unchecked(SchemaError::TooCostly)) => "unchecked".into(),
        Err(ArgumentError::Unchecked(SchemaError::Uncompilable(_))) => "uncompilable".into(),
    }
}

/// Each case is the schema and value of the argument `a`.
#[track_caller]
fn check(cases: &[(Value, &str, &str)]) {
    for (schema, value, expected) in cases {
        assert_eq!(
            verdict(&json!({"properties": {"a": schema}}), &format!(r#"{{"a":{value}}}"#)),
            *expected,
            "{schema}"
        );
    }
}

/// `length` definitions, each made from a reference to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let reference = |n| json!({"$ref": format!("#/$defs/d{n}")});
    let mut definitions: Map<_, _> = (0..length).map(|n| (format!("d{n}"), link(reference(n + 1)))).collect();
    definitions.insert(format!("d{length}"), last);
    json!({"$defs": definitions, "$ref": "#/$defs/d0"})
}

#[test]
fn messages_name_the_argument_and_what_is_wrong() {
    let optional = |schema| json!({"anyOf": [schema, {"type": "null"}]});
    check(&[
        (json!({"type": "integer"}), r#""hidden""#, "`a` must be an integer, not a string"),
        (json!({"type": ["string", "null"]}), "[]", "`a` must be null or a string, not an array"),
        (json!({"enum": ["x", "y"]}), r#""z""#, r#"`a` must be one of ["x","y"]"#),
        (json!({"maximum": 10}), "11", "`a` must be at most 10"),
        (json!({"exclusiveMinimum": 0}), "0", "`a` must be greater than 0"),
        (json!({"minLength": 1}), r#""""#, "`a` must have at least 1 character"),
        (json!({"pattern": "^a+$"}), r#""b""#, "`a` must match the pattern ^a+$"),
        (json!({"pattern": "^(?!\\.)\\w+$"}), r#"".b""#, "`a` must match the pattern ^(?!\\.)\\w+$"),
        (json!({"uniqueItems": true}), "[1,1]", "`a` must not repeat an item"),
        (json!({"items": {"required": ["b"]}}), r#"[{"b":1},{}]"#, "`a[1].b` is required"),
        (json!({"properties": {"b": {}}, "additionalProperties": false}), r#"{"c\n":1}"#, "`a.c\\n` is not allowed"),
        (json!({"additionalProperties": false}), r#"{"c":1}"#, "`a.c` is not allowed"),
        (json!(false), "1", "`a` is not allowed"),
        (optional(json!({"type": "string"})), "1", "`a` must be a string or null, not a number"),
        (optional(json!({"type": "integer", "minimum": 1})), "0", "`a` must be at least 1"),
        (
            json!({"oneOf": [{"required": ["b"]}, {"required": ["c"]}]}),
            "{}",
            "`a` must take one of several forms: either `a.b` is required, or `a.c` is required",
        ),
    ]);
    let schema = json!({"type": "object", "required": ["a", "b"]});
    assert_eq!(verdict(&schema, "null"), "`a` is required; `b` is required");
    assert_eq!(verdict(&schema, "[]"), "the arguments must be an object, not an array");
    assert!(verdict(&schema, "{").starts_with("the arguments are not valid JSON"));
    assert!(Schema::new("{}").check(None).is_ok());
}

#[test]
fn messages_are_short() {
    let name = "n".repeat(10_000);
    for (schema, arguments) in [
        (json!({"items": {"type": "string"}}), json!(vec![0; 20])),
        (json!({"items": {"type": "string"}}), json!(vec![0; 200_000])),
        (json!({"additionalProperties": {"const": name}}), json!({&name: 1})),
    ] {
        let message = verdict(&schema, &arguments.to_string());
        assert!(message.contains("must be") && message.len() < 1600, "{message}");
    }
}

#[test]
fn dialects_are_honoured_and_formats_are_not_checked() {
    let tuple = |dialect: &str| json!({"$schema": dialect, "items": [{"type": "string"}], "format": "email"});
    for dialect in ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft-07/schema"] {
        assert_eq!(verdict(&tuple(dialect), "[1]"), "`[0]` must be a string, not a number");
        assert_eq!(verdict(&tuple(dialect), r#""nobody""#), "valid");
    }
    let draft4 = json!({"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": true});
    assert_eq!(verdict(&draft4, "1"), "the arguments must be greater than 1");
    assert_eq!(verdict(&json!({"prefixItems": [{"type": "string"}]}), "[1]"), "`[0]` must be a string, not a number");
    let encoded = json!({"$schema": "http://json-schema.org/draft-07/schema#", "contentEncoding": "base64"});
    assert_eq!(verdict(&encoded, r#""!""#), "valid");
}

#[test]
fn a_broken_schema_is_not_the_callers_fault() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("schema.json");
    std::fs::write(&file, "{}").unwrap();
    let outside = format!("file://{}", file.display());
    for schema in [
        json!({"type": "text"}),
        json!({"pattern": "("}),
        json!({"pattern": "((a{1000}){1000}){1000}"}),
        json!({"$ref": "#/missing"}),
        json!({"$ref": outside}),
        json!({"$schema": outside}),
        json!({"description": "x".repeat(1 << 20)}),
        json!({"allOf": (0..300).map(|n| json!({"pattern": format!("a{n}+")})).collect::<Vec<_>>()}),
        chain(3000, |next| next, json!({})),
        json!(7),
    ] {
        assert_eq!(verdict(&schema, "{}"), "uncompilable", "{:.80}", schema.to_string());
    }
    assert!(SchemaCompiler::default().verify("{").is_err());
}

#[test]
fn schemas_that_share_a_compiler_get_the_verdicts_that_they_get_alone() {
    let mut shared = SchemaCompiler::default();
    for n in 0..400 {
        let pattern = [format!("a{n}+"), "(".into(), r"(a)\1".into(), "b+".into()];
        for schema in [json!({"pattern": pattern[0]}), json!({"pattern": pattern[n % 4]})] {
            let is_usable = verdict(&schema, "{}") == "valid";
            assert_eq!(shared.verify(&schema.to_string()).is_ok(), is_usable, "{schema}");
        }
    }
}

#[test]
fn valid_json_is_not_refused_for_being_hard_to_hold() {
    check(&[
        (json!({"type": "integer", "minimum": 0}), "1180591620717411303424", "valid"),
        (json!({"type": "number"}), "1e999", "valid"),
        (json!({"type": "integer"}), &"9".repeat(400), "valid"),
        (json!({"maximum": 5}), "1e999", "`a` must be at most 5"),
        (json!({"maximum": 5}), "-1e999", "valid"),
        (json!({"type": "string"}), "1e999", "`a` must be a string, not a number"),
        (json!({"exclusiveMinimum": 0}), "1e-999", "unchecked"),
        (json!({"uniqueItems": true}), "[1180591620717411303424,1180591620717411303425]", "unchecked"),
        (json!({"type": "string", "maxLength": 2}), r#""\ud800\ud83d\ude00""#, "valid"),
        (json!({"const": "\\ud800"}), r#""\\ud800""#, "valid"),
        (json!({"required": ["b"]}), r#"{"\udc00":1}"#, "`a.b` is required"),
        (json!({"type": "array"}), &("[".repeat(126) + &"]".repeat(126)), "valid"),
        (json!({"type": "array"}), &("[".repeat(127) + &"]".repeat(127)), "unchecked"),
        (json!({"type": "array"}), &("[".repeat(100_000) + &"]".repeat(100_000)), "unchecked"),
    ]);
    assert_eq!(Schema::new(r#"{"maximum":1e999,"title":"\ud800"}"#).check(Some(Arguments::Raw("1"))), Ok(()));
}

#[test]
fn the_last_of_a_repeated_member_counts() {
    let schema =
        || json!({"properties": {"b": {"type": "string"}, "c": {}}, "required": ["b", "c"], "maxProperties": 2});
    check(&[
        (schema(), r#"{"b":1,"c":1,"\u0062":"x"}"#, "valid"),
        (schema(), r#"{"b":"x","c":1,"b":1}"#, "`a.b` must be a string, not a number"),
        (schema(), r#"{"b":"x","b":"y"}"#, "`a.c` is required"),
        (schema(), r#"{"b":"x","C":1,"c":1}"#, "`a` must have at most 2 members"),
    ]);
}

/// Unbounded, each of these would run for years or overflow the stack.
#[test]
fn references_cannot_blow_up() {
    let refused = |schema: &Value, arguments: &str| !matches!(&*verdict(schema, arguments), "valid");
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let doubling = chain(60, |next| json!({keyword: [next, next]}), json!({"type": "object", "required": ["a"]}));
        assert!(refused(&doubling, "1") && refused(&doubling, "{}"), "{keyword}");
        let mut closed = doubling;
        closed["unevaluatedProperties"] = false.into();
        assert!(refused(&closed, r#"{"a":1}"#), "{keyword}");
    }
    let branch = |name| json!({"type": "object", "properties": {"child": {"$ref": "#"}, "op": {"const": name}}});
    let nested = r#"{"child":"#.repeat(100) + "1" + &"}".repeat(100);
    assert!(refused(&json!({"anyOf": [branch("and"), branch("or")]}), &nested));
    assert!(refused(&chain(1500, |next| json!({"allOf": [next], "minimum": 0}), json!({"type": "object"})), "1"));
    assert!(refused(&chain(1500, |next| next, json!({"type": "object"})), "1"));
    assert!(refused(
        &chain(1500, |next| next, json!({"type": "object", "properties": {"child": {"$ref": "#"}}})),
        &nested
    ));
    assert_eq!(verdict(&json!({"$ref": "#"}), "{}"), "valid");
}

#[test]
fn nested_references_cannot_overflow_the_stack() {
    let arguments = r#"{"child":"#.repeat(120) + "1" + &"}".repeat(120);
    let recursive = json!({"type": "object", "properties": {"child": {"$ref": "#"}}});
    for (links, expected) in [(60, "unchecked"), (1000, "uncompilable")] {
        let schema = chain(links, |next| (0..100).fold(next, |inner, _| json!({"not": inner})), recursive.clone());
        assert_eq!(verdict(&schema, &arguments), expected);
    }
    assert_eq!(verdict(&recursive, &arguments.replace('1', "{}")), "valid");
}

/// Uncharged, the first would take 10 GB for its errors, the second unescape its name for every branch, and the last build a
/// tree of a hundred times its size.
#[test]
fn long_names_and_tiny_objects_cannot_blow_up() {
    let lists = json!({"additionalProperties": {"items": {"type": "string"}}});
    let message = verdict(&lists, &json!({"n".repeat(1 << 20): vec![0; 10_000]}).to_string());
    assert!(message.ends_with("must be a string, not a number"), "{message}");

    let escaped = json!({"\n".repeat(50_000): 1}).to_string();
    let many =
        json!({"allOf": (0..200).map(|n| json!({"patternProperties": {"x+y": {"const": n}}})).collect::<Value>()});
    assert_eq!(verdict(&many, &escaped), "unchecked");
    assert_eq!(verdict(&many, r#"{"\n":1}"#), "valid");

    let objects = |count| (0..count).map(|n| json!({"": n % 9})).collect::<Value>().to_string();
    check(&[
        (json!({"uniqueItems": true}), &objects(5000), "`a` must not repeat an item"),
        (json!({"uniqueItems": true}), &objects(100_000), "unchecked"),
    ]);
}

#[test]
fn patterns_cannot_blow_up() {
    let letters = |length| format!("\"{}!\"", "a".repeat(length));
    check(&[
        (json!({"pattern": "^(a+)+$"}), &letters(100_000), "`a` must match the pattern ^(a+)+$"),
        (json!({"pattern": "^(a|a(?=a))*\\1$"}), &letters(60), "unchecked"),
        (json!({"pattern": "(?=.*b)c"}), &letters(1_000_000), "unchecked"),
    ]);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        prop::option::of(any::<bool>()).prop_map(Value::from),
        (-3..3).prop_map(Value::from),
        (-3..3).prop_map(|halves| Value::from(f64::from(halves) / 2.0)),
        "[ab\n😀\x01]{0,3}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[ab]", inner, 0..3).prop_map(|members| json!(members)),
        ]
    })
}

fn any_schema() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any_json().prop_map(|value| json!({"const": value})),
        any_json().prop_map(|value| json!({"enum": [value, "x"]})),
        "object|array|string|integer".prop_map(|name| json!({"type": name})),
        (0..4, 0..4)
            .prop_map(|(min, max)| json!({"minLength": min, "maxLength": max, "minItems": min, "maxProperties": max})),
        Just(json!({"required": ["a"], "exclusiveMinimum": 0, "maxLength": 1, "uniqueItems": true})),
    ];
    leaf.prop_recursive(3, 16, 2, |inner| {
        prop_oneof![
            ("not|items|contains|propertyNames|additionalProperties", inner.clone()).prop_map(|(it, a)| json!({it: a})),
            ("anyOf|oneOf|allOf", inner.clone(), inner.clone()).prop_map(|(it, a, b)| json!({it: [a, b]})),
            inner.prop_map(|a| json!({"properties": {"a": a}, "unevaluatedProperties": false})),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn checking_text_agrees_with_checking_a_tree(schema in any_schema(), values in prop::collection::vec(any_json(), 8)) {
        let ours = Schema::new(schema.to_string());
        let plain = jsonschema::validator_for(&schema).unwrap();
        for value in values.iter().filter(|value| !value.is_null()) {
            let result = ours.check(Some(Arguments::Raw(&value.to_string())));
            prop_assert!(!matches!(result, Err(ArgumentError::Unchecked(_))));
            prop_assert_eq!(result.is_ok(), plain.is_valid(value));
        }
    }
}
