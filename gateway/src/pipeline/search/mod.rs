//! `/mcp/_search`, where tools are found with `search_tools` and then called through a call tool.

mod advice;
mod finder;
mod render;
mod wrapped;

use std::borrow::Cow;

use config::Access;
use mcp::{Message, Method, Node};
use search::{MAX_QUERY_CHARS, Query};

use self::finder::Finder;
pub(super) use self::{advice::advise, wrapped::Wrapped};
use super::results;
use crate::{
    admission::Request,
    answer::{Reason, Refusal, in_quotes},
    exit::{LIST_TOOLSETS, SEARCH_TOOLS},
    record::{Closed, Response, Subject, UpstreamStats},
};

const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 50;

/// What the handshake tells a model, which would otherwise not know what there is to search for.
pub(super) fn instructions(request: &Request<'_>) -> String {
    format!("Find tools with {SEARCH_TOOLS}, then run them with the call tool that it names. {}", servers_of(request))
}

pub(super) fn calls_search_tools(message: &Message) -> bool {
    message.method() == Some(Method::CallTool)
        && message.subject().and_then(Node::as_str).as_deref() == Some(SEARCH_TOOLS)
}

pub(super) async fn search_tools(request: &Request<'_>) -> Closed {
    let arguments = request.message.param("arguments");
    let result = search(request, arguments).await.map_err(|refusal| results::as_tool_error(request, refusal));
    let subject = Subject { access: Some(Access::Read), arguments, ..Subject::default() };
    request.row.close(subject, UpstreamStats::default(), result).await
}

async fn search(request: &Request<'_>, arguments: Option<Node<'_>>) -> Result<Response, Refusal> {
    let Arguments { query, limit, upstream } = Arguments::read(arguments)?;
    let upstream = upstream.as_deref();
    if let Some(name) =
        upstream.filter(|name| !request.snapshot.sources_of(request.client).any(|it| &**it.name() == *name))
    {
        return Err(invalid(&format!("you have no server {}. {}", in_quotes(name), servers_of(request))));
    }
    let query = Query::new(&query);
    let finder = Finder::new(request, upstream);
    let found = finder.find(|parts| query.search(parts, limit)).await;
    let mut notes = Vec::new();
    if found.is_empty() {
        notes.push(format!("No tool matches. Try other words, or an empty query to browse. {}", servers_of(request)));
    } else if query.is_blank() && !query.is_name(found[0].name) {
        notes.push("The query has no keyword, so these are simply the first tools.".into());
    }
    let unlisted: Vec<_> = finder.unlisted().collect();
    if !unlisted.is_empty() {
        let names = unlisted.join(", ");
        notes.push(format!(
            "Not searched: {names}. Call {LIST_TOOLSETS} to learn why; the user may have to connect an account."
        ));
    }
    let wants_one_whole = limit == 1 && found.first().is_some_and(|tool| query.is_name(tool.name));
    Ok(results::structured(request, &render::results(request.client, &found, wants_one_whole, notes)))
}

fn servers_of(request: &Request<'_>) -> String {
    let names: Vec<_> = request.snapshot.sources_of(request.client).map(|source| &**source.name()).collect();
    if names.is_empty() {
        "You have access to no server.".into()
    } else {
        format!("The servers are: {}.", names.join(", "))
    }
}

struct Arguments<'a> {
    query: Cow<'a, str>,
    limit: usize,
    upstream: Option<Cow<'a, str>>,
}

impl<'a> Arguments<'a> {
    /// Models fill in what they mean to leave out with `null` or `""`, and put numbers in quotes.
    fn read(arguments: Option<Node<'a>>) -> Result<Self, Refusal> {
        let arguments = arguments.filter(|it| !it.is_null());
        let given = |name| arguments?.get(name).filter(|it| !it.is_null() && it.raw() != r#""""#);
        let is_known = |member: Node<'_>| matches!(&*member.name(), "query" | "limit" | "upstream");
        if arguments.is_some_and(|it| !it.is_object() || (given("query").is_none() && !it.children().all(is_known))) {
            return Err(invalid(r#"it takes an object such as {"query": "create issue"}."#));
        }
        let text =
            |name| given(name).map(|it| it.as_str().ok_or_else(|| invalid(&format!("`{name}` must be a string."))));
        let query = text("query").transpose()?.unwrap_or_default();
        if query.chars().nth(MAX_QUERY_CHARS).is_some() {
            return Err(invalid(&format!("`query` has more than {MAX_QUERY_CHARS} characters. Send a few keywords.")));
        }
        let number = |it: Node<'_>| it.raw().trim_matches('"').parse::<f64>().ok().filter(|number| *number >= 1.0);
        let limit = given("limit").map_or(Some(DEFAULT_LIMIT), |it| Some((number(it)? as usize).min(MAX_LIMIT)));
        let limit = limit.ok_or_else(|| invalid(&format!("`limit` must be a number from 1 to {MAX_LIMIT}.")))?;
        Ok(Self { query, limit, upstream: text("upstream").transpose()? })
    }
}

/// The row does not quote the arguments.
fn invalid(problem: &str) -> Refusal {
    Refusal::new(Reason::InvalidArguments, "The arguments do not match the tool's input schema.")
        .reworded(format!("Invalid arguments for {SEARCH_TOOLS}: {problem}"))
}
