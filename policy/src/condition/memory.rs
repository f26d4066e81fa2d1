//! Bounds the memory that one evaluation builds.
//!
//! The interpreter has no such limit, so the syntax tree is rewritten to charge a budget before each step that
//! allocates. A condition that only compares and searches is left as it is.

use std::{cell::Cell, sync::LazyLock};

use cel::{
    DeclarationError, Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, Expr, operators},
        types::{CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE},
        value::{CowVal, Val},
    },
};
use config::Condition;

use super::syntax::{is_variable, wrap};
use crate::hurry;

/// The longest computed pattern that a hurried decision compiles.
const QUICK_PATTERN_BYTES: usize = 64;
/// The sum of what an evaluation may build. It is twice the default size of a request.
const MAX_BYTES: usize = 32 << 20;
/// A value's box and its slot in a list.
const VALUE_BYTES: usize = 64;
/// A map's smallest table.
const MAP_BYTES: usize = 256;
/// Parsing a regular expression takes up to this much for each of its bytes, because `\w` is a table of Unicode ranges.
const PATTERN_FACTOR: usize = 4096;

/// Charges for a copy of its operand, and returns the operand.
const COPY: &str = "@copy";
/// Charges for the copy of an element that a loop's variable holds, and returns the range.
const RANGE: &str = "@range";
/// The variable in which a macro such as `map` collects its result.
const ACCUMULATOR: &str = "@result";

const ARITHMETIC: [&str; 5] =
    [operators::ADD, operators::SUBSTRACT, operators::MULTIPLY, operators::DIVIDE, operators::MODULO];

/// Functions that allocate nothing that outlasts them or grows with their operands. Any function that is neither here
/// nor in [`EXPANDING`] is charged a copy of each operand.
const FREE: [&str; 17] = [
    "bool",
    "charAt",
    "contains",
    "double",
    "dyn",
    "endsWith",
    "hasValue",
    "int",
    "none",
    "or",
    "orValue",
    "size",
    super::prefix::STARTS_WITH,
    "type",
    "uint",
    "value",
    Condition::WITHIN,
];

/// Member functions that can take far more than their operands, each with what it charges before it runs.
const EXPANDING: [(&str, Charge); 7] = [
    ("format", charge_format),
    ("indexOf", charge_search),
    ("join", charge_join),
    ("lastIndexOf", charge_search),
    ("matches", charge_pattern),
    ("replace", charge_replace),
    ("split", charge_split),
];

type Charge = fn(&[CowVal<'_, '_>]) -> Result<(), ExecutionError>;

thread_local! {
    static BYTES_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// Gives the evaluation that is about to run on this thread a full budget.
pub(super) fn reset() {
    BYTES_LEFT.set(MAX_BYTES);
}

/// Adds the functions that [`add_charges`] calls.
pub(super) fn register(env: &mut Env) -> Result<(), DeclarationError> {
    static STANDARD: LazyLock<Env> = LazyLock::new(Condition::environment);
    env.add_overload(COPY, COPY, vec![DYN_TYPE], |operands| pass_on(operands, copy_size))?;
    env.add_overload(RANGE, RANGE, vec![DYN_TYPE], |operands| pass_on(operands, largest_element))?;
    for (name, charge) in EXPANDING {
        for count in 1..=4 {
            let types: Vec<_> = (0..count).map(|_| DYN_TYPE).collect();
            env.add_overload_with(&format!("@{name}"), &format!("@{name}/{count}"), types, move |operands| {
                let function = STANDARD.function(name).and_then(|function| function.find_overload(true, &operands));
                let function = function.ok_or_else(|| ExecutionError::function_error(name, "wrong types"))?;
                charge(&operands)?;
                function(operands)
            })?;
        }
    }
    Ok(())
}

/// Rewrites `expression` so that every step that allocates charges the budget.
pub(super) fn add_charges(expression: &mut IdedExpr) {
    Condition::children(expression).into_iter().for_each(add_charges);
    match &mut expression.expr {
        Expr::Call(call) => charge_call(call),
        Expr::List(_) | Expr::Map(_) | Expr::Struct(_) => {
            Condition::children(expression).into_iter().for_each(charge_copy);
        }
        Expr::Comprehension(comprehension) => {
            if !is_charged_already(&comprehension.iter_range) {
                wrap(&mut comprehension.iter_range, RANGE);
            }
        }
        Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) | Expr::Select(_) => {}
    }
}

fn charge_call(call: &mut CallExpr) {
    let name = call.func_name.trim_start_matches('.');
    match (name, &mut call.args[..]) {
        // A step of `map` or `filter` keeps its element, so even a literal adds up. The interpreter appends in place
        // only while the step has the form `@result + [element]`.
        (operators::ADD, [accumulator, step]) if is_variable(accumulator, ACCUMULATOR) => {
            if let Expr::List(list) = &mut step.expr {
                list.elements.iter_mut().filter(|it| is_literal(it)).for_each(|element| wrap(element, COPY));
            }
        }
        // `+` copies its operands. The others do so into their error when the types are wrong.
        (_, operands) if ARITHMETIC.contains(&name) => {
            operands.iter_mut().filter(|operand| !is_arithmetic(operand)).for_each(charge_copy);
        }
        // A key that is not found is copied into the error.
        (operators::INDEX, [_, key]) => charge_copy(key),
        _ if !name.starts_with(|first: char| first.is_ascii_alphabetic()) || FREE.contains(&name) => {}
        _ if EXPANDING.iter().any(|(expanding, _)| *expanding == name) => {
            call.func_name = format!("@{name}");
            call.args.splice(..0, call.target.take().map(|target| *target));
        }
        // What stands before the dot is a namespace, and no value.
        ("of" | "ofNonZeroValue" | "quote", operands) => operands.iter_mut().for_each(charge_copy),
        (_, operands) => call.target.as_deref_mut().into_iter().chain(operands).for_each(charge_copy),
    }
}

