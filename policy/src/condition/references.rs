//! The arguments and tools that a condition names, found by reading its syntax tree.

use std::fmt;

use cel::{
    IdedExpr,
    common::ast::{CallExpr, Expr, LiteralValue, operators},
};
use config::Condition;

use super::syntax::{is_presence_test, is_variable, string_literal};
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

/// The top-level arguments that a condition puts to one kind of test.
#[derive(Debug, Default)]
pub(crate) struct TestedArguments(Vec<ArgumentPath>);

impl TestedArguments {
    /// Notes those that stand in the operand of each test that `is_test` picks, or that a loop brings there.
    fn collect(&mut self, expression: &mut IdedExpr, is_test: fn(&CallExpr) -> bool) -> bool {
        let mut has_test = false;
        for child in Condition::children(expression) {
            has_test |= self.collect(child, is_test);
        }
        let operand = match &mut expression.expr {
            Expr::Call(call) if is_test(call) => call.target.as_deref_mut(),
            Expr::Comprehension(comprehension) if has_test => Some(&mut comprehension.iter_range),
            _ => None,
        };
        let Some(operand) = operand else { return has_test };
        let mut read = References::default();
        read.visit(operand, &[]);
        self.0.extend(read.arguments.into_iter().filter(|path| path.0.len() == 1));
        true
    }

    pub fn includes(&self, path: &ArgumentPath) -> bool {
        self.0.contains(path)
    }

    /// Whether a tool takes arguments, and none of these.
    pub fn miss(&self, root: Declared<'_>) -> bool {
        !self.0.is_empty() && !self.0.iter().any(|path| path.is_declared(root)) && root.names().next().is_some()
    }
}

#[derive(Debug, Default)]
pub(crate) struct References {
    /// Each ends in a member, and comes after the paths of the members that hold it.
    pub arguments: Vec<ArgumentPath>,
    /// The strings that `tool` is compared with.
    pub tools: Vec<String>,
    /// The arguments that it asks about with `has` or `in`.
    pub optional: Vec<ArgumentPath>,
    /// What `within` or `startsWith` tests.
    pub prefixed: TestedArguments,
    /// Those of them that are surely paths.
    pub locations: TestedArguments,
}

impl References {
    pub fn of(condition: &Condition) -> Self {
        let mut references = Self::default();
        let expression = &mut condition.program.expression().clone();
        references.visit(expression, &[]);
        references.prefixed.collect(expression, |call| [Condition::WITHIN, "startsWith"].contains(&&*call.func_name));
        references.locations.collect(expression, |call| {
            let is_absolute = call.args.first().and_then(string_literal).is_some_and(|start| start.starts_with('/'));
            call.func_name == Condition::WITHIN || call.func_name == "startsWith" && is_absolute
        });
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
        self.optional.extend(path.clone().filter(|_| is_presence_test(expression)));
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
