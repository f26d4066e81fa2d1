//! An audit row in words, for commands and the console.

use audit::Row;
use config::SettingChange;
use policy::FaultKind;
use serde::Deserialize;
use serde_json::Value;

use crate::human;

/// What the row says, under labels. A fact that does not apply is empty.
pub fn facts(row: &Row) -> Vec<(&'static str, String)> {
    let is_request = row.kind != "admin";
    let of_request = |text: String| if is_request { text } else { String::new() };
    let mut facts = vec![
        ("When", format!("{:.3}{}", row.time, after(" on ", &row.node).unwrap_or_default())),
        ("Who", who(row)),
        ("Decision", of_request(decision(row))),
        ("Why", row.reason.as_deref().map(meaning_of).unwrap_or_default()),
        ("Detail", join([row.detail.clone()])),
    ];
    facts.extend(changed_settings(row));
    facts.extend([
        ("Approval", join([row.approval.clone()])),
        ("Fault", row.fault.as_ref().map(|kind| format!("{kind}, injected by chaos mode")).unwrap_or_default()),
        ("Fault id", join([row.fault_id.clone()])),
        ("Answer", join([after("HTTP ", &row.upstream_status), after("error code ", &row.error_code)])),
        ("Time", of_request(time(row))),
        ("Size", of_request(size(row))),
        ("Redacted", row.redacted.as_ref().map(|it| it.replace('=', ": ").replace(',', ", ")).unwrap_or_default()),
        ("Repeats", join([(row.count > 1).then(|| format!("this row stands for {} such requests", row.count))])),
        ("Arguments", of_request(join([row.arguments.clone()]))),
        ("Error", error_text(row).filter(|text| Some(text) != row.result.as_ref()).unwrap_or_default()),
        ("Result", join([row.result.clone()])),
        ("Protocol", join([row.protocol.clone(), after("request ", &row.request_id), after("session ", &row.session)])),
        ("Trace", join([row.trace_id.clone()])),
        ("Config", join([row.config_digest.clone()])),
        ("Id", row.id.to_string()),
    ]);
    facts
}

/// A line for each of the first settings that an administrative change has changed.
fn changed_settings(row: &Row) -> Vec<(&'static str, String)> {
    const MOST: usize = 100;
    #[derive(Default, Deserialize)]
    struct Arguments {
        changes: Vec<SettingChange>,
    }
    let arguments = row.arguments.as_deref().filter(|_| row.kind == "admin");
    let Arguments { changes } = arguments.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let line = |SettingChange { setting, before, after, .. }: &SettingChange| match (before, after) {
        (Value::Null, _) => ("Added", format!("{setting} = {after}")),
        (_, Value::Null) => ("Removed", format!("{setting} = {before}")),
        _ if before == after => ("Changed", format!("{setting} = {after}, which stands for another value now")),
        _ => ("Changed", format!("{setting}: {before} → {after}")),
    };
    let rest = changes.len().saturating_sub(MOST);
    let rest = (rest > 0).then(|| ("And", format!("{rest} more settings, which the row's JSON has")));
    changes.iter().take(MOST).map(line).chain(rest).collect()
}

/// One sentence that says who did what, and how it ended.
pub fn headline(row: &Row) -> String {
    let who = row.key.as_ref().or(row.actor.as_ref()).map_or("A caller with no valid key", String::as_str);
    let method = row.method.as_deref();
    let place = after(" on ", &row.upstream).unwrap_or_default();
    if row.kind == "admin" && row.approval.is_some() {
        let deed = match (method, row.outcome.as_str()) {
            (Some("approval/request"), _) => "asked for approval of",
            (Some("approval/approve"), "ok") => "approved a call of",
            (_, "ok") => "rejected a call of",
            _ => "tried to decide on a call of",
        };
        return format!("{who} {deed} {}{place}.", row.tool.as_deref().unwrap_or_default());
    }
    if row.kind == "admin" {
        return format!("An administrative change: {}{place}, by {who}.", method.unwrap_or_default());
    }
    let ending = match row.outcome.as_str() {
        _ if row.reason.as_deref() == Some("approval_pending") => {
            "was told to wait for approval. Nothing reached an upstream"
        }
        _ if row.decision == "deny" => "was denied. Nothing reached an upstream",
        "ok" => "it succeeded",
        "tool_error" => "the tool reported an error",
        "invalid" => "it was turned away as invalid",
        "refused" => "the gateway refused it",
        "failed" if is_failure_injected(row) => "it failed by an injected fault",
        "failed" => "it failed",
        "cancelled" => "it was cancelled before the answer came",
        "input_required" => "was asked for more input",
        Row::RUNNING => "it is still running",
        _ => "the gateway stopped before it ended. It may have run",
    };
    format!("{who} {}, and {ending}.", deed(row))
}

/// Some faults let the upstream's answer through, so only a timeout can be their doing.
fn is_failure_injected(row: &Row) -> bool {
    const HARMLESS: [FaultKind; 3] = [FaultKind::Latency, FaultKind::SlowStream, FaultKind::ForgetSession];
    let is_timeout = row.reason.as_deref() == Some("upstream_timeout");
    row.fault.as_deref().is_some_and(|fault| is_timeout || HARMLESS.iter().all(|kind| kind.as_str() != fault))
}

