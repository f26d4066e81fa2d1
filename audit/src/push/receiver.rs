//! One request to the receiver, and what its answer means.

use std::{error::Error as _, time::Duration};

use bytes::Bytes;
use config::{AuditPush, PushFormat};
use http::{HeaderValue, Method, Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceResponse;
use prost::Message;

use super::format::{self, Event};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the shortest time for which servers keep a connection open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 64 << 10;

pub struct Receiver {
    client: outbound::Client<Full<Bytes>>,
    config: AuditPush,
    node: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// OTLP lets a receiver reject some records, and forbids sending those again.
    Taken {
        rejected: u64,
    },
    TooLarge,
}

impl Receiver {
    pub fn new(config: &AuditPush, node: &str) -> Result<Self> {
        let files = config::UpstreamTls { ca: config.ca.clone(), identity: None };
        let tls = (config.url.scheme_str() == Some("https")).then_some(&files);
        let options = outbound::Options { tls, connect_timeout: Some(CONNECT_TIMEOUT) };
        let client = options.client(IDLE_TIMEOUT).map_err(|error| Error::Push(format!("`audit.push`: {error}")))?;
        Ok(Self { client, config: config.clone(), node: node.into() })
    }

    /// An error repeats neither the URL nor the answer's body, since either may hold a token.
    pub async fn send(&self, events: &[Event]) -> Result<Answer> {
        if events.is_empty() {
            return Ok(Answer::Taken { rejected: 0 });
        }
        let late = |_| Err(Error::Push(format!("no answer in {}", config::format_duration(TIMEOUT))));
        tokio::time::timeout(TIMEOUT, self.exchange(events)).await.unwrap_or_else(late)
    }

    async fn exchange(&self, events: &[Event]) -> Result<Answer> {
        let (media_type, body) = match self.config.format {
            PushFormat::Otlp => ("application/x-protobuf", format::otlp(events, &self.node)),
            PushFormat::JsonLines => ("application/x-ndjson", format::json_lines(events)),
        };
        let mut request = Request::new(Full::new(Bytes::from(body)));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.config.url.clone();
        *request.headers_mut() = self.config.headers.clone();
        request.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
        let response = self.client.request(request).await.map_err(|error| {
            // The innermost cause is the one that says "connection refused" or "unknown issuer".
            let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
            Error::Push(cause.map_or_else(|| error.to_string(), ToString::to_string))
        })?;
        match response.status() {
            StatusCode::PAYLOAD_TOO_LARGE => return Ok(Answer::TooLarge),
            status if !status.is_success() => return Err(Error::Push(format!("it answered {status}"))),
            _ => {}
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES).collect().await.ok();
        let answer = body.filter(|_| self.config.format == PushFormat::Otlp).map(|body| body.to_bytes());
        let partial = answer.and_then(|bytes| ExportLogsServiceResponse::decode(bytes).ok()?.partial_success);
        Ok(Answer::Taken {
            rejected: partial.map_or(0, |it| it.rejected_log_records.clamp(0, events.len() as i64) as u64),
        })
    }
}
