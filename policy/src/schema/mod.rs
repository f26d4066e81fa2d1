//! Checks a call's arguments against its tool's input schema.

mod message;
mod metered;
mod stand_in;

use std::{sync::OnceLock, thread};

use jsonschema::{PatternOptions, ValidationError, Validator, json::JsonText};
use serde_json::Value;

use self::metered::{Budget, Metered};
use crate::text::excerpt;

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// The sum of the depths at which references stand. No chain of them leads deeper than this.
const MAX_REFERENCE_LEVELS: usize = 8000;
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 10_000;
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// A tool's `inputSchema`. It is only text until the first call needs it.
pub struct Schema {
    raw: Box<str>,
    compiled: OnceLock<Result<Box<Compiled>, SchemaError>>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    /// For the model: which arguments are wrong, and how.
    #[error("{0}")]
    Invalid(String),
    /// Nothing is known to be wrong with the arguments, so the upstream should be the judge.
    #[error(transparent)]
    Unchecked(#[from] SchemaError),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("the input schema cannot be compiled: {0}")]
    Uncompilable(String),
    #[error("these arguments are too costly to check against the input schema")]
    TooCostly,
}

impl Schema {
    pub fn new(raw: impl Into<Box<str>>) -> Self {
        Self { raw: raw.into(), compiled: OnceLock::new() }
    }

    /// Compiles now, to learn whether it can be done. [`Schema::check`] does so by itself.
    pub fn compile(&self) -> Result<(), SchemaError> {
        self.compiled().map(drop)
    }

    /// `arguments` is raw JSON. Absent or `null` counts as `{}`.
    pub fn check(&self, arguments: Option<&str>) -> Result<(), ArgumentError> {
        let compiled = self.compiled()?;
        let raw = arguments.filter(|raw| *raw != "null").unwrap_or("{}");
        if let Ok(document) = JsonText::parse(raw.as_bytes()) {
            return compiled.check(Metered(document.root()), raw);
        }
        let stand_in = stand_in::of(raw)?;
        let document = JsonText::parse(stand_in.as_bytes()).map_err(|_| SchemaError::TooCostly)?;
        compiled.check(Metered(document.root()), raw)
    }

    fn compiled(&self) -> Result<&Compiled, SchemaError> {
        let compile = || {
            Compiled::on_own_stack(&self.raw).map(Box::new).map_err(|why| SchemaError::Uncompilable(excerpt(&why, 300)))
        };
        self.compiled.get_or_init(compile).as_deref().map_err(Clone::clone)
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.raw)
    }
}

struct Compiled {
    validator: Validator<Metered<JsonText>>,
    /// Whether a pattern needs the engine whose time is not linear.
    backtracks: bool,
}

impl Compiled {
    /// The compiler recurses through nested references, further than the calling thread's stack may allow.
    fn on_own_stack(raw: &str) -> Result<Self, String> {
        thread::scope(|scope| {
            let compiler =
                thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, || Self::new(raw));
            compiler.map_err(|error| error.to_string())?.join().map_err(|_| "the compiler gave up")?
        })
    }

    fn new(raw: &str) -> Result<Self, String> {
        if raw.len() > MAX_SCHEMA_BYTES {
            return Err(format!("it is larger than {MAX_SCHEMA_BYTES} bytes"));
        }
        let schema: Value = serde_json::from_str(raw)
            .or_else(|error| serde_json::from_str(&stand_in::of(raw).map_err(|_| error)?))
            .map_err(|error| error.to_string())?;
        Census::default().count(&schema, 1)?;
        let options = || {
            jsonschema::options_for::<Metered<JsonText>>()
                .offline()
                .should_validate_formats(false)
                .without_content_media_type_support("application/json")
                .without_content_encoding_support("base64")
        };
        let linear = PatternOptions::regex().size_limit(MAX_PATTERN_BYTES);
        if let Ok(validator) = options().with_pattern_options(linear).build(&schema) {
            return Ok(Self { validator, backtracks: false });
        }
        let fancy = PatternOptions::fancy_regex().size_limit(MAX_PATTERN_BYTES).backtrack_limit(MAX_BACKTRACKS);
        let validator = options().with_pattern_options(fancy).build(&schema).map_err(|error| error.to_string())?;
        Ok(Self { validator, backtracks: true })
    }

    fn check(&self, root: metered::Root<'_>, raw: &str) -> Result<(), ArgumentError> {
        let budget = Budget::new(raw.len(), self.backtracks);
        if budget.run(|| self.validator.is_valid(root)).ok_or(SchemaError::TooCostly)? {
            return Ok(());
        }
        let errors: Vec<ValidationError<'_>> = budget
            .run(|| self.validator.iter_errors(root).collect())
            .or_else(|| budget.run(|| self.validator.validate(root).err().into_iter().collect()))
            .unwrap_or_default();
        message::describe(&errors, raw)
            .map_or(Err(SchemaError::TooCostly.into()), |text| Err(ArgumentError::Invalid(text)))
    }
}

/// Counts what makes a schema costly to compile.
#[derive(Default)]
struct Census<'a> {
    reference_levels: usize,
    patterns: foldhash::HashSet<&'a str>,
}

impl<'a> Census<'a> {
    fn count(&mut self, schema: &'a Value, depth: usize) -> Result<(), String> {
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match (keyword.as_str(), value) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(_)) => self.reference_levels += depth,
                ("pattern", Value::String(pattern)) => self.patterns.extend([pattern.as_str()]),
                ("patternProperties", Value::Object(members)) => {
                    self.patterns.extend(members.keys().map(String::as_str))
                }
                _ => {}
            }
            self.count(value, depth + 1)?;
        }
        if self.reference_levels > MAX_REFERENCE_LEVELS {
            return Err("it has too many references, or they are nested too deeply".into());
        }
        if self.patterns.len() > MAX_PATTERNS {
            return Err(format!("it has over {MAX_PATTERNS} patterns"));
        }
        schema.as_array().into_iter().flatten().try_for_each(|element| self.count(element, depth + 1))
    }
}
