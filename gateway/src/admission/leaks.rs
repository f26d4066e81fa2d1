//! `redact_arguments`: whether a request would carry a match to its upstream. It reads no clock and changes nothing.

use mcp::{Document, Node};
use policy::Kind;
use redact::{Counts, Form, Rules};

use super::Target;
use crate::{answer::Refusal, redaction};

/// Refuses the request if a match is in its URI, or anywhere in `params` but the name and the protocol's own values.
pub(super) fn check(target: &Target<'_>, params: Option<Node<'_>>) -> Result<(), Refusal> {
    let rules = &target.source.config.redact_arguments;
    if rules.is_empty() {
        return Ok(());
    }
    let uri = Some(target.name()).filter(|_| target.resolved.action.kind == Kind::Resource);
    let in_uri = uri.and_then(|uri| Some((rules.first_kind(uri, Form::Uri)?.to_owned(), "uri".into())));
    match in_uri.or_else(|| params?.children().find_map(|member| in_member(rules, member))) {
        Some((kind, place)) => Err(Refusal::sensitive(target.source.name(), &kind, &rules.scrub(place, Form::Text))),
        None => Ok(()),
    }
}

/// The kind of a match in this member of `params`, and the name of the argument that holds it.
fn in_member(rules: &Rules, member: Node<'_>) -> Option<(String, String)> {
    let name = member.name();
    let first = |counts: Counts| counts.iter().next().map(|(kind, _)| kind.to_owned());
    let kind = match &*name {
        "name" | "uri" | "ref" => return None,
        "arguments" => rules.first_kind(member.raw(), Form::Json)?.to_owned(),
        _ => first(redaction::matches(rules, &format!("{{{}:{}}}", member.raw_name(), member.raw())))?,
    };
    let arguments = Document::shallow(member.raw()).ok().filter(|it| name == "arguments" && it.root().is_object());
    let argument = arguments.and_then(|arguments| {
        let has_kind = |it: &Node<'_>| {
            rules.first_kind(&format!("{}:{}", it.raw_name(), it.raw()), Form::Json).is_some_and(|found| found == kind)
        };
        arguments.root().children().find(has_kind).map(|it| it.name().into_owned())
    });
    Some((kind, argument.unwrap_or_else(|| name.into_owned())))
}
