//! Turns each test into the checklist's steps: once for each row of its table, with its flows written out.

use std::collections::HashSet;

use policy::FaultSpec;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Location;

use super::{
    Mistake,
    flows::{self, Flows},
    grammar::{Clause, InTest},
    outline::{Body, Outline, Written},
    path, placed,
    scope::{Allowance, Scope, Variables},
    settings::Defaults,
    values::Members,
};
use crate::check::{
    file::{
        Action, Checklist, DEFAULT_CLIENT, Expect, LEGACY_FIRST_CLIENT, Matcher, Name, OrShorthand, OrderedMap,
        Outcome, Step, Test,
        diagnostics::{Diagnostics, suggest},
        variables::as_text,
    },
    redact::credentials_in,
};

/// The fields of an audit row that say how its request ended.
const OUTCOME_FIELDS: [&str; 5] = ["decision", "reason", "outcome", "error_code", "fault"];

pub fn tests(list: &mut Checklist, outline: &Outline, defaults: &Defaults, diagnostics: &Diagnostics<'_>) {
    let flows = flows::link(outline, diagnostics);
    if diagnostics.has_any() {
        return;
    }
    let allowance = Allowance::default();
    for body in &outline.tests {
        let table = body
            .statements
            .iter()
            .find_map(|it| if let InTest::Rows(rows) = &it.statement { Some(rows) } else { None });
        let rows = table.map_or(vec![None], |rows| rows.iter().map(Some).collect());
        for (number, row) in (1..).zip(rows) {
            let mut expansion = Expansion {
                flows: &flows,
                diagnostics,
                variables: Variables::new(&allowance),
                redact: &mut list.redact,
                test: Test { name: test_name(body, row, number), ..Test::default() },
                key: None,
                cleans_up: false,
                unused_key: None,
                usual_outcome: None,
                is_after_action: false,
            };
            expansion.test(body, row, defaults);
            list.behaviour.push(expansion.test);
            if allowance.is_spent() {
                return;
            }
        }
    }
}

fn test_name(body: &Body, row: Option<&Members>, number: usize) -> String {
    let Some(row) = row else { return body.name.value.clone() };
    format!("{} [{}]", body.name.value, row.get("caseId").or(row.get("id")).map_or(number.to_string(), as_text))
}

/// One test that is being written out.
struct Expansion<'a> {
    flows: &'a Flows<'a>,
    diagnostics: &'a Diagnostics<'a>,
    variables: Variables<'a>,
    redact: &'a mut Vec<String>,
    test: Test,
    /// The key for the steps from here on, if it is not the test's.
    key: Option<Name>,
    /// A `Use key` that no step has followed yet.
    unused_key: Option<Location>,
    cleans_up: bool,
    /// Whether an `Expect` here would be about the latest step.
    is_after_action: bool,
    /// What the latest step's expectations take for granted, if none of them names an outcome.
    usual_outcome: Option<Outcome>,
}

