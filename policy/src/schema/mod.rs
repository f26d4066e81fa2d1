//! Checks a call's arguments against its tool's input schema.

mod budget;
mod declared;
mod instance;
mod lossy;
mod message;

use std::{panic::catch_unwind, sync::OnceLock, thread};

use jsonschema::{PatternCache, PatternOptions, ValidationError, Validator};
use mcp::{Document, Node};
use serde_json::Value;

pub(crate) use self::declared::Declared;
use self::{
    budget::Budget,
    declared::Shapes,
    instance::{InPlace, Instance},
};
use crate::{Arguments, hurry, text::excerpt};

const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// A schema of this size with no pattern compiles in about a millisecond.
const QUICK_SCHEMA_BYTES: usize = 8 << 10;
/// The sum of the depths at which references stand. No chain of them leads deeper than this.
const MAX_REFERENCE_LEVELS: usize = 8000;
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 10_000;
const COMPILER_STACK_BYTES: usize = 32 << 20;
/// Nested no deeper, and with no reference, a schema compiles on any stack. Most do, and are spared a thread.
const SHALLOW: usize = 10;

/// A tool's `inputSchema`. It is only text until the first call needs it.
pub struct Schema {
    raw: Box<str>,
    compiled: OnceLock<Result<Box<Compiled>, SchemaError>>,
    shapes: OnceLock<Shapes>,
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
    /// Keeps the schema's JSON text, unchecked.
    pub fn new(raw: impl Into<Box<str>>) -> Self {
        Self { raw: raw.into(), compiled: OnceLock::new(), shapes: OnceLock::new() }
    }

    /// A schema that declares the names in a prompt's `arguments`, which is raw JSON.
    pub fn of_prompt(arguments: Option<&str>) -> Self {
        let arguments = arguments.and_then(|raw| Document::whole(raw).ok());
        let names = arguments.iter().flat_map(|list| list.root().children()).filter_map(|it| it.text_of("name"));
        let properties: Value = names.map(|name| (name, true)).collect();
        Self::new(serde_json::json!({"properties": properties}).to_string())
    }

    /// The arguments that it declares. A schema that cannot be read declares none.
    pub(crate) fn declared(&self) -> Declared<'_> {
        let read = || {
            let document = (self.raw.len() <= MAX_SCHEMA_BYTES).then(|| Document::whole(&*self.raw).ok()).flatten();
            Shapes::of(&document.map_or(Value::Null, |document| lossy::tree(document.root())))
        };
        self.shapes.get_or_init(read).root()
    }

    /// Validates `arguments`. Absent or `null` counts as `{}`.
    pub fn check(&self, arguments: Option<Arguments<'_>>) -> Result<(), ArgumentError> {
        if let Some(whole) = arguments.and_then(Arguments::whole) {
            return self.check_whole(whole);
        }
        let raw = arguments.map(Arguments::raw).filter(|raw| *raw != "null");
        self.check_whole(parse_whole(raw.unwrap_or("{}"))?.root())
    }

    fn check_whole(&self, arguments: Node<'_>) -> Result<(), ArgumentError> {
        let compiled = self.compiled()?;
        match lossy::without_repeats(arguments) {
            None => compiled.check(arguments),
            Some(text) => compiled.check(parse_whole(&text)?.root()),
        }
    }

    fn compiled(&self) -> Result<&Compiled, SchemaError> {
        let is_slow = || self.raw.len() > QUICK_SCHEMA_BYTES || self.raw.contains(r#""pattern"#);
        if self.compiled.get().is_none() && is_slow() && hurry::give_up() {
            return Err(SchemaError::TooCostly);
        }
        let compile = || SchemaCompiler::default().compile(&self.raw).map(Box::new);
        self.compiled.get_or_init(compile).as_deref().map_err(Clone::clone)
    }
}

fn parse_whole(raw: &str) -> Result<Document<&str>, ArgumentError> {
    Document::whole(raw).map_err(|_| match Document::shallow(raw) {
        Ok(_) => SchemaError::TooCostly.into(),
        Err(error) => ArgumentError::Invalid(format!("the arguments are not valid JSON: {error}")),
    })
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.raw)
    }
}

