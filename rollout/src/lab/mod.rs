//! Small MCP servers for demos, rollout checks and tests, in both eras, over HTTP and stdio, and a REST API.

mod billing;
mod catalog;
mod datastore;
mod exchange;
mod http;
mod live;
mod oauth;
mod session;
mod sign_in;
mod site;
mod stdio;
mod tasks;
mod tools;
mod variants;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mcp::Revision;
use ring::{hmac, signature::Ed25519KeyPair};
pub use site::{Site, UnknownSite};
pub use stdio::serve_stdio;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// The most bytes in one message.
const MAX_MESSAGE: usize = 16 << 20;

/// Which clients a lab serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eras {
    Both,
    Legacy,
    Modern,
}

impl Eras {
    fn serves(self, revision: Revision) -> bool {
        self == Self::Both || revision.is_modern() == (self == Self::Modern)
    }

    /// The revisions that are served, newest first.
    fn revisions(self) -> Vec<Revision> {
        let mut revisions: Vec<_> = Revision::ALL.into_iter().filter(|revision| self.serves(*revision)).collect();
        revisions.sort_by(|a, b| b.cmp(a));
        revisions
    }
}

/// The lab servers on one HTTP listener. Dropping it closes the listener.
pub struct Lab {
    address: SocketAddr,
    server: JoinHandle<io::Result<()>>,
}

impl Lab {
    /// Binds `address` and serves in a task of the current tokio runtime.
    pub async fn start(address: SocketAddr, eras: Eras) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let router = http::router(Shared::new(eras)?, address);
        // Small events must not wait for the previous one's acknowledgement.
        let listener = axum::serve::ListenerExt::tap_io(listener, |socket| drop(socket.set_nodelay(true)));
        Ok(Self { address, server: tokio::spawn(axum::serve(listener, router).into_future()) })
    }

    /// The URL of a path such as `/mcp?catalog=v1`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Serves until the listener fails.
    pub async fn wait(mut self) -> io::Result<()> {
        (&mut self.server).await?
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// What all of a lab's clients share.
struct Shared {
    eras: Eras,
    live: live::Live,
    tasks: tasks::Tasks,
    key: hmac::Key,
    /// Signs ID tokens.
    signer: Ed25519KeyPair,
    serial: AtomicU64,
}

impl Shared {
    fn new(eras: Eras) -> io::Result<Arc<Self>> {
        let key = hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new())
            .map_err(|_| io::Error::other("the system gives no random numbers"))?;
        let signer = Ed25519KeyPair::from_seed_unchecked(hmac::sign(&key, b"signing key").as_ref())
            .map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Arc::new(Self { eras, live: live::Live::new(), tasks: Default::default(), key, signer, serial: 0.into() }))
    }

    /// A new id for a session, task or request. Ids cannot be guessed, and sort by age.
    fn new_id(&self) -> String {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        format!("{serial:012x}{}", hex::encode(&hmac::sign(&self.key, &serial.to_be_bytes()).as_ref()[..16]))
    }
}
