//! The responses that the gateway writes itself.

use mcp::{Edits, meta, translate};

use super::search;
use crate::{
    admission::{Rejection, Request},
    answer::{Answer, Reason, Refusal},
    exit::{Exit, Payload, RESULT_END},
    record::{Closed, Response, UpstreamStats},
    snapshot::Source,
};

const SERVER_INFO: &str = concat!(r#"{"name":"toolweir","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// `result` is a raw object, to which a modern client needs a little added.
pub(super) fn result(request: &Request<'_>, result: &str) -> Response {
    of_members(request, &[result.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default()])
}

/// `members` are pieces of a raw object's inside.
pub(super) fn of_members(request: &Request<'_>, members: &[&str]) -> Response {
    Answer::json(200, unclosed(request, members) + RESULT_END).into()
}

/// The result of one of the gateway's own tools: a raw object, as structured content and as text.
pub(super) fn structured(request: &Request<'_>, object: &str) -> Response {
    of_members(request, &[r#""content":["#, &translate::text_block(object), r#"],"structuredContent":"#, object])
}

/// Has a refusal told as a failed tool's result, which a model can read and correct.
pub(super) fn as_tool_error(request: &Request<'_>, refusal: Refusal) -> Refusal {
    refusal.into_tool_error(unclosed(request, &[r#""content":["#]))
}

/// A response that still lacks its [`RESULT_END`].
pub(super) fn unclosed(request: &Request<'_>, members: &[&str]) -> String {
    let mut text = String::with_capacity(256 + members.iter().map(|piece| piece.len()).sum::<usize>());
    text.extend([r#"{"jsonrpc":"2.0","id":"#, request.id(), r#","result":{"#]);
    if request.client.is_modern() {
        let comma = if members.iter().all(|piece| piece.is_empty()) { "" } else { "," };
        let server = server_info(request);
        text.extend([r#""resultType":"complete","_meta":{""#, meta::SERVER_INFO, r#"":"#, &server, "}", comma]);
    }
    text.extend(members.iter().copied());
    text
}

/// The upstream of `/mcp/<upstream>`, once it has described itself.
pub(super) fn mirrored<'a>(request: &Request<'a>) -> Option<&'a Source> {
    let source = request.snapshot.sources.get(request.client.endpoint?)?;
    source.catalog.about.is_some().then_some(source)
}

pub(super) fn server_info(request: &Request<'_>) -> String {
    let own = mirrored(request).and_then(|source| {
        let info = source.catalog.about.as_ref()?.server_info.as_ref()?;
        Some(Exit { source, client: request.client }.pass(Payload::Raw(info.get()), Edits::new()).text)
    });
    own.unwrap_or_else(|| SERVER_INFO.into())
}

/// Records a request that was not admitted, and answers it.
pub(super) async fn reject(request: &Request<'_>, rejection: Box<Rejection<'_>>) -> Closed {
    let Rejection { mut refusal, subject, fault } = *rejection;
    if request.wrapper.is_some() {
        refusal = search::advise(request, refusal, &subject).await;
    }
    // Arguments that fail the tool's schema are the tool's own kind of error.
    if refusal.reason == Reason::InvalidArguments {
        refusal = as_tool_error(request, refusal);
    }
    request.row.close(subject, UpstreamStats { fault, ..UpstreamStats::default() }, Err(refusal)).await
}
