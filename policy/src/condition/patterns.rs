//! The interpreter compiles the pattern of `matches` on every call, which costs more than a whole request.
//! So `text.matches("fixed")` is rewritten to `text in @0`, where `@0` is the pattern, compiled once.

use std::{mem, sync::Arc};

use cel::{
    ExecutionError, IdedExpr,
    common::{
        ast::{Expr, LiteralValue, operators},
        traits::Container,
        types::{CelString, DYN_TYPE, Type},
        value::Val,
    },
};
use regex::Regex;

use crate::hurry;

/// The longest text that a hurried decision searches. Some patterns manage only a few megabytes a second.
const QUICK_TEXT_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn extract(expression: &mut IdedExpr) -> Self {
        let mut patterns = Self::default();
        patterns.visit(expression);
        patterns
    }

    pub fn get(&self, variable: &str) -> Option<&Pattern> {
        self.0.get(variable.strip_prefix('@')?.parse::<usize>().ok()?)
    }

    fn visit(&mut self, expression: &mut IdedExpr) {
        config::Condition::children(expression).into_iter().for_each(|child| self.visit(child));
        if let Expr::Call(call) = &mut expression.expr
            && call.func_name == "matches"
            && let (Some(text), [IdedExpr { expr: Expr::Literal(LiteralValue::String(pattern)), id }]) =
                (&mut call.target, &call.args[..])
            && let Ok(regex) = Regex::new(pattern.inner())
        {
            let variable = IdedExpr { id: *id, expr: Expr::Ident(format!("@{}", self.0.len())) };
            call.args = vec![mem::take(text), variable];
            call.func_name = operators::IN.to_owned();
            call.target = None;
            self.0.push(Pattern(Arc::new(regex)));
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Pattern(Arc<Regex>);

impl Container for Pattern {
    fn contains(&self, value: &dyn Val) -> Result<bool, ExecutionError> {
        let text = value.downcast_ref::<CelString<'_>>();
        let text = text.ok_or_else(|| ExecutionError::function_error("matches", "it needs a string"))?;
        if text.inner().len() > QUICK_TEXT_BYTES && hurry::give_up() {
            return Err(ExecutionError::Interrupted);
        }
        Ok(self.0.is_match(text.inner()))
    }
}

impl Val for Pattern {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    fn as_container(&self) -> Option<&dyn Container> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }
}
