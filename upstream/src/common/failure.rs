//! Why an exchange gave no response, and whether the call may have run.

use std::{borrow::Cow, error::Error, fmt, time::Duration};

use mcp::Message;

/// The configuration names something that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] outbound::TlsError),
    #[error("an upstream needs an http or https URL with a host")]
    Url,
}

/// The kind of a [`Failure`], from which the gateway derives its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Unreachable,
    Timeout,
    RateLimited {
        retry_after: Option<Duration>,
    },
    /// The upstream rejected our credential.
    Unauthorized,
    /// An HTTP error, or a JSON-RPC error in answer to a request of our own.
    Error,
    Invalid,
    Lost,
    /// One of our own limits was reached.
    Overloaded,
    /// The permit does not cover the request, or the caller lost its access while the request waited. It did not run.
    NotPermitted,
}

/// What could still make the request succeed. Anything but `None` means that it certainly did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    None,
    /// Send it again on the same session.
    Resend,
    /// The session is gone: send it on a new one.
    Renew,
    /// The session may be gone: `Renew` if the server also turns a health check away.
    Verify,
}

/// Why a request got no response.
#[derive(Clone)]
pub struct Failure {
    pub kind: FailureKind,
    pub may_have_run: bool,
    /// Whether it would help for the person to connect their own account, or to connect it anew.
    pub is_unconnected: bool,
    pub status: Option<u16>,
    /// How long another attempt should wait, if that is known.
    pub retry_after: Option<Duration>,
    /// Safe to show a caller: no address, path, body or secret.
    pub summary: Cow<'static, str>,
    /// For operators: no secret, and no URL beyond its origin.
    pub cause: String,
    /// The JSON-RPC error that came with the failure, as the upstream wrote it.
    pub reply: Option<Box<Message>>,
    pub(crate) remedy: Remedy,
}

impl Failure {
    /// A failure that counts as one that may have run if its kind allows that.
    pub fn new(kind: FailureKind, summary: impl Into<Cow<'static, str>>, cause: impl Into<String>) -> Self {
        let may_have_run =
            matches!(kind, FailureKind::Timeout | FailureKind::Error | FailureKind::Invalid | FailureKind::Lost);
        let summary = summary.into();
        let cause = cause.into();
        Self {
            kind,
            may_have_run,
            is_unconnected: false,
            status: None,
            retry_after: None,
            summary,
            cause,
            reply: None,
            remedy: Remedy::None,
        }
    }

    /// The server could not be reached, so the request did not run.
    pub fn unreachable(cause: impl Into<String>) -> Self {
        Self::new(FailureKind::Unreachable, "it could not be reached", cause)
    }

    pub(crate) fn unconnected(cause: impl Into<String>) -> Self {
        let summary = "it needs this person's own account";
        Self { is_unconnected: true, ..Self::new(FailureKind::Unauthorized, summary, cause) }
    }

    pub(crate) fn timeout(limit: Duration) -> Self {
        let summary = format!("it did not answer within {}", config::format_duration(limit));
        Self::new(FailureKind::Timeout, summary, "")
    }

    pub(crate) fn lost(cause: impl Into<String>) -> Self {
        Self::new(FailureKind::Lost, "the connection was lost before it answered", cause)
    }

    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(FailureKind::Invalid, "its answer was not valid MCP", cause)
    }

    pub(crate) fn too_large(limit: usize) -> Self {
        let summary = format!("its answer is over the limit of {limit} bytes");
        Self::new(FailureKind::Invalid, summary, "see limits.max_reply")
    }

    pub(crate) fn overloaded(summary: &'static str, cause: impl Into<String>) -> Self {
        Self::new(FailureKind::Overloaded, summary, cause)
    }

    pub(crate) fn not_permitted(cause: &'static str) -> Self {
        Self::new(FailureKind::NotPermitted, "the request is not permitted", cause)
    }

    pub(crate) fn stopped() -> Self {
        Self::lost("the gateway closed the connection")
    }

    pub(crate) fn from_status(status: u16, retry_after: Option<Duration>) -> Self {
        let (kind, summary) = match status {
            401 | 403 => (FailureKind::Unauthorized, format!("it rejected the gateway's credential (HTTP {status})")),
            429 => (FailureKind::RateLimited { retry_after }, "it is limiting requests (HTTP 429)".to_owned()),
            _ => (FailureKind::Error, format!("it answered with HTTP {status}")),
        };
        let turned_away = matches!(status, 307 | 308 | 400..=407 | 410..=417 | 421 | 426 | 429 | 431);
        Self { status: Some(status), retry_after, may_have_run: !turned_away, ..Self::new(kind, summary, "") }
    }

    /// The code of the JSON-RPC error that came with the failure.
    pub fn code(&self) -> Option<i64> {
        self.reply.as_ref()?.error_code()
    }

    /// This failure, for a call that it kept from being sent.
    pub fn not_run(self) -> Self {
        self.with_remedy(Remedy::None)
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy, may_have_run: false, ..self }
    }

    /// Whether the server is there, and turned the request away for what it is.
    pub(crate) fn is_refusal(&self) -> bool {
        self.kind == FailureKind::Error && self.status.is_none_or(|status| status < 500 && status != 408)
    }

    /// This failure of a handshake or a health check, as the calls that it keeps from being sent see it.
    pub(crate) fn into_outage(self) -> Self {
        match self.kind {
            FailureKind::Unauthorized | FailureKind::RateLimited { .. } | FailureKind::Unreachable => self.not_run(),
            _ => {
                let cause = self.to_string();
                Self { status: self.status, reply: self.reply, ..Self::unreachable(cause) }
            }
        }
    }
}

/// The summary and the cause, for operators.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause.as_str() {
            "" => f.write_str(&self.summary),
            cause => write!(f, "{}: {cause}", self.summary),
        }
    }
}

/// Leaves `reply` out, since a server's error may quote the credential.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} (may have run: {}): {self}", self.kind, self.may_have_run)
    }
}

impl Error for Failure {}

/// Fails with a timeout unless `work` finishes within `limit`.
pub(crate) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::timeout(limit)))
}

/// An error with all its sources.
pub(crate) fn chain(error: &(dyn Error + 'static)) -> String {
    let errors = std::iter::successors(Some(error), |&error| error.source());
    errors.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
