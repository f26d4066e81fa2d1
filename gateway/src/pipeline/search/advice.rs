//! Tells a model how to mend a call that it made through a call tool. Its client has checked neither the name nor the
//! arguments, and the definition may have left its context.

use mcp::Node;
use search::Query;

use super::{finder::Finder, render};
use crate::{
    admission::Request,
    answer::{Reason, Refusal, in_quotes},
    exit::SEARCH_TOOLS,
    pipeline::results::as_tool_error,
    record::Subject,
};

const SUGGESTIONS: usize = 5;

/// Any other refusal stays as a direct call gets it.
pub(in crate::pipeline) async fn advise(request: &Request<'_>, refusal: Refusal, subject: &Subject<'_>) -> Refusal {
    let finder = Finder::new(request, None);
    let message = match refusal.reason {
        Reason::UnknownName | Reason::Denied(policy::Reason::NotGranted) => {
            wrong_name(request, &finder).await + &refusal.operator_advice()
        }
        Reason::InvalidArguments => {
            let tool = subject.source.and_then(|source| finder.get(source, subject.name));
            let Some(schema) = tool.and_then(|tool| render::input_schema(request.client, &tool)) else {
                return refusal;
            };
            format!("{} Its inputSchema: {schema}", refusal.message)
        }
        Reason::WrongCallTool => return as_tool_error(request, refusal),
        _ => return refusal,
    };
    as_tool_error(request, refusal.reworded(message))
}

/// It is the same whether or not there is such a tool for other callers.
async fn wrong_name(request: &Request<'_>, finder: &Finder<'_>) -> String {
    let asked = request.message.subject().and_then(Node::as_str).unwrap_or_default();
    let nearest = finder.find(|parts| Query::new(&asked).nearest_names(parts, SUGGESTIONS)).await;
    let nearest = nearest.iter().map(|tool| {
        let masked = tool.source.masked_name(request.client, tool.name);
        format!("{} ({})", masked.as_deref().unwrap_or(tool.name), tool.call_with())
    });
    let nearest = nearest.collect::<Vec<_>>().join(", ");
    let nearest = if nearest.is_empty() { nearest } else { format!(" The nearest names are: {nearest}.") };
    format!(
        "There is no tool {} that you may use, so nothing ran.{nearest} Find tools and their arguments with {SEARCH_TOOLS}.",
        in_quotes(&asked)
    )
}
