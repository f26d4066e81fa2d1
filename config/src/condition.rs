//! A grant's `when`.

use std::{fmt, sync::Arc};

const MAX_SOURCE: usize = 16 << 10;

/// A compiled CEL expression, cheap to clone.
#[derive(Clone)]
pub struct Condition {
    pub source: Arc<str>,
    pub program: Arc<cel::Program>,
}

impl Condition {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE {
            return Err("a condition can be at most 16 KiB long".into());
        }
        let program = cel::Program::compile(source).map_err(|failure| {
            let first = failure.errors.first().map(|error| format!("at character {}: {}", error.pos.1, error.msg));
            format!("expected a CEL expression, {}", first.unwrap_or_default())
        })?;
        Ok(Self { source: source.into(), program: Arc::new(program) })
    }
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
