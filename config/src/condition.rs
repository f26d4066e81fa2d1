//! A grant's `when`.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    thread,
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Program, RuntimeOptions,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue},
};

const MAX_SOURCE: usize = 16 << 10;
const SYNTAX_ERROR: &str = "Syntax error: ";
/// The parser stops at 96 levels of nesting, but in a debug build 30 overflow an ordinary thread's stack.
const PARSER_STACK: usize = 64 << 20;
const MAX_ITERATIONS: u64 = 100_000;
/// What stands before the dot in a call such as `optional.of(1)`.
const NAMESPACES: [&str; 2] = ["optional", "strings"];

static LIBRARY: LazyLock<Context<'static, 'static>> =
    LazyLock::new(|| Context::with_env(Arc::new(Condition::environment())));

/// A compiled CEL expression, cheap to clone.
#[derive(Clone)]
pub struct Condition {
    pub source: Arc<str>,
    pub program: Arc<Program>,
}

impl Condition {
    /// What fits on an ordinary stack, since the interpreter recurses with large frames. A run of `&&` or `||` is
    /// balanced, and so is shallow.
    pub const MAX_DEPTH: usize = 40;
    /// The function that tests whether a path lies in a folder.
    pub const WITHIN: &str = "within";
    /// What an expression can read.
    const VARIABLES: [&str; 5] = ["args", "tool", "upstream", "key", "actor"];

    /// Compiles `source`. It also refuses an unknown variable or function, which would fail at every call and so deny
    /// it.
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE {
            return Err("a condition can be at most 16 KiB long".into());
        }
        let parser = thread::Builder::new().stack_size(PARSER_STACK);
        let program = thread::scope(|scope| {
            let parser = parser.spawn_scoped(scope, || compile(source)).map_err(|cause| cause.to_string())?;
            parser.join().map_err(|_| "expected a CEL expression")?
        })?;
        Ok(Self { source: source.into(), program: Arc::new(program) })
    }

    /// CEL's functions and limits, as a condition has them. `policy` adds [`Self::WITHIN`] to evaluate one.
    pub fn environment() -> Env {
        let mut env = Env::stdlib();
        // Were it to fail, conditions that use these functions would be refused.
        let _ = env.add_extension(cel::extensions::strings);
        env.set_options(
            RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS).with_interrupt_check_frequency(16),
        );
        env
    }

    /// The expressions directly inside `expression`.
    pub fn children(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
        let entries = match &mut expression.expr {
            Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) => return Vec::new(),
            Expr::Select(select) => return vec![&mut select.operand],
            Expr::Call(call) => return call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
            Expr::List(list) => return list.elements.iter_mut().collect(),
            Expr::Comprehension(it) => {
                return vec![
                    &mut it.iter_range,
                    &mut it.accu_init,
                    &mut it.loop_cond,
                    &mut it.loop_step,
                    &mut it.result,
                ];
            }
            Expr::Map(map) => &mut map.entries,
            Expr::Struct(fields) => &mut fields.entries,
        };
        let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
            EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
            EntryExpr::StructField(field) => vec![&mut field.value],
        });
        parts.collect()
    }
}

fn compile(source: &str) -> Result<Program, String> {
    let program = Program::compile(source).map_err(|failure| {
        // Other errors may only follow from one in the syntax.
        let first = failure.errors.iter().min_by_key(|error| !error.msg.starts_with(SYNTAX_ERROR));
        let cause = first.map(|error| explain(source, &error.msg, error.pos.0 as usize, error.pos.1 as usize));
        format!("expected a CEL expression{}", cause.unwrap_or_default())
    })?;
    check(&mut program.expression().clone(), 1)?;
    let exists = |name: &str| {
        Condition::VARIABLES.contains(&name) || NAMESPACES.contains(&name) || try_out(Expr::Ident(name.into())).is_ok()
    };
    if let Some(name) = program.references().variables().into_iter().filter(|name| !exists(name)).min() {
        let variables = Condition::VARIABLES.join(", ");
        return Err(format!("there is no variable `{name}`, only {variables}; an argument is `args.NAME`"));
    }
    Ok(program)
}

