use serde_json::{Value, json};

use super::*;
use crate::if_quick;

fn numbers(count: usize) -> Value {
    (0..count).collect()
}

#[test]
fn a_slow_condition_gives_no_hurried_verdict() {
    let text = json!({"s": "a".repeat(40_000)});
    for (source, arguments) in [
        ("args.s.matches('a$')", text.clone()),
        // The error that ends the search must not decide this one.
        ("!args.s.matches('b') || false", text),
        ("args.s.matches(args.p)", json!({"s": "aa", "p": "a{2}"})),
    ] {
        let is_allowed = || denial(source, None, &arguments.to_string()).is_none();
        assert_eq!((if_quick(is_allowed), is_allowed()), (None, true), "{source}");
    }
    let pairs = "args.ids.all(a, args.ids.all(b, a + b >= 0))";
    assert!(if_quick(|| denial(pairs, None, &json!({"ids": numbers(4000)}).to_string())).is_none());
}

#[test]
fn a_quick_condition_is_decided_in_a_hurry() {
    let is_allowed = |arguments| if_quick(|| denial("args.s.matches(key)", None, arguments).is_none());
    assert_eq!([r#"{"s":"bot"}"#, r#"{"s":"cat"}"#].map(is_allowed), [Some(true), Some(false)]);
}

#[test]
fn a_schema_with_a_pattern_is_compiled_without_hurry_and_then_checked_in_one() {
    let schema = Schema::new(json!({"properties": {"s": {"pattern": "^a"}}}).to_string());
    let is_valid = || schema.check(Some(Arguments::Raw(r#"{"s":"b"}"#))).is_ok();
    assert_eq!((if_quick(is_valid), is_valid(), if_quick(is_valid)), (None, false, Some(false)));
}
