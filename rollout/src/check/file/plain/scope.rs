//! What each `${name}` means where it is written.
//!
//! A step runs with one set of names: the test's variables and all that it has saved. So a flow's inputs are written
//! into its steps, and a name that is saved twice gets a number the second time.

use std::{cell::Cell, collections::HashMap};

use serde_json::Value;

use super::{Mistake, values::Members};
use crate::check::file::variables::{ENVIRONMENT, Fill, find, has_reference, member, sole_reference};

/// Flows and tables multiply a file's statements. This is room for about 100,000 short ones.
const MAX_EXPANDED_BYTES: usize = 16 << 20;
/// What a statement or a variable counts for, on top of its own size.
const OVERHEAD_BYTES: usize = 128;
/// How long a chain of variables may be in which each is made from the next.
const MAX_CHAIN: usize = 8;

/// How much the file has expanded to.
#[derive(Default)]
pub struct Allowance(Cell<usize>);

impl Allowance {
    pub fn spend(&self, bytes: usize) -> Result<(), String> {
        self.0.set(self.0.get() + bytes + OVERHEAD_BYTES);
        let too_much =
            "with its flows, rows and variables written out, the file is over 16 MiB or about 100,000 statements";
        if self.is_spent() { Err(too_much.into()) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.0.get() > MAX_EXPANDED_BYTES
    }

    fn copy(&self, value: &Value) -> Result<Option<Value>, String> {
        self.spend(value.to_string().len()).map(|()| Some(value.clone()))
    }
}

/// The names that a test or one use of a flow can see, each with what to write in its place.
#[derive(Default)]
pub struct Scope {
    names: Members,
    saved: Vec<String>,
}

impl Scope {
    pub fn of_flow(inputs: Members) -> Self {
        Self { names: inputs, saved: Vec::new() }
    }

    /// What a flow has saved is there for its caller too.
    pub fn take_saved(&mut self, mut flow: Self) {
        for name in flow.saved {
            if let Some(value) = flow.names.remove(&name) {
                self.names.insert(name.clone(), value);
                self.saved.push(name);
            }
        }
    }

    fn meaning(&self, name: &str) -> Option<Value> {
        if let Some(whole) = self.names.get(name) {
            return Some(whole.clone());
        }
        let (first, rest) = name.split_once('.')?;
        let mut value = self.names.get(first)?;
        let mut parts = rest.split('.');
        loop {
            // A value that is known only later is reached into later.
            if let Some(later) = value.as_str().and_then(sole_reference) {
                return Some(reference(&parts.fold(later.to_owned(), |name, part| name + "." + part)));
            }
            let Some(part) = parts.next() else { return Some(value.clone()) };
            value = member(value, part)?;
        }
    }
}

fn reference(name: &str) -> Value {
    format!("${{{name}}}").into()
}

/// The names with which one test runs.
pub struct Variables<'a> {
    pub allowance: &'a Allowance,
    /// Those of `Variables:`, and `row`.
    pub values: Members,
    pub allows_unknown: bool,
    /// How often each name has been given a value.
    definitions: HashMap<String, usize>,
}

impl<'a> Variables<'a> {
    pub fn new(allowance: &'a Allowance) -> Self {
        Self { allowance, values: Members::new(), allows_unknown: false, definitions: HashMap::new() }
    }

    /// Sets the test's variables, which may be made from each other, and returns the scope of its statements. `extra`
    /// is the size of what else each row copies.
    pub fn define(&mut self, written: Members, extra: usize) -> Result<Scope, Mistake> {
        self.allowance.spend(extra + Value::from(written.clone()).to_string().len())?;
        self.definitions = written.keys().map(|name| (name.clone(), 1)).collect();
        let scope =
            Scope { names: written.keys().map(|name| (name.clone(), reference(name))).collect(), saved: Vec::new() };
        self.values = written;
        for _ in 0..=MAX_CHAIN {
            let mut is_done = true;
            let mut filled = self.values.clone();
            filled.fill(&mut |name| match find(&self.values, name) {
                _ if name.starts_with(ENVIRONMENT) => Ok(None),
                Some(value) => {
                    is_done = false;
                    self.allowance.copy(value)
                }
                None => self.unknown(&scope, name),
            })?;
            if is_done {
                return Ok(scope);
            }
            self.values = filled;
        }
        Err("these variables are made from each other in a circle".into())
    }

    /// Gives `name` to a value that a step saves. Returns the name under which the step is to save it.
    pub fn save(&mut self, scope: &mut Scope, name: &str) -> String {
        let count = self.definitions.entry(name.into()).and_modify(|count| *count += 1).or_insert(1);
        let unique = if *count == 1 { name.into() } else { format!("{name} {count}") };
        scope.names.insert(name.into(), reference(&unique));
        scope.saved.push(name.into());
        unique
    }

    /// Rewrites each `${name}` to what it means when the step runs.
    pub fn resolve(&self, scope: &Scope, text: &mut impl Fill) -> Result<(), Mistake> {
        Ok(text.fill(&mut |name| {
            if name.starts_with(ENVIRONMENT) {
                return Ok(None);
            }
            let is_missing_member = |meaning: &Value| {
                let later = meaning.as_str().and_then(sole_reference).unwrap_or_default();
                let first = later.split_once('.').map(|(first, _)| first);
                first.is_some_and(|first| self.values.contains_key(first)) && find(&self.values, later).is_none()
            };
            match scope.meaning(name).filter(|meaning| !is_missing_member(meaning)) {
                Some(meaning) => self.allowance.copy(&meaning),
                None => self.unknown(scope, name),
            }
        })?)
    }

    /// Fills in what must be known before the test runs, such as a path or the name of a key.
    pub fn constant<T: Fill>(&self, scope: &Scope, mut text: T) -> Result<T, Mistake> {
        self.resolve(scope, &mut text)?;
        text.fill(&mut |name| match find(&self.values, name).filter(|value| !has_reference(&value.to_string())) {
            Some(value) => self.allowance.copy(value),
            None if self.allows_unknown => Ok(None),
            None => {
                Err(format!("`${{{name}}}` cannot stand here: only a row, an input or one of the `Variables:` can"))
            }
        })?;
        Ok(text)
    }

    /// Fills in the test's variables, and leaves what is saved later.
    pub fn fill_known(&self, text: &mut impl Fill) -> Result<(), String> {
        text.fill(&mut |name| find(&self.values, name).map_or(Ok(None), |value| self.allowance.copy(value)))
    }

    fn unknown(&self, scope: &Scope, name: &str) -> Result<Option<Value>, String> {
        if self.allows_unknown {
            return Ok(None);
        }
        let row = self.values.get("row").and_then(Value::as_object).filter(|_| scope.names.contains_key("row"));
        let columns: Vec<_> = row.into_iter().flatten().map(|(column, _)| format!("row.{column}")).collect();
        let known = scope.names.keys().chain(&columns).map(String::as_str);
        // With very many names, looking for the nearest at each mistake would take long.
        let hint = config::name_hint(name, known.take(100));
        Err(format!("nothing gives `${{{name}}}` a value here{hint}"))
    }
}