/// The parser's `message` in plain words, as the end of a sentence. `line` and `column` count from 1.
fn explain(source: &str, message: &str, line: usize, column: usize) -> String {
    let place = format!("at line {line}, column {column} of it");
    let Some(cause) = message.strip_prefix(SYNTAX_ERROR) else { return format!("; {place}, {message}") };
    if let Some(at) = cause.find("Recursion limit") {
        return format!("; {place}, {}", &cause[at..]);
    }
    if let Some((missing, _)) = cause.strip_prefix("missing '").and_then(|rest| rest.split_once('\'')) {
        return format!(", but `{missing}` is missing {place}");
    }
    let rest = source.lines().nth(line.saturating_sub(1)).unwrap_or_default().chars().skip(column.saturating_sub(1));
    let word = String::from_iter(rest.take_while(|letter| !letter.is_whitespace()).take(20));
    let advice = match word.as_str() {
        "" => return ", but it ends too soon".into(),
        "and" | "AND" | "&" => "; write `&&`",
        "or" | "OR" | "|" => "; write `||`",
        _ if word.starts_with('=') && !word.starts_with("==") => "; compare with `==`",
        _ if word.starts_with(['“', '”', '‘', '’']) => "; use straight quotes",
        _ if word.starts_with(['"', '\'']) => "; check its quotes and backslashes",
        _ => "",
    };
    format!(", but `{word}` does not fit {place}{advice}")
}

fn check(expression: &mut IdedExpr, depth: usize) -> Result<(), String> {
    if depth > Condition::MAX_DEPTH {
        return Err(format!("a condition can be nested at most {} deep", Condition::MAX_DEPTH));
    }
    if let Expr::Call(call) = &expression.expr {
        check_call(call)?;
    }
    Condition::children(expression).into_iter().try_for_each(|child| check(child, depth + 1))
}

/// The interpreter alone knows its functions and its patterns, so it is asked to make the call with stand-in values.
fn check_call(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.trim_start_matches('.');
    if !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Ok(());
    }
    if name == Condition::WITHIN {
        return check_within(call);
    }
    let stand_in = |part: &IdedExpr| match &part.expr {
        Expr::Literal(LiteralValue::String(_)) if name == "matches" => part.clone(),
        Expr::Ident(namespace) if NAMESPACES.contains(&namespace.as_str()) => part.clone(),
        _ => IdedExpr { id: part.id, expr: Expr::Literal(LiteralValue::String(String::new().into())) },
    };
    let target = call.target.as_deref().map(stand_in).map(Box::new);
    let args = call.args.iter().map(stand_in).collect();
    match try_out(Expr::Call(CallExpr { func_name: call.func_name.clone(), target, args })) {
        Err(ExecutionError::UndeclaredReference(_)) => Err(format!("CEL has no function `{name}` to call in this way")),
        Err(ExecutionError::FunctionError { message, .. }) if name == "matches" => {
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Err(format!("the pattern of `matches` is not a valid regular expression: {cause}"))
        }
        _ => Ok(()),
    }
}

fn check_within(call: &CallExpr) -> Result<(), String> {
    let (Some(_), [folder]) = (&call.target, &call.args[..]) else {
        return Err(r#"`within` takes one folder, as in args.path.within("/srv/dev")"#.into());
    };
    let is_usable = match &folder.expr {
        Expr::Literal(LiteralValue::String(folder)) => {
            !folder.is_empty() && !folder.contains('*') && !folder.split(['/', '\\']).any(|segment| segment == "..")
        }
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => false,
        _ => true,
    };
    is_usable.then_some(()).ok_or_else(|| "the folder of `within` must be one path, with no `..` and no `*`".into())
}

fn try_out(expr: Expr) -> Result<(), ExecutionError> {
    LIBRARY.resolve(&IdedExpr { id: 0, expr }).map(drop)
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}
