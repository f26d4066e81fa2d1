//! Carries the SDK's exports to a collector, over HTTP or gRPC.
//!
//! OTLP's two transports hold the same protobuf. An export is one unary call, which needs no more of gRPC than a
//! five-byte prefix and a status.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;
use tower_service::Service;

use super::settings::{Destination, TelemetryError};

const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_REPLY: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Collector {
    transport: Transport,
    timeout: Duration,
    /// The SDK's threads have none of their own.
    runtime: Handle,
}

#[derive(Clone, Debug)]
enum Transport {
    Http(outbound::Client<Full<Bytes>>),
    Grpc(outbound::Connector, Connection),
}

type Connection = std::sync::Arc<parking_lot::Mutex<Option<h2::client::SendRequest<Bytes>>>>;

impl Collector {
    pub fn new(to: &Destination) -> Result<Self, TelemetryError> {
        let options = outbound::Options { tls: Some(&to.tls), connect_timeout: None };
        let transport = match to.grpc {
            true => Transport::Grpc(options.connector("h2")?, Connection::default()),
            false => Transport::Http(options.client(IDLE_TIMEOUT)?),
        };
        Ok(Self { transport, timeout: to.timeout, runtime: Handle::current() })
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let transport = self.transport.clone();
        let timeout = self.timeout;
        self.runtime.spawn(async move { tokio::time::timeout(timeout, transport.send(request)).await }).await??
    }
}

impl Transport {
    async fn send(self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        match self {
            Self::Http(client) => {
                let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
                Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY).collect().await?.to_bytes()))
            }
            Self::Grpc(mut connector, kept) => {
                // Put back only after a reply, so that a connection which broke or hangs is not used again.
                let open = kept.lock().take();
                let connection = match open {
                    Some(open) if let Ok(open) = open.clone().ready().await => open,
                    _ => {
                        let stream = TokioIo::new(connector.call(request.uri().clone()).await?);
                        let (connection, driver) = h2::client::handshake(stream).await?;
                        tokio::spawn(driver);
                        connection.ready().await?
                    }
                };
                let response = unary(connection.clone(), request).await?;
                *kept.lock() = Some(connection);
                Ok(response)
            }
        }
    }
}

/// Answers as OTLP over HTTP would, which is what the SDK decides its retries by.
async fn unary(
    mut connection: h2::client::SendRequest<Bytes>,
    request: Request<Bytes>,
) -> Result<Response<Bytes>, HttpError> {
    let (mut head, message) = request.into_parts();
    let encoding = head.headers.remove(header::CONTENT_ENCODING);
    let framed = [&[u8::from(encoding.is_some())][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat();
    head.headers.extend(encoding.map(|encoding| (header::HeaderName::from_static("grpc-encoding"), encoding)));
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    let (response, mut sending) = connection.send_request(Request::from_parts(head, ()), false)?;
    sending.send_data(framed.into(), true)?;

    let (mut head, mut body) = response.await?.into_parts();
    let mut reply = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        reply.extend(chunk.iter().take(MAX_REPLY - reply.len()));
    }
    if head.status.is_success() {
        head.status = http_status(body.trailers().await?.as_ref().unwrap_or(&head.headers));
    }
    Ok(Response::from_parts(head, reply.get(5..).unwrap_or_default().to_vec().into()))
}

fn http_status(trailers: &HeaderMap) -> StatusCode {
    match trailers.get("grpc-status").map(HeaderValue::as_bytes) {
        Some(b"0") => StatusCode::OK,
        // The codes that OTLP retries: cancelled, deadline exceeded, aborted, out of range, unavailable, data loss.
        Some(b"1" | b"4" | b"10" | b"11" | b"14" | b"15") => StatusCode::SERVICE_UNAVAILABLE,
        Some(b"7") => StatusCode::FORBIDDEN,
        Some(b"12") => StatusCode::NOT_FOUND,
        Some(b"16") => StatusCode::UNAUTHORIZED,
        _ => StatusCode::BAD_REQUEST,
    }
}
