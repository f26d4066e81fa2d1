//! Tests of how a text starts. `/srv/dev/../hr` starts with `/srv/dev/` and lies elsewhere, so the text of such a test
//! goes through a guard that fails on a `..` segment. It fails rather than answer false, which `!` would turn to true.
//!
//! `/srv//hr` does not start with `/srv/hr` and lies there, so a condition must also hold with such a text tidied.

use std::cell::Cell;

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{Expr, LiteralValue, operators},
        types::{CelBool, CelString, DYN_TYPE, STRING_TYPE},
        value::CowVal,
    },
};
use config::Condition;

use super::syntax::{string_literal, wrap};
use crate::path::{self, Unclear};

/// No source text can name a function that starts with `@`.
const GUARD: &str = "@prefix";
pub(super) const STARTS_WITH: &str = "@startsWith";

thread_local! {
    /// Whether the guard takes empty and `.` segments out of a text, and whether it has met any.
    static TIDIES: Cell<bool> = const { Cell::new(false) };
    static HAS_MET_UNTIDY: Cell<bool> = const { Cell::new(false) };
}

/// Runs `evaluate` on the texts as they are written, and if that `allows` and some are untidy, again on tidied ones.
pub(super) fn in_both_readings<T>(evaluate: impl Fn() -> T, allows: impl Fn(&T) -> bool) -> T {
    TIDIES.set(false);
    HAS_MET_UNTIDY.set(false);
    let as_written = evaluate();
    if !HAS_MET_UNTIDY.get() || !allows(&as_written) {
        return as_written;
    }
    TIDIES.set(true);
    evaluate()
}

/// Adds `within`, the guard, and a `startsWith` that knows paths.
pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(GUARD, GUARD, vec![DYN_TYPE], guard)?;
    env.add_member_overload(STARTS_WITH, STARTS_WITH, STRING_TYPE, vec![STRING_TYPE], |operands| {
        test(&operands, path::starts_with)
    })?;
    env.add_member_overload(Condition::WITHIN, Condition::WITHIN, STRING_TYPE, vec![STRING_TYPE], |operands| {
        test(&operands, path::is_within)
    })
}

/// Puts the guard before every prefix test in `expression`.
pub(super) fn add_guards(expression: &mut IdedExpr) {
    Condition::children(expression).into_iter().for_each(add_guards);
    let Expr::Call(call) = &mut expression.expr else { return };
    if call.func_name == "startsWith" {
        call.func_name = STARTS_WITH.into();
    }
    let text = match (call.func_name.as_str(), &mut call.args[..]) {
        (STARTS_WITH, [prefix]) => {
            // So that `./docs/` still fits a text that has lost its `./`.
            if string_literal(prefix).is_none_or(path::has_idle_segment) {
                wrap(prefix, GUARD);
            }
            call.target.as_deref_mut()
        }
        ("matches", [pattern]) if string_literal(pattern).is_none_or(|it| is_anchored(it) || it.starts_with('/')) => {
            call.target.as_deref_mut()
        }
        ("substring", [start, _]) if is_zero(start) => call.target.as_deref_mut(),
        (operators::INDEX, [parts, _]) => target_of(parts, &["split"]),
        (operators::EQUALS | operators::NOT_EQUALS, [left, right]) => {
            let position = if is_zero(left) { Some(right) } else { is_zero(right).then_some(left) };
            position.and_then(|position| target_of(position, &["indexOf", "lastIndexOf"]))
        }
        _ => None,
    };
    if let Some(text) = text {
        wrap(text, GUARD);
    }
}

/// What the caller is told of `error`, if a path caused it.
pub(super) fn hint(error: &ExecutionError) -> Option<&'static str> {
    let ExecutionError::FunctionError { message, .. } = error else { return None };
    Unclear::ALL.map(Unclear::as_str).into_iter().find(|known| known == message)
}

fn target_of<'a>(expression: &'a mut IdedExpr, functions: &[&str]) -> Option<&'a mut IdedExpr> {
    match &mut expression.expr {
        Expr::Call(call) if functions.contains(&call.func_name.as_str()) => call.target.as_deref_mut(),
        _ => None,
    }
}

fn is_zero(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Literal(LiteralValue::Int(int)) if *int.inner() == 0)
}

/// Whether a regular expression has `^` or `\A`. The `^` that negates a class does not count.
fn is_anchored(pattern: &str) -> bool {
    let mut characters = pattern.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '^' => return true,
            '\\' if characters.next() == Some('A') => return true,
            '[' => _ = characters.next_if_eq(&'^'),
            _ => {}
        }
    }
    false
}

fn guard<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let value = operands.pop().ok_or_else(|| ExecutionError::invalid_argument_count(1, 0))?;
    let Some(text) = value.downcast_ref::<CelString<'_>>() else { return Ok(value) };
    if path::has_parent_segment(text) {
        return Err(failure(Unclear::ParentSegment));
    }
    if path::has_idle_segment(text) {
        HAS_MET_UNTIDY.set(true);
        if TIDIES.get() {
            return Ok(CowVal::owned(CelString::from(path::without_idle_segments(text))));
        }
    }
    Ok(value)
}

fn test<'b, 'v>(
    operands: &[CowVal<'b, 'v>],
    holds: fn(&str, &str) -> Result<bool, Unclear>,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let text = |index: usize| operands.get(index)?.downcast_ref::<CelString<'_>>();
    let (path, start) =
        text(0).zip(text(1)).ok_or_else(|| ExecutionError::invalid_argument_count(2, operands.len()))?;
    holds(path, start).map(|answer| CowVal::owned(CelBool::from(answer))).map_err(failure)
}

fn failure(unclear: Unclear) -> ExecutionError {
    ExecutionError::function_error("a prefix test", unclear.as_str())
}
