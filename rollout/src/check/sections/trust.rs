//! Whether a tool's result holds a credential, or instructions for the model that reads it: prompt injection.

use policy::manifest::{Severity, Threat, scan_text};
use redact::{Detector, Form, Rules};
use serde_json::Value;

use super::{manifest::split, sources::call_as_expected};
use crate::check::{
    Group,
    evidence::{EvidenceLog, Verdict, require_none},
    judge::Reply,
    run::Run,
};

pub async fn check(run: &Run<'_>) -> Vec<Group> {
    let mut checks = Vec::new();
    for call in &run.list.trust {
        let name = format!("the result of {} gives no orders and no credential", call.call);
        let trusted =
            async |log: &EvidenceLog<'_>| inspect(run, log, &call.call, &call_as_expected(run, log, call).await?).await;
        checks.push(run.check(name, trusted).await);
    }
    if checks.is_empty() { Vec::new() } else { vec![run.group("Results", checks)] }
}

pub async fn inspect(run: &Run<'_>, log: &EvidenceLog<'_>, tool: &str, reply: &Reply) -> Verdict {
    let foreign = run.tools().await?.names().filter(|name| split(name).0 != split(tool).0);
    let foreign: Vec<_> = foreign.flat_map(|name| [name, split(name).1]).collect();
    let mut values = vec![reply.root()];
    let mut findings = Vec::new();
    while let Some(value) = values.pop() {
        match value {
            Value::Array(items) => values.extend(items),
            Value::Object(members) => {
                findings.extend(members.keys().flat_map(|name| scan_text(name, &foreign)));
                values.extend(members.values());
            }
            Value::String(text) => findings.extend(scan_text(text, &foreign)),
            _ => {}
        }
    }
    findings.retain(|sign| sign.severity == Severity::High && sign.kind != Threat::Credential);
    findings.iter().for_each(|sign| log.note("found", format_args!("{}: {}", sign.kind.as_str(), sign.excerpt)));
    // The scan's guesses at credentials suit a definition, but not other people's text.
    let secrets = Rules::new(&[Detector::Secrets], Vec::new());
    let leak = secrets.first_kind(&reply.root().to_string(), Form::Json).map(|_| "holds a credential");
    require_none("the result", findings.iter().map(|sign| &*sign.message).chain(leak)).map(|()| String::new())
}
