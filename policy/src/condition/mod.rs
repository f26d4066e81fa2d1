//! A grant's `when`.
//!
//! The syntax tree is read once, by `usage`, `references` and `formula`, and then rewritten, by `prefix`, `patterns`
//! and `memory`. For each call, `arguments` builds the values that it runs on.

mod arguments;
mod formula;
mod memory;
mod patterns;
mod prefix;
mod references;
mod syntax;
mod usage;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use cel::{
    Context, Deadline, ExecutionError, IdedExpr, Value,
    common::{
        types::{CelMap, CelString},
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

pub(crate) use self::references::{ArgumentPath, References, TestedArguments};
use self::{arguments::CelArguments, formula::Formula, patterns::Patterns, usage::ArgumentUsage};
use crate::{
    Action, Arguments, Caller, Schema, Verdict, hurry,
    schema::Declared,
    text::{excerpt_of, quoted},
};

/// One iteration of a loop can itself search a long list, so counting them does not bound the time.
const MAX_LOOP_TIME: Duration = Duration::from_secs(1);

/// The stack for a condition that rewriting has made too deep for an ordinary one.
const DEEP_STACK_BYTES: usize = 16 << 20;

static LIBRARY: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut env = config::Condition::environment();
    // Were it to fail, conditions that use these functions would deny every call.
    let _ = prefix::register(&mut env).and_then(|()| memory::register(&mut env));
    Context::with_env(Arc::new(env))
});

pub(crate) struct Condition {
    source: Arc<str>,
    expression: IdedExpr,
    /// Whether `expression` needs [`DEEP_STACK_BYTES`].
    is_deep: bool,
    usage: ArgumentUsage,
    /// The arguments that it names.
    paths: Vec<ArgumentPath>,
    /// Those of them that it tests as paths in a file system.
    locations: TestedArguments,
    formula: Formula,
    patterns: Patterns,
}

impl Condition {
    pub fn new(config: &config::Condition) -> Self {
        let mut expression = config.program.expression().clone();
        let usage = ArgumentUsage::of(&mut expression);
        let References { arguments: paths, locations, .. } = References::of(config);
        let formula = Formula::of(&mut expression);
        syntax::normalize(&mut expression);
        prefix::add_guards(&mut expression);
        let patterns = Patterns::extract(&mut expression);
        memory::add_charges(&mut expression);
        let is_deep = syntax::depth(&mut expression) > config::Condition::MAX_DEPTH;
        Self { source: Arc::clone(&config.source), expression, is_deep, usage, paths, locations, formula, patterns }
    }

    /// Evaluates the condition for one action. An error, or a panic in the interpreter, denies it.
    pub fn judge(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        self.contained(|| match self.run(caller, action).unwrap_or_else(|refusal| refusal) {
            refusal @ (Verdict::ConditionFalse | Verdict::ConditionError { .. }) => {
                self.undeclared(action).filter(|_| !self.can_hold(caller, action)).unwrap_or(refusal)
            }
            Verdict::Allows if self.locations.miss(declared_by(action)) && !self.can_hold(caller, action) => {
                self.undeclared(action).unwrap_or(Verdict::ConditionFalse)
            }
            verdict => verdict,
        })
    }

    /// [`Verdict::Allows`], unless it is certain that no arguments meet the condition.
    pub fn preview(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        self.contained(|| match self.can_hold(caller, action) {
            true => Verdict::Allows,
            false => self.undeclared(action).unwrap_or(Verdict::ConditionFalse),
        })
    }

    /// The verdict if the `hidden` arguments cannot change it, or else the condition's text. `None` hides them all.
    pub fn judge_past(&self, caller: &Caller, action: Action<'_>, hidden: Option<&[String]>) -> Result<Verdict, &str> {
        let is_read =
            |name: &String| self.usage.all_arguments || self.usage.mentions(name) || self.usage.is_other_case(name);
        if !self.usage.arguments || hidden.is_some_and(|hidden| !hidden.iter().any(is_read)) {
            return Ok(self.judge(caller, action));
        }
        let must_hold = || {
            let holds = self.ask_formula(caller, action, |evaluate| self.formula.must_be(true, evaluate));
            if holds { Verdict::Allows } else { Verdict::ConditionFalse }
        };
        match self.preview(caller, action) {
            Verdict::Allows if self.contained(must_hold) != Verdict::Allows => Err(&self.source),
            verdict => Ok(verdict),
        }
    }

    /// Runs `judge` on a stack that is large enough, and turns a panic in the interpreter into a refusal.
    fn contained(&self, judge: impl FnOnce() -> Verdict + Send) -> Verdict {
        let verdict = if self.is_deep {
            // The new thread would know of no hurry.
            if self.usage.loops && hurry::give_up() {
                return Verdict::ConditionFalse;
            }
            let builder = thread::Builder::new().stack_size(DEEP_STACK_BYTES);
            thread::scope(|scope| builder.spawn_scoped(scope, judge).ok()?.join().ok())
        } else {
            catch_unwind(AssertUnwindSafe(judge)).ok()
        };
        verdict.unwrap_or_else(|| failed("the interpreter gave up", None))
    }

