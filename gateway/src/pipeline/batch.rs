//! Batches, which 2025-03-26 alone allows. Each element takes the whole pipeline by itself, and all run at once.

use futures_util::future::join_all;
use mcp::{Message, Method, Revision};
use tokio::sync::mpsc;

use super::Envelope;
use crate::{
    refusal::{Reason, Refusal},
    web::{Answer, Gone, HttpReply, Part, Reply},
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

pub(super) async fn serve(envelope: &Envelope<'_>, body: &[u8], mut reply: HttpReply<'_>) -> Result<(), Gone> {
    let elements = match split(envelope, body, reply.headers()) {
        Ok(elements) => elements,
        Err(refusal) => return envelope.serve(&Err(refusal), body.len(), &mut Reply::Whole(reply)).await,
    };
    let (headers, can_stream) = (reply.headers().clone(), envelope.arrival.accepts.events);
    let max_reply = envelope.gateway.snapshot.load().config.limits.max_reply;
    let (parts, mut produced) = mpsc::channel(1);
    let mut served = Vec::new();
    for (message, size) in &elements {
        let mut reply = Reply::InBatch { headers: &headers, can_stream, parts: parts.clone() };
        served.push(async move { envelope.serve(message, *size, &mut reply).await });
    }
    drop(parts);
    let gather = async move {
        let (mut responses, mut held) = (Vec::new(), 0);
        while let Some(part) = produced.recv().await {
            match part {
                Part::Event(event) => reply.queue(&event),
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
    };
    tokio::join!(join_all(served), gather).1
}

/// Stands in for a response that does not fit in the one array which the client insists on.
fn left_out(response: String) -> String {
    let message = "The request was served, but the batch's answers are too large together. Accept text/event-stream.";
    let response = Message::parse(response).ok();
    Refusal::new(Reason::TooLarge, message)
        .answer(response.as_ref().and_then(|it| Some(it.id()?.raw())), None)
        .into_text()
}

type Element = (Result<Message, Refusal>, usize);

/// What is wrong with the batch as a whole, its session and revision included, is one error with its own HTTP status.
fn split(envelope: &Envelope<'_>, body: &[u8], headers: &http::HeaderMap) -> Result<Vec<Element>, Refusal> {
    let texts = Message::split_batch(body)?;
    if !(1..=MAX_ELEMENTS).contains(&texts.len()) {
        return Err(Refusal::new(Reason::InvalidRequest, format!("A batch holds 1 to {MAX_ELEMENTS} messages.")));
    }
    let snapshot = envelope.gateway.snapshot.load();
    let session = envelope.identify(&snapshot, headers)?.session.transpose()?;
    let elements: Vec<Element> =
        texts.iter().map(|text| (Message::parse(*text).map_err(Refusal::from), text.len())).collect();
    let era = crate::client::Era::without_meta(headers, session.as_ref())?;
    for message in elements.iter().filter_map(|(message, _)| message.as_ref().ok()) {
        let is_modern = message.meta(mcp::meta::PROTOCOL_VERSION).is_some();
        check(message, if is_modern { Revision::MODERN } else { era.revision })?;
    }
    Ok(elements)
}
