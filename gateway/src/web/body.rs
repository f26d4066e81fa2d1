//! Reads a request's body within the limits of size, time and memory.

use http::header;
use pingora_core::protocols::http::ServerSession;
use upstream::offload;

use crate::{
    answer::{Reason, Refusal},
    client::{CallerId, Quota, Share},
};

/// Smaller bodies are bounded by the number of connections, and not worth counting.
pub(crate) const UNCOUNTED: usize = 64 * 1024;

/// The body, and the shares of `max_buffered` to keep while it is held. With no `payer` the caller is a stranger, whose
/// body is read only if it is small, to say in the record what was tried.
pub(crate) async fn read_body(
    http: &mut ServerSession,
    limits: &config::Limits,
    payer: Option<(&Quota<CallerId>, &CallerId)>,
) -> Result<(Vec<u8>, Vec<Share>), Refusal> {
    let limit = if payer.is_some() { limits.max_request } else { limits.max_request.min(UNCOUNTED) };
    let too_large = || Refusal::new(Reason::TooLarge, format!("The request is over the limit of {limit} bytes."));
    let broken = |_| Refusal::new(Reason::InvalidRequest, "The request's body is broken or incomplete.");
    let declared = http.get_header(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    if declared.is_some_and(|length: usize| length > limit) {
        return Err(too_large());
    }
    let read = async {
        if http.get_header(header::EXPECT).is_some() {
            // pingora takes this for an early answer, after which it would close the connection.
            http.set_close_on_response_before_downstream_finish(false);
            let sent = Box::pin(http.write_continue_response()).await;
            http.set_close_on_response_before_downstream_finish(true);
            sent.map_err(broken)?;
        }
        let mut body = Vec::new();
        let mut shares = Vec::new();
        let mut counted = UNCOUNTED;
        while let Some(chunk) = http.read_request_body().await.map_err(broken)? {
            let size = body.len() + chunk.len();
            if size > limit {
                return Err(too_large());
            }
            if let Some((quota, caller)) = payer.filter(|_| size > counted) {
                let more = declared.unwrap_or(size * 2).max(size) - counted;
                let share = quota.take(caller, more, limits.max_buffered);
                shares.push(share.ok_or_else(|| Refusal::overloaded("bytes in memory"))?);
                counted += more;
                body.reserve(counted - body.len());
            }
            offload::leave_if_large(size).await;
            if body.capacity() == 0 {
                body = chunk.into();
            } else {
                body.extend_from_slice(&chunk);
            }
            if declared == Some(size) && http.is_body_done() {
                break;
            }
        }
        Ok((body, shares))
    };
    let late = |_| Refusal::new(Reason::RequestTimeout, "The request's body did not arrive in time.");
    tokio::time::timeout(limits.body_timeout, read).await.map_err(late)?
}
