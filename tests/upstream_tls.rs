//! `https` upstreams: their CA, our client certificate and `HTTPS_PROXY`.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use crate::rig::*;

/// Serves each connection until the test ends.
async fn listen<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address
}

/// Puts TLS in front of the mock, and returns the URL.
async fn secure(mock: &Mock, acceptor: TlsAcceptor) -> String {
    let inner = mock.address();
    let front = listen(move |socket| {
        let accepted = acceptor.accept(socket);
        async move { copy_bidirectional(&mut accepted.await?, &mut TcpStream::connect(inner).await?).await.map(drop) }
    });
    format!("https://{}/mcp", front.await)
}

async fn cause_of_outage(rig: &Rig, name: &str) -> String {
    eventually("an outage", async || {
        let upstreams = rig.admin("GET", "/api/v1/status").await.at("/upstreams");
        Some(upstreams.as_array()?.iter().find(|it| it["name"] == name)?["cause"].as_str()?.to_owned())
    })
    .await
}

async fn until_it_works(rig: &Rig, tool: &str) {
    let client = rig.client(Era::Modern, "reader").await;
    until("an answer", async || client.call(tool, json!({})).await.json()["result"].is_object()).await;
}

#[tokio::test]
async fn an_upstream_must_prove_its_name_to_the_ca() {
    let ca = Authority::new();
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let good = secure(&mock, ca.issue(&["127.0.0.1"]).acceptor(None)).await;
    let misnamed = secure(&mock, ca.issue(&["other.example"]).acceptor(None)).await;
    let rig = (Rig::builder().file("ca.pem", ca.pem()).standard_keys())
        .set("upstreams.good", &format!("url = '{good}'\ntls.ca = 'ca.pem'"))
        .set("upstreams.misnamed", &format!("url = '{misnamed}'\ntls.ca = 'ca.pem'"))
        .upstream_url("untrusted", &good)
        .start()
        .await;
    until_it_works(&rig, "good__echo").await;
    for (name, expected) in [("misnamed", "not valid for name"), ("untrusted", "UnknownIssuer")] {
        let cause = cause_of_outage(&rig, name).await;
        assert!(cause.contains(expected), "{cause}");
    }
}

#[tokio::test]
async fn a_renewed_client_certificate_is_used_without_a_reload() {
    let ca = Authority::new();
    let mock = Mock::builder(Era::Legacy).tool("echo").start();
    let url = secure(&mock, ca.issue(&["127.0.0.1"]).acceptor(Some(&ca))).await;
    let stale = Authority::new().issue(&["gateway"]);
    let renewed = ca.issue(&["gateway"]);
    let rig = (Rig::builder().file("ca.pem", ca.pem()).file("cert.pem", stale.cert).file("key.pem", stale.key))
        .set("upstreams.crm", &format!("url = '{url}'\ntls = {{ ca = 'ca.pem', cert = 'cert.pem', key = 'key.pem' }}"))
        .standard_keys()
        .start()
        .await;
    cause_of_outage(&rig, "crm").await;
    assert!(mock.seen("*").is_empty());
    std::fs::write(rig.dir().join("cert.pem"), renewed.cert).unwrap();
    rig.wait_for_log("keeps its last good certificates").await;
    std::fs::write(rig.dir().join("key.pem"), renewed.key).unwrap();
    until_it_works(&rig, "crm__echo").await;
}

#[tokio::test]
async fn https_goes_through_the_proxy_unless_no_proxy_says_otherwise() {
    let ca = Authority::new();
    let mock = Mock::builder(Era::Modern).tool("echo").start();
    let url = secure(&mock, ca.issue(&["127.0.0.1"]).acceptor(None)).await;
    let heads = Arc::new(Mutex::new(String::new()));
    let target = url.split('/').nth(2).unwrap().to_owned();
    let seen = heads.clone();
    let only = target.clone();
    let proxy = listen(move |socket| {
        let seen = seen.clone();
        let only = only.clone();
        async move {
            let mut socket = BufReader::new(socket);
            let mut head = String::new();
            while socket.read_line(&mut head).await? > 2 {}
            seen.lock().push_str(&head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut socket, &mut TcpStream::connect(only).await?).await.map(drop)
        }
    });
    let proxy = format!("http://ann:pw@{}", proxy.await);
    for no_proxy in ["127.0.0.1", "other.example"] {
        let rig = (Rig::builder().file("ca.pem", ca.pem()).env("HTTPS_PROXY", &proxy).env("NO_PROXY", no_proxy))
            .set("upstreams.crm", &format!("url = '{url}'\ntls.ca = 'ca.pem'"))
            .standard_keys()
            .start()
            .await;
        until_it_works(&rig, "crm__echo").await;
        assert_eq!(heads.lock().is_empty(), no_proxy == "127.0.0.1");
    }
    let heads = heads.lock();
    assert!(heads.starts_with(&format!("CONNECT {target} ")) && heads.contains("Basic YW5uOnB3"), "{heads}");
}
