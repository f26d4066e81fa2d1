//! The client of a call that is held: keeping it informed, and noticing when it has left.

use std::time::Duration;

use futures_util::future::{OptionFuture, poll_immediate};
use mcp::{Message, Method, json, meta, rpc};

use crate::{answer::Refusal, client::InFlight, web::Reply};

pub(crate) struct Waiter<'w, 'h, 's> {
    pub reply: &'w mut Reply<'h>,
    /// Set for a legacy call, which its session can cancel.
    pub in_flight: Option<&'w mut InFlight<'s>>,
    /// The last progress that the client was told.
    pub progress: &'w mut Option<f64>,
}

impl Waiter<'_, '_, '_> {
    /// How long the client will wait at most, if it says so with `Prefer: wait=SECONDS` (RFC 7240).
    pub(super) fn patience(&self) -> Option<Duration> {
        let lines = self.reply.headers().get_all("prefer").into_iter().filter_map(|line| line.to_str().ok());
        let mut preferences = lines.flat_map(|line| line.split(',')).filter_map(|one| one.split_once('='));
        let (_, seconds) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
        seconds.trim().parse().ok().map(Duration::from_secs)
    }

    /// Resolves when the client cancels or hangs up. Unlike a legacy call that runs, one that is held ends with either.
    pub(super) async fn left(&mut self) {
        tokio::select! {
            Some(()) = OptionFuture::from(self.in_flight.as_deref_mut().map(InFlight::cancelled)) => {}
            () = self.reply.gone() => {}
        }
    }

    pub(super) async fn check_is_there(&mut self) -> Result<(), Refusal> {
        poll_immediate(self.left()).await.map_or(Ok(()), |()| Err(Refusal::cancelled()))
    }

    /// Sends progress with the link, if the request asked for progress. Returns whether it had.
    pub(super) async fn report(&mut self, request: &Message, link: &str) -> Result<bool, Refusal> {
        let Some(token) = request.meta(meta::PROGRESS_TOKEN).filter(|token| rpc::is_id(*token)) else {
            return Ok(false);
        };
        let progress = self.progress.map_or(0.0, |last| last + 1.0);
        *self.progress = Some(progress);
        let message = json::quote(&format!("Waiting for a person's approval: {link}"));
        let params = format!(r#"{{"progressToken":{},"progress":{progress},"message":{message}}}"#, token.raw());
        let sent = self.reply.send(rpc::notification(Method::Progress, &params)).await;
        sent.and(self.reply.flush().await).map(|()| true).map_err(|_| Refusal::cancelled())
    }

    pub(super) async fn keep_alive(&mut self, request: &Message, link: &str) -> Result<(), Refusal> {
        if self.report(request, link).await? {
            return Ok(());
        }
        self.reply.keep_alive().await.map_err(|_| Refusal::cancelled())
    }
}