/// The caller, with its client and address.
pub(crate) fn who(row: &Row) -> String {
    join([after("key ", &row.key), row.actor.clone(), after("using ", &row.client), after("from ", &row.address)])
}

/// What a request's caller did, as in `called find on crm`.
pub(crate) fn deed(row: &Row) -> String {
    let what = match (row.method.as_deref(), &row.tool) {
        (Some("tools/call"), Some(tool)) => format!("called {tool}"),
        (Some(method), Some(subject)) => format!("sent {method} for {subject}"),
        (method, _) => format!("sent {}", method.unwrap_or("a request")),
    };
    what + &after(" on ", &row.upstream).unwrap_or_default()
}

/// What a failed tool or its upstream said, if that was captured. A result that was cut short is given as it is.
pub(crate) fn error_text(row: &Row) -> Option<String> {
    let captured = row.result.as_deref().filter(|_| ["tool_error", "failed"].contains(&row.outcome.as_str()))?;
    let result: serde_json::Value = serde_json::from_str(captured).unwrap_or_default();
    let blocks = result["content"].as_array().into_iter().flatten().map(|block| &block["text"]);
    let texts: Vec<_> = blocks.chain([&result["message"]]).filter_map(|text| text.as_str()).collect();
    Some(if texts.is_empty() { captured.into() } else { texts.join(" ") })
}

/// The tool, or else the method with its subject.
pub fn subject(row: &Row) -> Option<String> {
    match (row.method.as_deref(), &row.tool) {
        (Some("tools/call"), Some(tool)) => Some(tool.clone()),
        (Some(method), Some(subject)) => Some(format!("{method}:{subject}")),
        _ => row.method.clone(),
    }
}

/// The outcome, or `denied`.
pub fn outcome(row: &Row) -> &str {
    if row.decision == "deny" { "denied" } else { &row.outcome }
}

fn decision(row: &Row) -> String {
    let verdict = match (row.decision.as_str(), &row.grant) {
        ("deny", Some(grant)) => format!("denied; the grant that came closest is {grant}"),
        ("deny", None) => "denied".into(),
        (_, Some(grant)) => format!("allowed by the grant {grant}"),
        (_, None) => "allowed".into(),
    };
    row.access.as_ref().map_or_else(|| verdict.clone(), |access| format!("{access} access {verdict}"))
}

fn time(row: &Row) -> String {
    match [row.total_us, row.upstream_us, row.gateway_us].map(|micros| micros.map(human::micros)) {
        [Some(total), Some(upstream), Some(gateway)] => {
            format!("{total}: {upstream} waiting for the upstream, {gateway} in the gateway")
        }
        [Some(total), ..] => format!("{total}, all in the gateway"),
        _ => String::new(),
    }
}

fn size(row: &Row) -> String {
    let part = |bytes: Option<u64>, way| bytes.map(|bytes| format!("{} {way}", human::bytes(bytes)));
    join([part(row.request_bytes, "in"), part(row.response_bytes, "out")])
}

/// A `reason`, with what it means where the name alone does not say.
pub fn meaning_of(reason: &str) -> String {
    meaning(reason).map_or_else(|| reason.into(), |meaning| format!("{reason}: {meaning}"))
}

pub(crate) fn meaning(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "missing_key" => "the request carried no key",
        "unknown_key" => "the key is not in the configuration",
        "expired_key" => "the key has expired",
        "store_unavailable" => "the gateway could not read its store, which keeps credentials and approvals",
        "revoked_key" => "the key was revoked",
        "not_granted" => "none of the key's grants covers this name",
        "read_only" => "this is a write tool, and the key may only read",
        "not_approved" => "the tool is new or has changed, and waits for `toolweir manifest approve`",
        "approval_pending" => "a grant allows it once a person approves the call",
        "approval_rejected" => "a person rejected this call",
        "approval_used" => "another repeat of the call used its approval",
        "approval_limit" => "the caller has `approvals.max_pending` undecided requests",
        "approval_required" => "only a grant with `approval` allows it, and it could not wait for a person",
        "condition_failed" => "a grant covers it, but that grant's `when` condition does not hold",
        "sensitive_arguments" => "the call holds something that the upstream's `redact_arguments` keeps from it",
        "rate_limited" => "the key is over its own rate limit",
        "wrong_replica" => "the answer reached another replica than the one that asked",
        "unknown_name" => "the upstream lists no such name",
        "wrong_call_tool" => "a write tool was called through call_read_tool",
        "invalid_arguments" => "the arguments do not fit the tool's input schema",
        "upstream_rate_limited" => "the upstream answered 429",
        "upstream_unauthorized" => "the upstream rejected the gateway's credential",
        "upstream_unreachable" => "the upstream could not be reached, so the call did not run",
        "upstream_timeout" => "the upstream did not answer in time",
        "upstream_lost" => "the connection ended before the answer",
        "upstream_invalid" => "the upstream's answer was not valid MCP",
        "overloaded" => "one of the gateway's limits was reached",
        _ => return None,
    })
}

fn after(words: &str, value: &Option<impl std::fmt::Display>) -> Option<String> {
    value.as_ref().map(|value| format!("{words}{value}"))
}

fn join(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
