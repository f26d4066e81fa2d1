//! A grant's `when`.

mod arguments;
mod patterns;
mod usage;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use cel::{
    Context, Deadline, ExecutionError, IdedExpr, Value,
    common::{
        types::CelString,
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use self::{arguments::Arguments, patterns::Patterns, usage::ArgumentUsage};
use crate::{
    Action, Caller, Verdict,
    text::{excerpt, quoted},
};

/// One iteration of a loop can itself search a long list, so counting them does not bound the time.
const MAX_LOOP_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Condition {
    source: Arc<str>,
    expression: IdedExpr,
    usage: ArgumentUsage,
    patterns: Patterns,
}

impl Condition {
    pub fn new(config: &config::Condition) -> Self {
        let mut expression = config.program.expression().clone();
        let usage = ArgumentUsage::of(&mut expression);
        let patterns = Patterns::extract(&mut expression);
        Self { source: Arc::clone(&config.source), expression, usage, patterns }
    }

    /// Evaluates the condition for one action. An error, or a panic in the interpreter, denies it.
    pub fn judge(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        let run = || self.run(caller, action).unwrap_or_else(|refusal| refusal);
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| failed("the interpreter gave up", None))
    }

    fn run(&self, caller: &Caller, action: Action<'_>) -> Result<Verdict, Verdict> {
        let document = arguments::parse(action.arguments.filter(|_| self.usage.arguments))?;
        let arguments = Arguments::new(document.as_ref().map(|document| document.root()), &self.usage)?;
        let variables = Variables {
            args: &arguments.value,
            tool: action.name.into(),
            upstream: action.upstream.into(),
            key: caller.key.as_deref().unwrap_or_default().into(),
            actor: caller.actor.as_deref().unwrap_or_default().into(),
            patterns: &self.patterns,
        };
        let deadline = self.usage.loops.then(|| Deadline::after(MAX_LOOP_TIME));
        let root: &Context<'_, '_> = config::Condition::library();
        let mut scope = root.new_inner_scope();
        scope.set_variable_resolver(&variables);
        if let Some(deadline) = &deadline {
            scope.set_interrupt(deadline);
        }
        let result = scope.resolve(&self.expression);
        arguments.were_exact()?;
        Ok(match result {
            Ok(Value::Bool(true)) => Verdict::Allows,
            Ok(Value::Bool(false)) => Verdict::ConditionFalse,
            Ok(_) => failed("its result is not true or false", None),
            Err(error) => failed(&error.to_string(), self.hint(&error)),
        })
    }

    /// The part of an error that the caller can correct, and so is told.
    fn hint(&self, error: &ExecutionError) -> Option<String> {
        match error {
            ExecutionError::NoSuchKey(name) if self.usage.mentions(name) => {
                Some(format!("the argument {} is missing", quoted(name)))
            }
            ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. } => {
                Some("the arguments are too large for the condition".into())
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

fn failed(cause: &str, detail: Option<String>) -> Verdict {
    Verdict::ConditionError { cause: excerpt(cause, 300), detail }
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