/// Compiles schemas one after another. A pattern that many of them have, which is most of the work, is compiled once.
#[derive(Default)]
pub struct SchemaCompiler {
    patterns: PatternCache,
    /// The patterns that the cache may hold.
    seen: foldhash::HashSet<String>,
}

impl SchemaCompiler {
    /// Fails if [`Schema::check`] could not use this schema.
    pub fn verify(&mut self, raw: &str) -> Result<(), SchemaError> {
        self.compile(raw).map(drop)
    }

    fn compile(&mut self, raw: &str) -> Result<Compiled, SchemaError> {
        // A compiled pattern can be large, and the cache drops none by itself.
        if self.seen.len() > MAX_PATTERNS {
            *self = Self::default();
        }
        Compiled::new(raw, self).map_err(|why| SchemaError::Uncompilable(excerpt(&why, 300)))
    }
}

struct Compiled {
    validator: Validator<InPlace>,
    /// Whether a pattern needs the engine whose time is not linear.
    backtracks: bool,
}

impl Compiled {
    fn new(raw: &str, shared: &mut SchemaCompiler) -> Result<Self, String> {
        if raw.len() > MAX_SCHEMA_BYTES {
            return Err(format!("it is larger than {MAX_SCHEMA_BYTES} bytes"));
        }
        let document = Document::whole(raw).map_err(|error| error.to_string())?;
        let schema = lossy::tree(document.root());
        let mut cost = CompileCost::default();
        cost.count(&schema, 1)?;
        shared.seen.extend(cost.patterns.iter().map(|&pattern| pattern.into()));
        let patterns = &shared.patterns;
        let build = || Self::build(&schema, patterns);
        let gave_up = |_| "the compiler gave up";
        if cost.reference_levels == 0 && document.depth() <= SHALLOW {
            return catch_unwind(build).map_err(gave_up)?;
        }
        // The compiler recurses through nested references, further than the calling thread's stack may allow.
        thread::scope(|scope| {
            let compiler = thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, build);
            compiler.map_err(|error| error.to_string())?.join().map_err(gave_up)?
        })
    }

    fn build(schema: &Value, patterns: &PatternCache) -> Result<Self, String> {
        let options = || {
            jsonschema::options_for::<InPlace>()
                .offline()
                .with_pattern_cache(patterns.clone())
                .should_validate_formats(false)
                .without_content_media_type_support("application/json")
                .without_content_encoding_support("base64")
        };
        let linear = PatternOptions::regex().size_limit(MAX_PATTERN_BYTES);
        if let Ok(validator) = options().with_pattern_options(linear).build(schema) {
            return Ok(Self { validator, backtracks: false });
        }
        let fancy = PatternOptions::fancy_regex().size_limit(MAX_PATTERN_BYTES).backtrack_limit(MAX_BACKTRACKS);
        let validator = options().with_pattern_options(fancy).build(schema).map_err(|error| error.to_string())?;
        Ok(Self { validator, backtracks: true })
    }

    fn check(&self, arguments: Node<'_>) -> Result<(), ArgumentError> {
        let root = Instance(arguments);
        let budget = Budget::new(arguments.raw().len(), self.backtracks);
        if budget.run(|| self.validator.is_valid(root)).ok_or(SchemaError::TooCostly)? {
            return Ok(());
        }
        let budget = budget.with_paths_of(longest_path(arguments));
        let errors: Vec<ValidationError<'_>> = budget
            .run(|| self.validator.iter_errors(root).collect())
            .or_else(|| budget.run(|| self.validator.validate(root).err().into_iter().collect()))
            .unwrap_or_default();
        message::describe(&errors, arguments)
            .map_or(Err(SchemaError::TooCostly.into()), |text| Err(ArgumentError::Invalid(text)))
    }
}

/// The most bytes of names on a way down from `node`.
fn longest_path(node: Node<'_>) -> usize {
    node.children().map(|child| child.name().len() + longest_path(child)).max().unwrap_or(0)
}

/// Counts what makes a schema costly to compile.
#[derive(Default)]
struct CompileCost<'a> {
    reference_levels: usize,
    patterns: foldhash::HashSet<&'a str>,
}

impl<'a> CompileCost<'a> {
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
