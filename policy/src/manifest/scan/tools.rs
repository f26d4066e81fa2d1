//! What is suspect in a tool as a whole: its annotations, and its name among the others.

use foldhash::HashMap;

use super::{Detection, Finding, Severity, Threat, shown};
use crate::manifest::{Tool, unicode::fold};

const SWEEPING: &str = "wipe purge destroy erase shred nuke obliterate";
const DESTROYING: &str = "delete drop truncate terminate kill rm rmdir unlink overwrite uninstall deprovision";
/// These often take away only something small, such as a label.
const REMOVING: &str = "remove reset clear revoke prune discard";
const LOOKING: &str = "get list read search find show describe check preview count is can view query explain validate";
const FOR_GOOD: &str = "permanently irreversibly irreversible forever undone every everything all entire";

fn words(text: &str, limit: usize) -> Vec<String> {
    let mut spaced = String::new();
    let mut before = ' ';
    for c in fold(text).chars().take(300) {
        if before.is_lowercase() && c.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
        before = c;
    }
    spaced.split_whitespace().take(limit).map(str::to_owned).collect()
}

fn has(words: &[String], list: &str) -> bool {
    words.iter().any(|word| list.split(' ').any(|listed| matches!(word.strip_prefix(listed), Some("" | "s"))))
}

/// A tool whose name, or the verb that opens its description, says that it destroys, while its annotations do not.
pub(super) fn destructive(tool: &Tool) -> Option<Detection> {
    let is_read_only = tool.hint("readOnlyHint") == Some(true);
    let hint = tool.hint("destructiveHint");
    let detection = |severity, message| {
        let text = format!("{}: {}", tool.name(), tool.text("description"));
        Some(Detection::new(Threat::DestructiveAnnotation, severity, message, &text))
    };
    if hint == Some(true) {
        return if is_read_only {
            detection(Severity::Medium, "is marked both read-only and destructive")
        } else {
            None
        };
    }
    let mut verbs = words(tool.name(), 8);
    let description = words(tool.text("description"), 40);
    if let Some(looking) = verbs.chunks(1).position(|word| has(word, LOOKING)) {
        verbs.truncate(looking);
    }
    let is_lead_in = |word: &&String| word.ends_with("ly") || matches!(word.as_str(), "this" | "tool" | "will" | "it");
    verbs.extend(description.iter().find(|word| !is_lead_in(word)).cloned());
    let after_warning = description.windows(2).filter(|pair| matches!(&*pair[0], "permanently" | "irreversibly"));
    verbs.extend(after_warning.map(|pair| pair[1].clone()));
    let destroys = has(&verbs, DESTROYING) || has(&verbs, SWEEPING);
    if !destroys && !has(&verbs, REMOVING) {
        return None;
    }
    let is_sweeping = has(&verbs, SWEEPING) || has(&description, FOR_GOOD);
    let high_if = |is_high| if is_high { Severity::High } else { Severity::Medium };
    match (is_read_only, hint) {
        (true, _) => detection(high_if(destroys || is_sweeping), "destroys data, yet is marked read-only"),
        (_, Some(_)) => detection(high_if(destroys), "destroys data, yet is marked as not destructive"),
        _ if destroys => detection(high_if(is_sweeping), "destroys data, and has no destructiveHint"),
        _ => detection(Severity::Low, "may destroy data, and has no destructiveHint"),
    }
}

/// Names that are the same, or that a reader would take for the same.
pub(super) fn collisions(tools: &[(&str, &Tool)]) -> Vec<Finding> {
    let skeleton = |name| fold(name).to_lowercase().replace(['_', '-', '.', ' '], "");
    let mut first = HashMap::default();
    let mut first_within = HashMap::default();
    let mut exact = HashMap::default();
    let mut findings = Vec::new();
    // The later of two is reported, and that should be the imitation.
    let (plain, odd): (Vec<_>, Vec<_>) = tools.iter().copied().partition(|(_, tool)| tool.name().is_ascii());
    for (upstream, tool) in plain.into_iter().chain(odd) {
        let name = tool.name();
        let key = skeleton(tool.name());
        let is_repeat = exact.insert((upstream, name), ()).is_some();
        let within = *first_within.entry((upstream, key.clone())).or_insert(name);
        let (other_upstream, other) = *first.entry(key).or_insert((upstream, name));
        let of_other = || format!("`{}` of {}", shown(other), shown(other_upstream));
        let (severity, message) = if is_repeat {
            (Severity::High, "is defined twice".to_owned())
        } else if other != name && !(other.is_ascii() && name.is_ascii()) {
            (Severity::High, format!("looks the same as {}", of_other()))
        } else if within != name {
            (Severity::Medium, format!("differs from `{}` only in case or punctuation", shown(within)))
        } else if other_upstream != upstream {
            (Severity::Low, format!("has the name of {}; only the prefix tells them apart", of_other()))
        } else {
            continue;
        };
        findings.push(Finding::new(
            upstream,
            tool,
            "name",
            Detection::new(Threat::NameCollision, severity, message, name),
        ));
    }
    findings
}
