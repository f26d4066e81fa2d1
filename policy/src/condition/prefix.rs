//! Tests of how a text starts. `/srv/dev/../hr` starts with `/srv/dev/` and lies elsewhere, so the text of such a test
//! goes through a guard that fails on a `..` segment. It fails rather than answer false, which `!` would turn to true.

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

/// Adds `within` and the guard.
pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(GUARD, GUARD, vec![DYN_TYPE], guard)?;
    env.add_member_overload(Condition::WITHIN, Condition::WITHIN, STRING_TYPE, vec![STRING_TYPE], within)
}

/// Puts the guard before every prefix test in `expression`.
pub(super) fn add_guards(expression: &mut IdedExpr) {
    Condition::children(expression).into_iter().for_each(add_guards);
    let Expr::Call(call) = &mut expression.expr else { return };
    let text = match (call.func_name.as_str(), &mut call.args[..]) {
        ("startsWith", _) => call.target.as_deref_mut(),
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
    if value.downcast_ref::<CelString<'_>>().is_some_and(|text| path::has_parent_segment(text)) {
        return Err(ExecutionError::function_error("a prefix test", Unclear::ParentSegment.as_str()));
    }
    Ok(value)
}

fn within<'b, 'v>(operands: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let text = |index: usize| operands.get(index)?.downcast_ref::<CelString<'_>>();
    let (path, folder) =
        text(0).zip(text(1)).ok_or_else(|| ExecutionError::invalid_argument_count(2, operands.len()))?;
    match path::is_within(path, folder) {
        Ok(inside) => Ok(CowVal::owned(CelBool::from(inside))),
        Err(unclear) => Err(ExecutionError::function_error(Condition::WITHIN, unclear.as_str())),
    }
}
