//! Batches, which 2025-03-26 alone allows. Each element takes the whole pipeline by itself, and all run at once.

use http::HeaderMap;
use mcp::{Message, Method, Revision};
use tokio::sync::mpsc;

use crate::{
    answer::{Answer, Reason, Refusal},
    client::{Era, Session},
    web::{Gone, HttpReply, Part},
};

const MAX_ELEMENTS: usize = 100;
/// Responses wait for each other, to go out as one array, only up to this size. Beyond it they are streamed.
const MAX_HELD: usize = 1 << 20;

fn check(message: &Message, revision: Revision) -> Result<(), Refusal> {
    if revision > Revision::V2025_03_26 {
        return Err(Refusal::new(
            Reason::InvalidRequest,
            format!("MCP {revision} has no batches. Send each message alone."),
        ));
    }
    if message.method() == Some(Method::Initialize) {
        return Err(Refusal::new(Reason::InvalidRequest, "`initialize` cannot be part of a batch."));
    }
    Ok(())
}

/// Sends what the elements produce: one array, or a stream once something must precede it.
pub(super) async fn gather(
    mut produced: mpsc::Receiver<Part>,
    mut reply: HttpReply<'_>,
    can_stream: bool,
    max_reply: usize,
) -> Result<(), Gone> {
    let mut responses = Vec::new();
    let mut held = 0;
    loop {
        // An element that is held for approval must hear that nobody waits for it.
        let part = tokio::select! {
            biased;
            part = produced.recv() => part,
            () = reply.gone() => return Err(Gone),
        };
        let Some(part) = part else { break };
        match part {
            Part::Event(event) => reply.queue(&event),
            Part::KeepAlive => reply.keep_alive().await?,
            Part::Response(response) if !can_stream && held + response.len() > max_reply.max(MAX_HELD) => {
                responses.push(left_out(response));
            }
            Part::Response(response) => {
                held += response.len();
                responses.push(response);
            }
        }
        if can_stream && (reply.has_begun() || held > MAX_HELD) {
            responses.drain(..).for_each(|response| reply.queue(&response));
        }
        reply.flush().await?;
    }
    let array = || Answer::json(200, format!("[{}]", responses.join(",")));
    reply.finish(if responses.is_empty() { Answer::empty(202) } else { array() }).await
}

/// Stands in for a response that does not fit in the one array which the client insists on.
fn left_out(response: String) -> String {
    let message = "The request was served, but the batch's answers are too large together. Accept text/event-stream.";
    let response = Message::parse(response).ok();
    Refusal::new(Reason::TooLarge, message)
        .answer(response.as_ref().and_then(|it| Some(it.id()?.raw())), None, true)
        .into_text()
}

/// A message, and its size.
type Element = (Result<Message, Refusal>, usize);

/// What is wrong with the batch as a whole, its session and revision included, is one error with its own HTTP status.
pub(super) fn split(
    body: &[u8],
    session: Result<Option<Session>, Refusal>,
    headers: &HeaderMap,
) -> Result<Vec<Element>, Refusal> {
    let texts = Message::split_batch(body)?;
    if !(1..=MAX_ELEMENTS).contains(&texts.len()) {
        return Err(Refusal::new(Reason::InvalidRequest, format!("A batch holds 1 to {MAX_ELEMENTS} messages.")));
    }
    let elements: Vec<Element> =
        texts.iter().map(|text| (Message::parse(*text).map_err(Refusal::from), text.len())).collect();
    let revision = Era::without_meta(headers, session?.as_ref())?.revision;
    for message in elements.iter().filter_map(|(message, _)| message.as_ref().ok()) {
        let is_modern = message.meta(mcp::meta::PROTOCOL_VERSION).is_some();
        check(message, if is_modern { Revision::MODERN } else { revision })?;
    }
    Ok(elements)
}
