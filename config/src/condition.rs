//! A grant's `when`.

use std::{fmt, sync::Arc, thread};

use cel::Program;

const MAX_SOURCE: usize = 16 << 10;
/// The parser stops at 96 levels of nesting, but in a debug build 30 overflow an ordinary thread's stack.
const PARSER_STACK: usize = 64 << 20;

/// A compiled CEL expression, cheap to clone.
#[derive(Clone)]
pub struct Condition {
    pub source: Arc<str>,
    pub program: Arc<Program>,
}

impl Condition {
    /// What an expression can read.
    pub const VARIABLES: [&str; 5] = ["args", "tool", "upstream", "key", "actor"];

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

    /// A name that is neither a variable nor one of CEL's own, so that reading it fails.
    pub(crate) fn unknown_variable(&self) -> Option<String> {
        const BUILT_IN: [&str; 12] = [
            "bool",
            "bytes",
            "double",
            "int",
            "list",
            "map",
            "null_type",
            "optional",
            "string",
            "strings",
            "type",
            "uint",
        ];
        let references = self.program.references();
        let known = |name: &str| Self::VARIABLES.contains(&name) || BUILT_IN.contains(&name);
        references.variables().into_iter().filter(|name| !known(name)).min().map(String::from)
    }
}

fn compile(source: &str) -> Result<Program, String> {
    Program::compile(source).map_err(|failure| {
        let first = failure.errors.first().map(|error| {
            let cause = error.msg.trim_start_matches("Syntax error: ").split(" expecting {").next().unwrap_or_default();
            format!("; at {}:{} of it, {cause}", error.pos.0, error.pos.1)
        });
        format!("expected a CEL expression{}", first.unwrap_or_default())
    })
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
