//! A condition's logic without the arguments' values, to tell whether any call to a tool could meet it.

use cel::{
    IdedExpr,
    common::ast::{Expr, operators},
};
use config::Condition;

use super::{
    references::{ArgumentPath, TestedArguments},
    syntax::{is_presence_test, is_variable},
};
use crate::schema::Declared;

pub(super) enum Formula {
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
    /// The test, and the results for true and for false.
    Choice(Box<[Self; 3]>),
    /// `has(args.name)` or `"name" in args`.
    Presence(ArgumentPath),
    /// An expression that reads no argument.
    Fixed(IdedExpr),
    /// Any other expression, with the arguments without which it is an error.
    Test(Vec<ArgumentPath>),
}

impl Formula {
    pub fn of(expression: &mut IdedExpr) -> Self {
        if !reads_arguments(expression) {
            return Self::Fixed(expression.clone());
        }
        if let Some(path) = ArgumentPath::of(expression, &[]).filter(|_| is_presence_test(expression)) {
            return Self::Presence(path);
        }
        if let Expr::Call(call) = &mut expression.expr {
            match (call.func_name.as_str(), &mut call.args[..]) {
                (operators::LOGICAL_NOT, [operand]) => return Self::Not(Box::new(Self::of(operand))),
                (operators::LOGICAL_AND, [left, right]) => return Self::And(Box::new([left, right].map(Self::of))),
                (operators::LOGICAL_OR, [left, right]) => return Self::Or(Box::new([left, right].map(Self::of))),
                (operators::CONDITIONAL, [test, yes, no]) => {
                    return Self::Choice(Box::new([test, yes, no].map(Self::of)));
                }
                _ => {}
            }
        }
        Self::Test(required_arguments(expression))
    }

    /// Whether all arguments give the result `wanted`. True is certain, and false is not.
    pub fn must_be(&self, wanted: bool, evaluate: &dyn Fn(&IdedExpr) -> Option<bool>) -> bool {
        let must_be = |formula: &Self, wanted| formula.must_be(wanted, evaluate);
        match (self, wanted) {
            (Self::Not(operand), _) => must_be(operand, !wanted),
            (Self::And(operands), true) | (Self::Or(operands), false) => operands.iter().all(|it| must_be(it, wanted)),
            (Self::And(operands), false) | (Self::Or(operands), true) => operands.iter().any(|it| must_be(it, wanted)),
            (Self::Choice(parts), _) => {
                let [test, yes, no] = &**parts;
                (must_be(test, true) && must_be(yes, wanted)) || (must_be(test, false) && must_be(no, wanted))
            }
            (Self::Fixed(expression), _) => evaluate(expression) == Some(wanted),
            (Self::Presence(_) | Self::Test(_), _) => false,
        }
    }

    /// Whether declared arguments might give the result `wanted`. False is certain, and true is not.
    ///
    /// A tool that takes none of the `locations` has its paths under other names, so their absence proves nothing.
    /// `evaluate` gives the result of an expression that reads no argument.
    pub fn can_be(
        &self,
        wanted: bool,
        declared: Declared<'_>,
        locations: &TestedArguments,
        evaluate: &dyn Fn(&IdedExpr) -> Option<bool>,
    ) -> bool {
        let can_be = |formula: &Self, wanted| formula.can_be(wanted, declared, locations, evaluate);
        match (self, wanted) {
            (Self::Not(operand), _) => can_be(operand, !wanted),
            (Self::And(operands), true) | (Self::Or(operands), false) => operands.iter().all(|it| can_be(it, wanted)),
            (Self::And(operands), false) | (Self::Or(operands), true) => operands.iter().any(|it| can_be(it, wanted)),
            (Self::Choice(parts), _) => {
                let [test, yes, no] = &**parts;
                (can_be(yes, wanted) && can_be(test, true)) || (can_be(no, wanted) && can_be(test, false))
            }
            (Self::Presence(path), _) if locations.includes(path) && locations.miss(declared) => false,
            (Self::Presence(path), _) => !wanted || path.is_declared(declared),
            (Self::Fixed(expression), _) => evaluate(expression) == Some(wanted),
            (Self::Test(required), _) => required.iter().all(|path| path.is_declared(declared)),
        }
    }
}

fn reads_arguments(expression: &mut IdedExpr) -> bool {
    is_variable(expression, "args") || Condition::children(expression).into_iter().any(reads_arguments)
}

/// The arguments that `expression` is sure to read, and fails without.
fn required_arguments(expression: &mut IdedExpr) -> Vec<ArgumentPath> {
    if let Some(path) = ArgumentPath::of(expression, &[]).filter(|_| is_plain_selection(expression)) {
        return vec![path];
    }
    match &mut expression.expr {
        Expr::Comprehension(comprehension) => required_arguments(&mut comprehension.iter_range),
        Expr::Call(call)
            if [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::CONDITIONAL].contains(&&*call.func_name) =>
        {
            Vec::new()
        }
        _ => Condition::children(expression).into_iter().flat_map(required_arguments).collect(),
    }
}

/// Whether `expression` is made of `.name` and `[key]` alone. `has` and `in` do not fail on what is missing.
fn is_plain_selection(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::Ident(_) => true,
        Expr::Select(select) => !select.test && is_plain_selection(&select.operand),
        Expr::Call(call) => call.func_name == operators::INDEX && call.args.first().is_some_and(is_plain_selection),
        _ => false,
    }
}
