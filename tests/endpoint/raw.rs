//! Clients for what the rig's own will not do: half a request, TLS and HTTP/2.

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

pub const HEALTH: &str = "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n";
pub const H2_OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub fn address(rig: &Rig) -> String {
    rig.url("").split_once("://").unwrap().1.into()
}

/// Connects, and sends these bytes.
pub async fn open(rig: &Rig, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut socket = TcpStream::connect(address(rig)).await.unwrap();
    socket.write_all(bytes.as_ref()).await.unwrap();
    socket
}

/// The head of a POST from the key `reader`. `more` is further headers.
pub fn head(more: &str) -> String {
    format!("POST /mcp HTTP/1.1\r\nhost: localhost\r\nx-agent-key: {}\r\n{more}\r\n\r\n", secret("reader"))
}

pub fn post(body: &str) -> String {
    head(&format!("content-length: {}", body.len())) + body
}

pub fn call(tool: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {"a": 1}}})
        .to_string()
}

pub async fn read_until(socket: &mut (impl AsyncRead + Unpin), text: &str) -> String {
    let mut bytes = Vec::new();
    while !String::from_utf8_lossy(&bytes).contains(text) {
        let count = within(text, socket.read_buf(&mut bytes)).await.unwrap();
        assert!(count > 0, "no {text:?} in {}", bytes.escape_ascii());
    }
    String::from_utf8_lossy(&bytes).into()
}

/// What comes before the gateway closes or resets the connection.
pub async fn read_to_close(socket: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    let _ = within("the connection to close", socket.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into()
}

#[derive(Clone)]
pub struct Http2(h2::client::SendRequest<Bytes>);

impl Http2 {
    pub async fn over(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Http2 {
        let (sender, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Http2(sender)
    }

    /// Posts as the key `reader`, and returns the status and the body.
    pub async fn post(self, body: String) -> (u16, String) {
        self.post_with(body, &[]).await
    }

    pub async fn post_with(self, body: String, headers: &[(&str, &str)]) -> (u16, String) {
        let request = http::Request::post("http://localhost/mcp").header("x-agent-key", secret("reader"));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let exchange = async {
            let (response, mut stream) = self.0.ready().await?.send_request(request.body(()).unwrap(), false)?;
            stream.send_data(body.into(), true)?;
            let (head, mut body) = response.await?.into_parts();
            let mut bytes = Vec::new();
            while let Some(chunk) = body.data().await.transpose()? {
                body.flow_control().release_capacity(chunk.len())?;
                bytes.extend_from_slice(&chunk);
            }
            Ok::<_, h2::Error>((head.status.as_u16(), String::from_utf8(bytes).unwrap()))
        };
        within("an HTTP/2 reply", exchange).await.unwrap()
    }
}
