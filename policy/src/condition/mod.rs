//! A grant's `when`.

mod arguments;
mod patterns;
mod reads;

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
    time::Duration,
};

use cel::{
    Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::{
        types::CelString,
        value::{CowVal, Val},
    },
    context::VariableResolver,
};

use self::{arguments::Arguments, patterns::Patterns, reads::Reads};
use crate::{
    Action, Caller, Verdict,
    text::{excerpt, quoted},
};

/// The interpreter recurses with large frames. A run of `&&` or `||` is balanced, and so is shallow.
const MAX_DEPTH: usize = 40;
const MAX_ITERATIONS: u64 = 100_000;
/// One iteration can itself search a long list, so counting them does not bound the time.
const MAX_LOOP_TIME: Duration = Duration::from_secs(1);

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // Were it to fail, conditions that use these functions would deny.
    let _ = env.add_extension(cel::extensions::strings);
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS).with_interrupt_check_frequency(16));
    Context::with_env(Arc::new(env))
});

pub(crate) struct Condition {
    source: Arc<str>,
    expression: IdedExpr,
    depth: usize,
    reads: Reads,
    patterns: Patterns,
}

impl Condition {
    pub fn new(config: &config::Condition) -> Self {
        let mut expression = config.program.expression().clone();
        let reads = Reads::of(&mut expression);
        let patterns = Patterns::extract(&mut expression);
        Self { source: Arc::clone(&config.source), depth: reads::depth(&mut expression), expression, reads, patterns }
    }

    pub fn judge(&self, caller: &Caller, action: Action<'_>) -> Verdict {
        if self.depth > MAX_DEPTH {
            return failed(&format!("it is nested over {MAX_DEPTH} deep"), None);
        }
        let run = || self.run(caller, action).unwrap_or_else(|refusal| refusal);
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| failed("the interpreter gave up", None))
    }

    fn run(&self, caller: &Caller, action: Action<'_>) -> Result<Verdict, Verdict> {
        let document = arguments::parse(action.arguments.filter(|_| self.reads.arguments))?;
        let arguments = Arguments::new(document.as_ref().map(|document| document.root()), &self.reads)?;
        let variables = Variables {
            args: &arguments.value,
            tool: action.name.into(),
            upstream: action.upstream.into(),
            key: caller.key.as_deref().unwrap_or_default().into(),
            actor: caller.actor.as_deref().unwrap_or_default().into(),
            patterns: &self.patterns,
        };
        let deadline = self.reads.loops.then(|| Deadline::after(MAX_LOOP_TIME));
        let root: &Context<'_, '_> = &ROOT;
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

    /// What the caller can mend.
    fn hint(&self, error: &ExecutionError) -> Option<String> {
        match error {
            ExecutionError::NoSuchKey(name) if self.reads.mentions(name) => {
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