impl Expansion<'_> {
    fn test(&mut self, body: &Body, row: Option<&Members>, defaults: &Defaults) {
        let at = body.name.referenced;
        let statements = || body.statements.iter().map(|it| (&it.statement, it.at));
        let mut written: Members = row.map(|row| ("row".into(), row.clone().into())).into_iter().collect();
        let mut variables_at = at;
        for (statement, at) in statements() {
            match statement {
                InTest::Variables(more) => {
                    written.extend(more.clone());
                    variables_at = at;
                }
                // A test that is skipped may use what only another tool defines.
                InTest::Skip(_) => self.variables.allows_unknown = true,
                _ => {}
            }
        }
        if let Some((_, at)) = statements().filter(|(it, _)| matches!(it, InTest::Rows(_))).nth(1) {
            self.diagnostics.add_at(Some(at), "a test has one table", None);
        }
        let mut scope = match self.variables.define(written, body.name.value.len() + defaults.bytes) {
            Ok(scope) => scope,
            Err(mistake) => return mistake.report(self.diagnostics, variables_at),
        };
        self.test.answers = defaults.answers.clone();
        if let Err(mistake) = self.variables.resolve(&scope, &mut self.test.answers) {
            mistake.report(self.diagnostics, at);
        }
        self.body(body, &mut scope, false);
        self.close_step();
        let acts = self.test.steps.iter().any(|step| step.value.action().is_ok_and(|it| !it.is_preparation()));
        if !acts && !self.diagnostics.has_any() {
            self.diagnostics.add_at(
                Some(at),
                "this test has no action",
                Some("add one, such as `Call tool \"…\"`".into()),
            );
        }
        if let Some(at) = self.unused_key {
            self.diagnostics.add_at(
                Some(at),
                "no action follows this `Use key`",
                Some("put it before the action".into()),
            );
        }
        // These files are written for a client of the legacy era, unless they require the modern one.
        let protocols = &self.test.require.protocols;
        let is_modern = |it: &Name| it.value.parse().is_ok_and(mcp::Revision::is_modern);
        let usual =
            if !protocols.is_empty() && protocols.iter().all(is_modern) { DEFAULT_CLIENT } else { LEGACY_FIRST_CLIENT };
        self.test.client = self.test.client.take().or(defaults.client.clone()).or(Some(placed(usual.into(), at)));
        self.test.variables = std::mem::take(&mut self.variables.values);
    }

    fn body(&mut self, body: &Body, scope: &mut Scope, is_flow: bool) {
        for written in &body.statements {
            let key_bytes = self.key.as_ref().map_or(0, |key| key.value.len());
            let done = self.variables.allowance.spend(written.bytes + key_bytes).map_err(Mistake::from);
            if let Err(mistake) = done.and_then(|()| self.statement(written, scope, is_flow)) {
                mistake.report(self.diagnostics, written.at);
            }
            if self.variables.allowance.is_spent() {
                return;
            }
        }
    }

    fn statement(&mut self, written: &Written, scope: &mut Scope, is_flow: bool) -> Result<(), Mistake> {
        let at = written.at;
        let names = |all: &[String]| all.iter().map(|name| placed(name.clone(), at)).collect::<Vec<_>>();
        match &written.statement {
            InTest::Inputs(_) if !is_flow => return Err("only a flow has `Inputs:`".into()),
            InTest::Id | InTest::Variables(_) | InTest::Rows(_) if is_flow => {
                return Err(Mistake::new("this belongs in a test", "a flow gets its values through `Inputs:`"));
            }
            InTest::Inputs(_) | InTest::Id | InTest::Variables(_) | InTest::Rows(_) => {}
            InTest::Skip(why) => self.test.skip = Some(why.clone()),
            InTest::Capabilities(all) => self.test.require.capabilities.extend(names(all)),
            InTest::Protocols(all) => self.test.require.protocols.extend(names(all)),
            InTest::Client(_) if self.test.client.is_some() => return Err("a test has one client".into()),
            InTest::Client(name) => self.test.client = Some(placed(self.variables.constant(scope, name.clone())?, at)),
            InTest::Key(name) => {
                let name = Some(placed(self.variables.constant(scope, name.clone())?, at));
                // A fault that is already injected stays with the key that it was meant for.
                let has_acted = self.test.steps.iter().any(|it| it.value.answer.is_none());
                *(if has_acted || self.test.key.is_some() { &mut self.key } else { &mut self.test.key }) = name;
                self.unused_key = Some(at);
            }
            InTest::Section { cleans_up } => {
                self.cleans_up = *cleans_up;
                self.is_after_action = false;
            }
            InTest::Flow(name, given) => self.flow(name, given, scope)?,
            InTest::Step(step) => {
                let mut step = Step::clone(step);
                let mut resolved = self.variables.resolve(scope, &mut step);
                for name in step.next.iter_mut().chain(&mut step.quiet) {
                    resolved = self.variables.constant(scope, name.clone()).map(|constant| *name = constant);
                }
                // It is added even with a mistake, so that its expectations are not blamed too.
                self.add_step(step, at);
                resolved?;
            }
            InTest::LogLevel(level) => {
                let level = self.variables.constant(scope, level.clone())?.try_into()?;
                self.add_step(Step { log_level: Some(level), ..Step::default() }, at);
            }
            InTest::Inject { kind, upstream, options } => {
                let mut fault = options.clone();
                fault.extend([("kind".into(), kind.as_str().into()), ("upstream".into(), upstream.as_str().into())]);
                let fault = FaultSpec::deserialize(self.variables.constant(scope, Value::from(fault))?);
                let inject = Some(fault.map_err(|error| error.to_string())?);
                self.add_step(Step { inject, ..Step::default() }, at);
            }
            InTest::Clause(clause) => self.clause(Clause::clone(clause), scope, at)?,
        }
        Ok(())
    }

    fn flow(&mut self, name: &str, given: &Members, caller: &mut Scope) -> Result<(), Mistake> {
        let Some(flow) = self.flows.get(name).copied() else { return Ok(()) };
        let inputs =
            flow.statements.iter().flat_map(|it| if let InTest::Inputs(all) = &it.statement { &all[..] } else { &[] });
        let declared: HashSet<_> = inputs.clone().map(|(input, _)| input.as_str()).collect();
        if let Some(unknown) = given.keys().find(|it| !declared.contains(it.as_str())) {
            let help = suggest(unknown, inputs.map(|(input, _)| input.as_str()));
            return Err(Mistake { message: format!("the flow `{name}` has no input `{unknown}`"), help });
        }
        let mut values = Members::new();
        for (input, default) in inputs {
            let value = given.get(input).or(default.as_ref());
            let mut value = value.ok_or_else(|| format!("the flow `{name}` needs the input `{input}`"))?.clone();
            self.variables.resolve(caller, &mut value)?;
            let mut known = value.clone();
            self.variables.fill_known(&mut known)?;
            self.redact.extend(credentials_in(input, &known));
            values.insert(input.clone(), value);
        }
        let mut scope = Scope::of_flow(values);
        let cleans_up = self.cleans_up;
        self.body(flow, &mut scope, true);
        self.cleans_up = cleans_up;
        caller.take_saved(scope);
        Ok(())
    }

    fn add_step(&mut self, step: Step, at: Location) {
        self.close_step();
        self.is_after_action = step.quiet.is_none() && !step.action().is_ok_and(Action::is_preparation);
        self.unused_key = None;
        self.test.steps.push(placed(Step { key: self.key.clone(), always: self.cleans_up, ..step }, at));
    }

    /// Puts the latest step's outcome first among its expectations, since it explains a failure best.
    fn close_step(&mut self) {
        let outcome = self.usual_outcome.take();
        let Some(step) = self.test.steps.last_mut() else { return };
        let all = &mut step.value.expect.0.0;
        if outcome.is_some() && all.iter().all(|expect| expect.outcome.is_none()) {
            all.push(Expect { outcome, ..Expect::default() });
        }
        all.sort_by_key(|expect| expect.outcome.is_none());
    }

    fn clause(&mut self, clause: Clause, scope: &mut Scope, at: Location) -> Result<(), Mistake> {
        let latest = self.test.steps.last_mut().filter(|_| self.is_after_action);
        let no_action = || Mistake::new("this needs an action before it", "add one, such as `Call tool \"…\"`");
        let step = &mut latest.ok_or_else(no_action)?.value;
        let variables = &mut self.variables;
        let mut expect = Expect { line: Some(at.line()), ..Expect::default() };
        match clause {
            // To a client, its own cancellation is an error.
            Clause::Outcome(Outcome::Failed) if step.cancel_after.is_some() => {
                expect.outcome = Some(Outcome::Cancelled)
            }
            Clause::Outcome(outcome) => expect.outcome = Some(outcome),
            Clause::Because(reason) => expect.outcome = Some(reason_named(&variables.constant(scope, reason)?)?),
            Clause::FasterThan(time) => expect.faster_than = Some(time),
            Clause::Message(mut matcher) => {
                variables.resolve(scope, &mut matcher)?;
                expect.outcome = Some(Outcome::Failed);
                expect.message = Some(OrShorthand(matcher));
            }
            Clause::Field(path, mut matcher) => {
                variables.resolve(scope, &mut matcher)?;
                let path = path::translate(&variables.constant(scope, path)?, step)?;
                // Whoever checks a result's fields may be checking those of a tool's error. That a field is absent, or
                // that there was progress, is no sign of that.
                if !path.is_of_progress && matcher.exists != Some(false) {
                    self.usual_outcome.get_or_insert(Outcome::Result);
                }
                expect.outcome = path.is_of_error.then_some(Outcome::Error);
                let rules_out_error = path.is_of_error && path.json == "$" && matcher.exists == Some(false);
                if rules_out_error || (path.json == "$.isError" && says_no_error(&matcher)) {
                    expect.outcome = Some(Outcome::Ok);
                } else {
                    expect.json = OrderedMap(vec![(placed(path.json, at), OrShorthand(matcher))]);
                }
            }
            Clause::Audit(fields) => {
                for (field, mut matcher) in fields {
                    variables.resolve(scope, &mut matcher)?;
                    if OUTCOME_FIELDS.contains(&field.as_str()) {
                        self.usual_outcome = Some(Outcome::Any);
                    }
                    step.audit.0.push((placed(field, at), OrShorthand(matcher)));
                }
                return Ok(());
            }
            Clause::Save { path, name } => {
                let path = path::translate(&variables.constant(scope, path)?, step)?;
                step.save.0.push((placed(variables.save(scope, &name), at), placed(path.json, at)));
                return Ok(());
            }
            Clause::Deadline(time) => {
                step.within = Some(time);
                return Ok(());
            }
        }
        step.expect.0.0.push(expect);
        Ok(())
    }
}

/// A result that leaves `isError` out has it false.
fn says_no_error(matcher: &Matcher) -> bool {
    matcher.equals == Some(false.into()) || matcher.not_equals == Some(true.into())
}

fn reason_named(name: &str) -> Result<Outcome, Mistake> {
    let reason = Outcome::named(name).filter(|it| matches!(it, Outcome::Reason(_)));
    reason.ok_or_else(|| Mistake {
        message: format!("the gateway has no reason `{name}`"),
        help: suggest(name, Outcome::reasons()),
    })
}
