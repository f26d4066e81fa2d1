//! Finds the flow behind each `Use flow`, before any is written out.

use std::collections::HashMap;

use super::{
    grammar::InTest,
    outline::{Body, Outline, Written},
};
use crate::check::file::diagnostics::Diagnostics;

const MAX_FLOW_DEPTH: usize = 16;

pub type Flows<'a> = HashMap<&'a str, &'a Body>;

/// The flows by name. If no mistake is reported, every use of one can be written out and comes to an end.
pub fn link<'a>(outline: &'a Outline, diagnostics: &Diagnostics<'_>) -> Flows<'a> {
    let flows = by_name(&outline.flows, "flow", diagnostics);
    by_name(&outline.tests, "test", diagnostics);
    let mut depths = HashMap::new();
    for body in outline.flows.iter().chain(&outline.tests) {
        deepest_flow(body, &flows, &mut depths, 0, diagnostics);
    }
    flows
}

fn by_name<'a>(bodies: &'a [Body], kind: &str, diagnostics: &Diagnostics<'_>) -> Flows<'a> {
    let mut named = HashMap::new();
    for body in bodies {
        if named.insert(body.name.value.as_str(), body).is_some() {
            diagnostics.add(&body.name, format_args!("another {kind} has this name"), None);
        }
    }
    named
}

/// How deep the flows under `body` go. It reports those that are missing, use themselves or go too deep. In `depths`,
/// `None` marks a flow that is being followed.
fn deepest_flow<'a>(
    body: &'a Body,
    flows: &Flows<'a>,
    depths: &mut HashMap<&'a str, Option<usize>>,
    above: usize,
    diagnostics: &Diagnostics<'_>,
) -> usize {
    let mut deepest = 0;
    for Written { statement, at, .. } in &body.statements {
        let InTest::Flow(name, _) = statement else { continue };
        let refuse = |message: String, help| diagnostics.add_at(Some(*at), message, help);
        let Some(flow) = flows.get(name.as_str()) else {
            let help = (!diagnostics.has_any()).then(|| config::did_you_mean(name, flows.keys().copied()));
            refuse(format!("no flow is named `{name}`"), help.flatten());
            continue;
        };
        let below = match depths.get(name.as_str()) {
            Some(Some(known)) => *known,
            Some(None) => {
                refuse(format!("the flow `{name}` uses itself, directly or through others"), None);
                continue;
            }
            None if above >= MAX_FLOW_DEPTH => 0,
            None => {
                depths.insert(name, None);
                let below = deepest_flow(flow, flows, depths, above + 1, diagnostics);
                depths.insert(name, Some(below));
                below
            }
        };
        if above + below >= MAX_FLOW_DEPTH {
            refuse(format!("flows use each other more than {MAX_FLOW_DEPTH} deep"), None);
        } else {
            deepest = deepest.max(below + 1);
        }
    }
    deepest
}
