//! Helpers for reading and rewriting a condition's syntax tree.

use std::mem;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators},
};
use config::Condition;

/// Replaces `expression` with `function(expression)`.
pub(super) fn wrap(expression: &mut IdedExpr, function: &str) {
    let inner = mem::take(expression);
    expression.id = inner.id;
    expression.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args: vec![inner] });
}

/// Rewrites `matches(text, pattern)` to `text.matches(pattern)`, so that later steps know one form.
pub(super) fn normalize(expression: &mut IdedExpr) {
    Condition::children(expression).into_iter().for_each(normalize);
    if let Expr::Call(call) = &mut expression.expr
        && call.func_name.trim_start_matches('.') == "matches"
        && call.target.is_none()
        && call.args.len() == 2
    {
        call.func_name = "matches".into();
        call.target = Some(Box::new(call.args.remove(0)));
    }
}

pub(super) fn string_literal(expression: &IdedExpr) -> Option<&str> {
    match &expression.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

pub(super) fn is_variable(expression: &IdedExpr, variable: &str) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name == variable)
}

pub(super) fn is_presence_test(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::Select(select) => select.test,
        Expr::Call(call) => call.func_name == operators::IN,
        _ => false,
    }
}

pub(super) fn depth(expression: &mut IdedExpr) -> usize {
    1 + Condition::children(expression).into_iter().map(depth).max().unwrap_or(0)
}
