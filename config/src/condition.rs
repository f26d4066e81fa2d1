//! A grant's `when`.

use std::{fmt, sync::Arc};

/// A compiled CEL expression, cheap to clone.
#[derive(Clone)]
pub struct Condition {
    pub source: Arc<str>,
    pub program: Arc<cel::Program>,
}

impl Condition {
    pub fn new(source: &str) -> Result<Self, String> {
        let program = cel::Program::compile(source).map_err(|errors| errors.to_string())?;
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
