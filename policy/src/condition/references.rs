//! The arguments and tools that a condition names, found by reading its syntax tree.

use std::fmt;

use cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};
use config::Condition;

use super::syntax::{is_variable, string_literal};
use crate::schema::Declared;

/// The way from `args` to one value, such as `args.edits[].path`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ArgumentPath(Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Step {
    Member(String),
    Element,
}

/// The variables of the loops around an expression, innermost last, each with the arguments that it runs over.
type Scope = [(String, Option<ArgumentPath>)];

impl ArgumentPath {
    /// The argument that `expression` picks or tests for, if it does so by fixed names.
    pub(super) fn of(expression: &IdedExpr, scope: &Scope) -> Option<Self> {
        let (container, step) = match &expression.expr {
            Expr::Ident(name) => {
                let variable = scope.iter().rfind(|(variable, _)| variable == name);
                return variable.map_or_else(|| (name == "args").then(Self::default), |(_, path)| path.clone());
            }
            Expr::Select(select) => (&*select.operand, Step::Member(select.field.clone())),
            Expr::Call(call) => match (call.func_name.as_str(), &call.args[..]) {
                (operators::INDEX, [container, key]) => match key.expr {
                    Expr::Literal(LiteralValue::Int(_)) => (container, Step::Element),
                    _ => (container, Step::Member(string_literal(key)?.into())),
                },
                // Further down, `in` may just as well look for a value in a list.
                (operators::IN, [key, container]) if is_variable(container, "args") => {
                    (container, Step::Member(string_literal(key)?.into()))
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(Self::of(container, scope)?.then(step))
    }

    fn then(mut self, step: Step) -> Self {
        self.0.push(step);
        self
    }

    pub fn is_declared(&self, root: Declared<'_>) -> bool {
        follow(&self.0, root).is_some()
    }

    /// The name of the member that it ends in.
    pub fn name(&self) -> Option<&str> {
        match self.0.last()? {
            Step::Member(name) => Some(name),
            Step::Element => None,
        }
    }

    /// What is declared in the value that holds this one. `None` if that value is itself undeclared.
    pub fn container<'a>(&self, root: Declared<'a>) -> Option<Declared<'a>> {
        follow(self.0.split_last()?.1, root)
    }
}

fn follow<'a>(steps: &[Step], root: Declared<'a>) -> Option<Declared<'a>> {
    steps.iter().try_fold(root, |declared, step| match step {
        Step::Member(name) => declared.member(name),
        Step::Element => Some(declared.element()),
    })
}

impl fmt::Display for ArgumentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("args")?;
        self.0.iter().try_for_each(|step| match step {
            Step::Member(name) => write!(f, ".{name}"),
            Step::Element => f.write_str("[]"),
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct References {
    /// Each ends in a member, and comes after the paths of the members that hold it.
    pub arguments: Vec<ArgumentPath>,
    /// The strings that `tool` is compared with.
    pub tools: Vec<String>,
}

impl References {
    pub fn of(condition: &Condition) -> Self {
        let mut references = Self::default();
        references.visit(&mut condition.program.expression().clone(), &[]);
        references
    }

    fn visit(&mut self, expression: &mut IdedExpr, scope: &Scope) {
        if let Expr::Comprehension(comprehension) = &mut expression.expr {
            self.visit(&mut comprehension.iter_range, scope);
            self.visit(&mut comprehension.accu_init, scope);
            let element = ArgumentPath::of(&comprehension.iter_range, scope).map(|range| range.then(Step::Element));
            let inner = [scope, &[(comprehension.iter_var.clone(), element), (comprehension.accu_var.clone(), None)]];
            let inner = inner.concat();
            self.visit(&mut comprehension.loop_step, &inner);
            return self.visit(&mut comprehension.result, &inner);
        }
        Condition::children(expression).into_iter().for_each(|child| self.visit(child, scope));
        let path = ArgumentPath::of(expression, scope);
        self.arguments.extend(path.filter(|path| path.name().is_some() && !self.arguments.contains(path)));
        self.tools.extend(compared_with_tool(expression).iter().filter_map(string_literal).map(String::from));
    }
}

/// The operands of `tool == …` and `tool != …`, or the elements of `tool in […]`.
fn compared_with_tool(expression: &IdedExpr) -> &[IdedExpr] {
    let Expr::Call(call) = &expression.expr else { return &[] };
    match (call.func_name.as_str(), &call.args[..]) {
        _ if !call.args.iter().any(|operand| is_variable(operand, "tool")) => &[],
        (operators::EQUALS | operators::NOT_EQUALS, operands) => operands,
        (operators::IN, [_, IdedExpr { expr: Expr::List(list), .. }]) => &list.elements,
        _ => &[],
    }
}