    /// The tool may ignore an argument that it does not declare, or may act on it. So the condition must hold both
    /// without such arguments and with them: they can fail it, and never meet it.
    fn run(&self, caller: &Caller, action: Action<'_>) -> Result<Verdict, Verdict> {
        let given = action.arguments.filter(|_| self.usage.arguments);
        given.map(Arguments::raw).map_or(Ok(()), arguments::check_size)?;
        let whole = given.and_then(Arguments::whole);
        let document = arguments::parse(given.filter(|_| whole.is_none()).map(Arguments::raw))?;
        let root = whole.or(document.as_ref().map(|document| document.root()));
        root.map_or(Ok(()), |root| arguments::check_names(root, &self.usage))?;
        let deadline = self.usage.loops.then(|| Deadline::after(hurry::loop_time(MAX_LOOP_TIME)));
        let judge = |arguments: CelArguments<'_>| {
            let result = self.evaluate(&self.expression, caller, action, &arguments.value, deadline);
            arguments.were_exact()?;
            Ok(match result {
                Ok(Value::Bool(true)) => Verdict::Allows,
                Ok(Value::Bool(false)) => Verdict::ConditionFalse,
                Ok(_) => failed("its result is not true or false", None),
                Err(ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. }) => {
                    failed("it takes too much time or memory", Some(arguments::TOO_LARGE.into()))
                }
                Err(error) => failed(&error, self.hint(&error, action)),
            })
        };
        let declared = CelArguments::new(root, &self.usage, declared_by(action))?;
        let has_undeclared = declared.has_undeclared;
        match judge(declared)? {
            Verdict::Allows if has_undeclared => judge(CelArguments::new(root, &self.usage, Declared::EVERYTHING)?),
            verdict => Ok(verdict),
        }
    }

    fn evaluate(
        &self,
        expression: &IdedExpr,
        caller: &Caller,
        action: Action<'_>,
        args: &CelMap<'_>,
        deadline: Option<Deadline>,
    ) -> Result<Value, ExecutionError> {
        let variables = Variables {
            args,
            tool: action.name.into(),
            upstream: action.upstream.into(),
            key: caller.key.as_deref().unwrap_or_default().into(),
            actor: caller.actor.as_deref().unwrap_or_default().into(),
            patterns: &self.patterns,
        };
        let root: &Context<'_, '_> = &LIBRARY;
        let mut scope = root.new_inner_scope();
        scope.set_variable_resolver(&variables);
        if let Some(deadline) = &deadline {
            scope.set_interrupt(deadline);
        }
        let evaluate = || {
            memory::reset();
            scope.resolve(expression)
        };
        prefix::in_both_readings(evaluate, |result| matches!(result, Ok(Value::Bool(true))))
    }

    /// Whether any arguments that the tool declares might meet the condition.
    fn can_hold(&self, caller: &Caller, action: Action<'_>) -> bool {
        let declared = declared_by(action);
        self.ask_formula(caller, action, |evaluate| self.formula.can_be(true, declared, &self.locations, evaluate))
    }

    /// Gives `question` the means to evaluate the parts that read no argument.
    fn ask_formula(
        &self,
        caller: &Caller,
        action: Action<'_>,
        question: impl FnOnce(&dyn Fn(&IdedExpr) -> Option<bool>) -> bool,
    ) -> bool {
        let no_arguments = CelMap::default();
        let deadline = self.usage.loops.then(|| Deadline::after(hurry::loop_time(MAX_LOOP_TIME)));
        let evaluate = |expression: &IdedExpr| match self.evaluate(expression, caller, action, &no_arguments, deadline)
        {
            Ok(Value::Bool(result)) => Some(result),
            _ => None,
        };
        question(&evaluate)
    }

    /// The verdict that names an argument which the condition reads and the tool does not declare, if there is one.
    fn undeclared(&self, action: Action<'_>) -> Option<Verdict> {
        let path = self.paths.iter().find(|path| !path.is_declared(declared_by(action)))?;
        Some(Verdict::UndeclaredArgument { argument: quoted(&path.to_string()) })
    }

    /// The part of an error that the caller can correct, and so is told.
    fn hint(&self, error: &ExecutionError, action: Action<'_>) -> Option<String> {
        let ExecutionError::NoSuchKey(name) = error else { return prefix::hint(error).map(String::from) };
        // To say that an argument is missing invites the caller to add it, so the tool must be known to take it.
        let declared = action.schema?.declared();
        let mut paths = self.paths.iter().filter(|path| path.name() == Some(name)).peekable();
        let is_taken = paths.peek().is_some() && paths.all(|path| path.is_declared(declared));
        is_taken.then(|| format!("the argument {} is missing", quoted(name)))
    }
}

fn declared_by(action: Action<'_>) -> Declared<'_> {
    action.schema.map_or(Declared::EVERYTHING, Schema::declared)
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

fn failed(cause: impl fmt::Display, detail: Option<String>) -> Verdict {
    Verdict::ConditionError { cause: excerpt_of(cause, 300), detail }
}

struct Variables<'a> {
    args: &'a (dyn Val + 'a),
    tool: CelString<'a>,
    upstream: CelString<'a>,
    key: CelString<'a>,
    actor: CelString<'a>,
    patterns: &'a Patterns,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        Some(CowVal::Borrowed(match variable {
            "args" => self.args,
            "tool" => &self.tool,
            "upstream" => &self.upstream,
            "key" => &self.key,
            "actor" => &self.actor,
            other => self.patterns.get(other)?,
        }))
    }
}