fn charge_copy(expression: &mut IdedExpr) {
    if !is_literal(expression) && !is_variable(expression, ACCUMULATOR) {
        wrap(expression, COPY);
    }
}

/// Whether `expression` is written out in the source, whose size bounds it.
fn is_literal(expression: &IdedExpr) -> bool {
    match &expression.expr {
        Expr::Literal(_) => true,
        Expr::List(list) => list.elements.iter().all(is_literal),
        _ => false,
    }
}

/// The result of `a + b` was paid for with its parts, and is freed once `a + b + c` is built.
fn is_arithmetic(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Call(call) if ARITHMETIC.contains(&call.func_name.as_str()))
}

/// The elements of a list in brackets were charged as it was built.
fn is_charged_already(range: &IdedExpr) -> bool {
    matches!(range.expr, Expr::List(_))
}

fn pass_on<'b, 'v>(
    mut operands: Vec<CowVal<'b, 'v>>,
    measure: fn(&dyn Val) -> usize,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let value = operands.pop().ok_or_else(|| ExecutionError::invalid_argument_count(1, 0))?;
    spend(measure(&*value))?;
    Ok(value)
}

fn spend(bytes: usize) -> Result<(), ExecutionError> {
    require(bytes)?;
    BYTES_LEFT.set(BYTES_LEFT.get() - bytes);
    Ok(())
}

/// For memory that is freed before the step ends. `Interrupted` is an error that `||` and `&&` do not absorb.
fn require(bytes: usize) -> Result<(), ExecutionError> {
    if bytes <= BYTES_LEFT.get() { Ok(()) } else { Err(ExecutionError::Interrupted) }
}

/// The memory that a copy of `value` takes, apart from its own box.
fn copy_size(value: &dyn Val) -> usize {
    // Numbers are asked first, because any closer look at one that CEL cannot hold would fail the condition.
    if value.as_negator().is_some() {
        0
    } else if let Some(text) = value.downcast_ref::<CelString<'_>>() {
        text.len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes<'_>>() {
        bytes.len()
    } else if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        list.iter().map(|element| boxed_size(&**element)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap<'_>>() {
        MAP_BYTES + map.inner().iter().map(|(key, value)| boxed_size(key.inner()) + boxed_size(&**value)).sum::<usize>()
    } else {
        value.downcast_ref::<CelOptional<'_>>().and_then(CelOptional::option).map_or(0, boxed_size)
    }
}

fn boxed_size(value: &dyn Val) -> usize {
    VALUE_BYTES + copy_size(value)
}

fn largest_element(range: &dyn Val) -> usize {
    let Some(range) = range.as_iterable() else { return 0 };
    let mut elements = range.iter();
    std::iter::from_fn(|| elements.next()).map(copy_size).max().unwrap_or(0)
}

fn text_at<'a>(operands: &'a [CowVal<'_, '_>], index: usize) -> &'a str {
    operands.get(index).and_then(|value| value.downcast_ref::<CelString<'_>>()).map_or("", |text| text.inner())
}

/// How often the second operand occurs in the first, up to the limit at `limit_index` if the call has one. Counting
/// stops once occurrences of `bytes_each` are sure to exceed the budget.
fn occurrences(operands: &[CowVal<'_, '_>], limit_index: usize, bytes_each: usize) -> usize {
    let limit = operands.get(limit_index).and_then(|value| value.downcast_ref::<CelInt>());
    let limit = limit.and_then(|limit| usize::try_from(*limit.inner()).ok()).unwrap_or(usize::MAX);
    let enough = MAX_BYTES.checked_div(bytes_each).map_or(0, |most| most + 1);
    text_at(operands, 0).matches(text_at(operands, 1)).take(limit.min(enough)).count()
}

fn charge_split(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    spend(text_at(operands, 0).len() + occurrences(operands, 2, VALUE_BYTES) * VALUE_BYTES)
}

fn charge_replace(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    let growth = text_at(operands, 2).len().saturating_sub(text_at(operands, 1).len());
    spend(text_at(operands, 0).len() + occurrences(operands, 3, growth) * growth)
}

fn charge_join(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    let Some(list) = operands.first().and_then(|value| value.downcast_ref::<CelList<'_>>()) else { return Ok(()) };
    spend(list.len().saturating_mul(text_at(operands, 1).len()).saturating_add(copy_size(list)))
}

/// A number can become 400 digits, and the text of a nested value is copied at each level.
fn charge_format(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    spend(operands.iter().map(|operand| 8 * copy_size(&**operand)).sum())
}

/// The search widens both texts to four bytes a character, and compares them at each position. The product keeps that
/// to about a second.
fn charge_search(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    let text = text_at(operands, 0).len();
    let needle = text_at(operands, 1).len();
    require((4 * (text + needle)).max(text.saturating_mul(needle) / 64))
}

/// Only a pattern that is put together during the call gets here. Fixed ones are compiled beforehand.
fn charge_pattern(operands: &[CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    let pattern = text_at(operands, 1);
    // A few bytes that repeat a class many times take as long to compile as a long pattern.
    if (pattern.len() > QUICK_PATTERN_BYTES || pattern.contains('{')) && hurry::give_up() {
        return Err(ExecutionError::Interrupted);
    }
    require(pattern.len().saturating_mul(PATTERN_FACTOR))
}
