//! An OTLP receiver, over HTTP or gRPC, that decodes what it gets.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Response, request::Parts};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    common::v1::{KeyValue, any_value::Value},
    metrics::v1::Metric,
    trace::v1::Span,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;

#[derive(Default)]
pub struct Received {
    pub spans: Vec<Span>,
    pub metrics: Vec<Metric>,
    pub resource: Vec<KeyValue>,
    pub headers: HeaderMap,
}

#[derive(Clone)]
pub struct Collector {
    pub url: String,
    pub received: Arc<Mutex<Received>>,
    grpc: bool,
}

impl Collector {
    pub async fn start(protocol: &str, tls: Option<TlsAcceptor>) -> Collector {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let collector = Collector { url, received: Arc::default(), grpc: protocol == "grpc" };
        let server = collector.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                match &tls {
                    Some(tls) => tokio::spawn(server.clone().serve(tls.accept(socket).await.unwrap())),
                    None => tokio::spawn(server.clone().serve(socket)),
                };
            }
        });
        collector
    }

    async fn serve(self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        if self.grpc {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            while let Some(Ok((request, respond))) = connection.accept().await {
                tokio::spawn(self.clone().grpc(request, respond));
            }
        } else {
            let service = service_fn(move |request| self.clone().http(request));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(socket), service).await;
        }
    }

    async fn http(self, request: http::Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        assert_eq!(head.headers["content-type"], "application/x-protobuf");
        self.take(head, &body.collect().await.unwrap().to_bytes());
        Ok(Response::default())
    }

    async fn grpc(self, request: http::Request<h2::RecvStream>, mut respond: h2::server::SendResponse<Bytes>) {
        let (head, mut body) = request.into_parts();
        let mut bytes = Vec::new();
        while let Some(chunk) = body.data().await.transpose().unwrap() {
            body.flow_control().release_capacity(chunk.len()).unwrap();
            bytes.extend(chunk);
        }
        assert_eq!(head.headers["content-type"], "application/grpc");
        assert_eq!((bytes[0], &bytes[1..5]), (0, &(bytes.len() as u32 - 5).to_be_bytes()[..]));
        self.take(head, &bytes[5..]);
        let mut reply = respond.send_response(Response::default(), false).unwrap();
        reply.send_data(Bytes::from_static(&[0; 5]), false).unwrap();
        reply.send_trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])).unwrap();
    }

    fn take(&self, head: Parts, message: &[u8]) {
        let mut received = self.received.lock();
        match (self.grpc, head.uri.path()) {
            (false, "/v1/traces") | (true, "/opentelemetry.proto.collector.trace.v1.TraceService/Export") => {
                for batch in ExportTraceServiceRequest::decode(message).unwrap().resource_spans {
                    received.resource = batch.resource.unwrap().attributes;
                    received.spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
                }
            }
            (false, "/v1/metrics") | (true, "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export") => {
                let batches = ExportMetricsServiceRequest::decode(message).unwrap().resource_metrics;
                let scopes = batches.into_iter().flat_map(|batch| batch.scope_metrics);
                received.metrics = scopes.flat_map(|scope| scope.metrics).collect();
            }
            (_, path) => panic!("an export to {path}"),
        }
        received.headers = head.headers;
    }
}

/// The attributes that are text.
pub fn texts(attributes: &[KeyValue]) -> BTreeMap<&str, &str> {
    let texts = attributes.iter().filter_map(|pair| match pair.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some((&*pair.key, &**text)),
        _ => None,
    });
    texts.collect()
}
