//! One line from the client, ready to be posted.

use bytes::Bytes;
use http::HeaderValue;
use mcp::{Document, Kind, Malformed, Message, Method, TooLong, headers, meta, rpc};

use crate::common::Failure;

#[derive(Clone)]
pub(super) struct Outgoing {
    /// The bytes as the client wrote them.
    pub body: Bytes,
    /// The parsed body, or `None` for a batch.
    pub message: Option<Message>,
    /// The canonical ids of the requests in the body.
    pub ids: Vec<String>,
    /// The revision that a modern message declares.
    pub version: Option<HeaderValue>,
}

impl Outgoing {
    /// Parses a line of input. `Err` is the JSON-RPC error with which to answer a malformed line.
    pub fn read(line: Result<Vec<u8>, TooLong>) -> Result<Self, String> {
        let line = Bytes::from(line.map_err(|cause| error_response(None, rpc::INVALID_REQUEST, &cause.to_string()))?);
        Self::parse(line.clone()).map_err(|cause| {
            let document = str::from_utf8(&line).ok().and_then(|text| Document::shallow(text).ok());
            let id = document.as_ref().and_then(|document| document.root().get("id")).filter(|id| rpc::is_id(*id));
            error_response(id.map(|id| id.raw()), cause.code(), &cause.to_string())
        })
    }

    /// A request of the bridge's own, under a random id.
    pub fn internal(method: Method, params: &str) -> Result<Self, Failure> {
        let id = format!(r#""toolweir-bridge-{:x}""#, fastrand::u64(..));
        Self::parse(rpc::request(&id, method, params).into()).map_err(|cause| Failure::invalid(cause.to_string()))
    }

    fn parse(body: Bytes) -> Result<Self, Malformed> {
        let id_of = |message: &Message| {
            message.id().filter(|_| message.kind() == Kind::Request).map(|id| rpc::canonical_id(id).into_owned())
        };
        if Message::is_batch(&body) {
            let elements = Message::split_batch(&body)?;
            if elements.is_empty() {
                return Err(Malformed::NotJsonRpc("the batch is empty"));
            }
            let messages: Vec<_> = elements.into_iter().map(Message::parse).collect::<Result<_, _>>()?;
            return Ok(Self { ids: messages.iter().filter_map(id_of).collect(), body, message: None, version: None });
        }
        let message = Message::from_bytes(body.to_vec())?;
        let version = message.meta(meta::PROTOCOL_VERSION).and_then(|version| version.as_str());
        let version = version.map(|version| headers::encode(&version));
        Ok(Self { body, ids: id_of(&message).into_iter().collect(), message: Some(message), version })
    }

    pub fn method(&self) -> Option<Method> {
        self.message.as_ref()?.method()
    }

    pub fn is_modern(&self) -> bool {
        self.version.is_some()
    }

    /// The canonical id, if this is a single request.
    pub fn request_id(&self) -> Option<&str> {
        self.message.as_ref().and(self.ids.first()).map(String::as_str)
    }

    /// Whether it answers a request of the server's.
    pub fn is_response(&self) -> bool {
        self.message.as_ref().is_some_and(Message::is_response)
    }
}

pub(super) fn error_response(id: Option<&str>, code: i64, message: &str) -> String {
    rpc::error(id, &rpc::error_object(code, &format!("toolweir bridge: {message}"), None))
}
