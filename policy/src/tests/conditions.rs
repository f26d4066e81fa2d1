use proptest::prelude::*;

use super::*;

const ALLOW: &str = "allow";
const FAILED: &str = "condition_failed";
const AMBIGUOUS: &str = "ambiguous_arguments";

fn call(arguments: &str) -> Action<'_> {
    Action { arguments: Some(Arguments::Raw(arguments)), ..action(READ, "search") }
}

fn judge(source: &str, arguments: &str) -> &'static str {
    outcome(&caller([when("g", source)]).decide(call(arguments))).0
}

#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    let wrong: Vec<_> =
        cases.iter().filter(|(source, arguments, expected)| judge(source, arguments) != *expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn only_true_allows() {
    check(&[
        ("args.repo.startsWith('acme/')", r#"{"repo":"acme/x"}"#, ALLOW),
        ("args.repo.startsWith('acme/')", r#"{"r\u0065po":"\u0061cme/x"}"#, ALLOW),
        ("args.repo.startsWith('acme/')", r#"{"repo":"evil/x"}"#, FAILED),
        ("args.repo.startsWith('acme/')", r#"{"repo":7}"#, FAILED),
        ("args.repo.startsWith('acme/')", "{}", FAILED),
        ("args.repo.lowerAscii() == 'a'", r#"{"repo":"A"}"#, ALLOW),
        ("args.repo", r#"{"repo":"true"}"#, FAILED),
        ("tool == 'search' && upstream == 'up' && key == 'bot' && actor == 'bot@example.com'", "{}", ALLOW),
        ("args.a.b[1].c == null && args['d-e']", r#"{"a":{"b":[0,{"c":null}]},"d-e":true}"#, ALLOW),
        ("args[tool] == 1", r#"{"search":1}"#, ALLOW),
        ("size(args) == 2 && args.all(k, k.size() == 1)", r#"{"a":1,"b":2}"#, ALLOW),
        ("!('force' in args)", r#"{"force":1}"#, FAILED),
        ("!has(args.force)", "null", ALLOW),
        ("!has(args.force)", "[]", FAILED),
        ("!has(args.force)", "{", FAILED),
        ("args.n + 1 > 0", r#"{"n":9223372036854775807}"#, FAILED),
        ("1 / args.n > 0", r#"{"n":0}"#, FAILED),
        ("args.s.substring(2, 1) == ''", r#"{"s":"é"}"#, FAILED),
        ("strings.quote(args.s) == '\"a\"' && optional.of(1).hasValue()", r#"{"s":"a"}"#, ALLOW),
    ]);
}

#[test]
fn patterns_match_whether_fixed_or_not() {
    check(&[
        (r"args.s.matches('(?i)^\\w+$') && !args.s.matches('x')", r#"{"s":"Éa"}"#, ALLOW),
        ("args.s.matches('^a+$')", r#"{"s":"ab"}"#, FAILED),
        ("!args.s.matches('^a+$')", r#"{"s":1}"#, FAILED),
        ("args.list.all(s, s.matches('^a'))", r#"{"list":["a","ab"]}"#, ALLOW),
        ("args.s.matches('^' + key)", r#"{"s":"bot1"}"#, ALLOW),
        ("!args.s.matches(args.s)", r#"{"s":"("}"#, FAILED),
    ]);
}

#[test]
fn what_parsers_could_read_differently_is_refused() {
    check(&[
        ("args.repo == 'a'", r#"{"repo":"a","repo":"b"}"#, AMBIGUOUS),
        ("args.repo == 'a'", r#"{"repo":"a","r\u0065po":"b"}"#, AMBIGUOUS),
        ("args.repo == 'a'", r#"{"repo":"a","REPO":"b"}"#, AMBIGUOUS),
        ("args.repo == 'a'", r#"{"repo":"a","x":[{"k":1,"K":2}]}"#, AMBIGUOUS),
        ("!has(args.force)", r#"{"Force":true}"#, AMBIGUOUS),
        ("!has(args.force)", r#"{"force\u0000":true}"#, AMBIGUOUS),
        ("!has(args.force)", r#"{"force\ud800":true}"#, AMBIGUOUS),
        ("!has(args.dryRun)", r#"{"dryrun":true}"#, AMBIGUOUS),
        ("!has(args.skip)", "{\"\u{17f}\u{212a}ip\":true}", AMBIGUOUS),
        ("!has(args.options.force)", r#"{"options":{"FORCE":true}}"#, AMBIGUOUS),
        ("!('force' in args)", r#"{"Force":true}"#, AMBIGUOUS),
        ("args.all(name, name != 'force')", r#"{"Force":true}"#, AMBIGUOUS),
        ("args.steps.all(step, !has(step.force))", r#"{"steps":[{},{"Force":true}]}"#, AMBIGUOUS),
        ("args.kind == 'Issue'", r#"{"kind":"Issue","issue":1}"#, ALLOW),
        ("args.repo == 'a'", r#"{"repo":"a","Other":[{"k":1},{"K":2}]}"#, ALLOW),
        ("key == 'bot'", r#"{"a":1,"a":2}"#, ALLOW),
    ]);
}

#[test]
fn inexact_values_never_slip_through() {
    check(&[
        ("args.n <= 100", r#"{"n":100}"#, ALLOW),
        ("args.n <= 100", r#"{"n":1.000e2}"#, ALLOW),
        ("args.n == 0.1", r#"{"n":0.10}"#, ALLOW),
        ("args.n == 0", r#"{"n":-0.0}"#, ALLOW),
        ("args.n <= 100", r#"{"n":100.00000000000000000001}"#, FAILED),
        ("args.n >= 0", r#"{"n":-1e-999}"#, FAILED),
        ("args.n > 0", r#"{"n":1e999}"#, FAILED),
        ("args.n == 9007199254740993", r#"{"n":9007199254740993}"#, ALLOW),
        ("args.n == 9007199254740993", r#"{"n":9007199254740992}"#, FAILED),
        ("args.n == 9007199254740993", r#"{"n":9007199254740992.0}"#, FAILED),
        ("args.n <= 9007199254740992.0", r#"{"n":9007199254740993}"#, FAILED),
        ("args.n == 18446744073709551615u", r#"{"n":18446744073709551615}"#, ALLOW),
        ("args.n == 18446744073709551615u", r#"{"n":18446744073709551616}"#, FAILED),
        ("args.n != 5", r#"{"n":5.00000000000000000001}"#, FAILED),
        ("5 != args.n", r#"{"n":5.00000000000000000001}"#, FAILED),
        ("!(args.n in [5])", r#"{"n":5.00000000000000000001}"#, FAILED),
        ("!(5 in args.n)", r#"{"n":[5.00000000000000000001]}"#, FAILED),
        ("args.n != [5]", r#"{"n":[5.00000000000000000001]}"#, FAILED),
        ("'a' != args.s", r#"{"s":"a\ud800"}"#, FAILED),
        ("!args.s.matches('a')", r#"{"s":"a\ud800"}"#, FAILED),
        ("args.o.a == 1", r#"{"o":{"a":1,"id":1e999},"text":"\ud800"}"#, ALLOW),
        ("args.list.map(o, o).all(o, o.a == 1)", r#"{"list":[{"a":1,"id":1e999}]}"#, ALLOW),
        ("-args.n != 5", r#"{"n":-5.00000000000000000001}"#, FAILED),
    ]);
}

#[test]
fn the_cost_of_a_condition_is_bounded() {
    let list = |length| format!(r#"{{"a":1,"list":[{}0]}}"#, "0,".repeat(length));
    let deep = |depth| format!(r#"{{"a":1,"b":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    assert_eq!(judge("args.list.all(a, args.list.all(b, a == b))", &list(1000)), FAILED);
    assert_eq!(judge("size(args.list) > 0", &list(100_000)), FAILED);
    assert_eq!(judge("args.a == 1", &list(100_000)), ALLOW);
    assert_eq!(judge("size(args) == 2", &deep(125)), ALLOW);
    assert_eq!(judge("size(args) == 2", &deep(100_000)), FAILED);
}

#[test]
fn a_long_list_of_alternatives_is_evaluated() {
    let source = (0..800).map(|n| format!("args.n == {n}")).collect::<Vec<_>>().join(" || ");
    assert_eq!([judge(&source, r#"{"n":799}"#), judge(&source, r#"{"n":800}"#)], [ALLOW, FAILED]);
}

#[test]
fn a_condition_cannot_overflow_the_stack() {
    let sum = |terms| format!("{}1 > 0", "1 + ".repeat(terms));
    assert_eq!(judge(&sum(37), "{}"), ALLOW);
    assert_eq!(judge(&format!("{}true{}", "[1].all(x, ".repeat(8), ")".repeat(8)), "{}"), ALLOW);
    assert_eq!(judge(&format!("key{} == 'b'", ".substring(0, 1)".repeat(38)), "{}"), ALLOW);
    assert!([90, 4000].iter().all(|terms| config::Condition::new(&sum(*terms)).is_err()));
}

#[test]
fn a_condition_hides_nothing_and_narrows_only_its_grant() {
    assert!(caller([when("g", "false")]).may_list(call("{}")));
    let bot = caller([when("a", "args.x == 1"), grant("b")]);
    assert_eq!(outcome(&bot.decide(call(r#"{"x":1,"x":2}"#))), (ALLOW, "b".into()));
}

#[test]
fn the_caller_learns_a_missing_name_but_no_value() {
    let schema = Schema::new(r#"{"properties":{"repo":{},"n":{},"token":{}}}"#);
    let detail = |source, arguments| denial(source, Some(&schema), arguments).unwrap().detail;
    assert_eq!(detail("args.repo == 'a'", "{}").unwrap(), "the argument `repo` is missing");
    assert_eq!(detail("args.n > 'hidden'", r#"{"n":1}"#), None);
    assert_eq!(detail("{'a': true}[args.token]", r#"{"token":"hidden"}"#), None);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_number_above_a_bound_passes_it(bound in any::<i64>().prop_map(|n| n.unsigned_abs() >> (1 + n.rem_euclid(60))), zeros in 0..30usize) {
        let source = format!("args.n <= {bound}");
        let with = |number: String| judge(&source, &format!(r#"{{"n":{number}}}"#));
        prop_assert_eq!(with(bound.to_string()), ALLOW);
        prop_assert_eq!(with(format!("{bound}.{}1", "0".repeat(zeros))), FAILED);
        prop_assert_eq!(with(format!("{}.0", bound + 1)), FAILED);
    }

    #[test]
    fn no_spelling_of_a_forbidden_name_passes(name in r"(f|F|\\u0066|\\u0046)[oO][rR][cC][eE]", value in "(true|1e999|\"a\"|null)") {
        let arguments = format!(r#"{{"{name}":{value}}}"#);
        prop_assert_ne!(judge("!has(args.force)", &arguments), ALLOW);
    }
}
