//! One HTTP/1.1 connection, driven by whoever waits on it.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use http_body_util::Full;
use hyper::{
    body::{Body, Incoming},
    client::conn::{TrySendError, http1},
};

use super::pool;

pub(super) trait Io: hyper::rt::Read + hyper::rt::Write + Send + Unpin {}

impl<T: hyper::rt::Read + hyper::rt::Write + Send + Unpin> Io for T {}

pub(super) type Outgoing = Request<Full<Bytes>>;
pub(super) type Head = BoxFuture<'static, Result<Response<Incoming>, TrySendError<Outgoing>>>;

pub(super) struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has closed.
    driver: Option<http1::Connection<Box<dyn Io>, Full<Bytes>>>,
    pub origin: u64,
    /// The pool of the thread that opened it.
    pub home: pool::Home,
    /// How long it may rest. Were the server to close it just as we write, we could not tell whether the call ran.
    pub keep: Duration,
    pub reused: bool,
}

impl Connection {
    pub async fn new(io: Box<dyn Io>, origin: u64, keep: Duration) -> hyper::Result<Box<Self>> {
        let (sender, driver) = http1::handshake(io).await?;
        Ok(Box::new(Self { sender, driver: Some(driver), origin, home: pool::home(), keep, reused: false }))
    }

    /// The request is written at the next poll.
    pub fn send(&mut self, request: Outgoing) -> Head {
        Box::pin(tokio::task::coop::unconstrained(self.sender.try_send_request(request)))
    }

    /// Whether it is open and between requests. Makes no system call unless the socket has news.
    pub fn is_ready(&mut self) -> bool {
        self.advance(&mut unwoken());
        self.driver.is_some() && self.sender.is_ready()
    }

    /// Follows the server's `Keep-Alive: timeout=N`.
    pub fn learn_keep_alive(&mut self, headers: &HeaderMap) {
        let timeout = || {
            let mut parameters = headers.get("keep-alive")?.to_str().ok()?.split(',');
            parameters.find_map(|parameter| parameter.trim().strip_prefix("timeout=")?.parse::<u64>().ok())
        };
        if let Some(seconds) = timeout() {
            self.keep = Duration::from_millis(seconds.min(60) * 800);
        }
    }

    /// Moves bytes until `take` has something.
    ///
    /// Only the connection can make hyper's channels ready, and we poll it ourselves, so they get no waker: it would
    /// wake the task that is already running. With `expect_input`, the first round leaves the connection without one
    /// too.
    pub fn poll_for<T>(
        &mut self,
        cx: &mut Context<'_>,
        expect_input: bool,
        mut take: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        if expect_input {
            self.advance(&mut unwoken());
            if let ready @ Poll::Ready(_) = take(&mut unwoken()) {
                return ready;
            }
        }
        self.advance(cx);
        take(&mut unwoken())
    }

    /// The next piece of `body`, which came on this connection; `None` at its end.
    pub fn poll_data(&mut self, cx: &mut Context<'_>, body: &mut Incoming) -> Poll<hyper::Result<Option<Bytes>>> {
        let mut take = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        let frame = match take(&mut unwoken()) {
            Poll::Pending => self.poll_for(cx, true, take),
            ready => ready,
        };
        frame.map(|frame| Ok(frame.transpose()?.map(|frame| frame.into_data().unwrap_or_default())))
    }

    /// Discards what has arrived of `body`. Ready with whether it ended well.
    pub fn drain(&mut self, body: &mut Incoming) -> Poll<bool> {
        for _ in 0..8 {
            match std::task::ready!(self.poll_data(&mut unwoken(), body)) {
                Ok(Some(_)) => {}
                end => return Poll::Ready(end.is_ok()),
            }
        }
        Poll::Ready(false)
    }

    fn advance(&mut self, cx: &mut Context<'_>) {
        // Its errors reach the request that it was serving.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(cx).is_ready()) {
            self.driver = None;
        }
    }
}

fn unwoken() -> Context<'static> {
    Context::from_waker(Waker::noop())
}
