//! When a request that did not run is sent again, and when its session counts as lost. The client and the bridge
//! both follow these rules.

use mcp::rpc;

use crate::common::{Failure, Remedy};

pub(crate) const MAX_RESENDS: u8 = 3;

/// Repeats `attempt` while it fails with [`Remedy::Resend`], at most [`MAX_RESENDS`] times.
pub(crate) async fn with_resends<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut resends = 0;
    loop {
        match attempt().await {
            Err(failure) if failure.remedy == Remedy::Resend && resends < MAX_RESENDS => resends += 1,
            outcome => return outcome,
        }
    }
}

/// Whether a JSON-RPC error code finds fault with the request itself. Even under HTTP 404, such an error is no proof
/// that the session is lost.
pub(crate) fn blames_request(code: i64) -> bool {
    matches!(code, rpc::METHOD_NOT_FOUND | rpc::INVALID_PARAMS | rpc::RESOURCE_NOT_FOUND)
}

/// Whether a request's `failure` means that the server has forgotten the session. Where the failure leaves that open,
/// `health_check` is run, and its answer counts.
pub(crate) async fn is_session_lost(failure: &Failure, health_check: impl Future<Output = bool>) -> bool {
    match failure.remedy {
        Remedy::Renew => true,
        Remedy::Verify => health_check.await,
        Remedy::Resend | Remedy::None => false,
    }
}

/// Whether a health check's `failure` means that the server has forgotten the session.
pub(crate) fn check_shows_session_lost(failure: &Failure) -> bool {
    match failure.remedy {
        Remedy::Renew => true,
        Remedy::Verify => failure.code() != Some(rpc::METHOD_NOT_FOUND),
        Remedy::Resend | Remedy::None => false,
    }
}
