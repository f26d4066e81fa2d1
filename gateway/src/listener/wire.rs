//! A client's socket as pingora sees it.
//!
//! pingora's own stream keeps fixed buffers for each connection, and either copies a body or writes it apart from its
//! head. This one holds small writes until a flush, sends them with a large one in one `writev`, and reports to the
//! [`Activity`] that deadlines are judged by.

use std::{
    fmt,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use async_trait::async_trait;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
    UniqueIDType, raw_connect::ProxyDigest,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::web::{Activity, ConnectionState};

/// The most bytes in a request's line and headers together, as in pingora's HTTP/2. Its HTTP/1 would take 1 MiB.
pub(super) const MAX_HEAD: usize = 64 * 1024;
pub(super) const HEAD_TOO_LARGE: io::ErrorKind = io::ErrorKind::FileTooLarge;
const HELD_AT_MOST: usize = 8 * 1024;
const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static> Socket for S {}

pub(super) struct ClientSocket<S> {
    socket: S,
    activity: Arc<Activity>,
    /// Read to tell HTTP/2 from HTTP/1, and not yet handed on.
    peeked: Vec<u8>,
    held: Vec<u8>,
    /// Whether what is held has waited its turn.
    is_leaving: bool,
    /// Bytes read since the current head began.
    head_read: usize,
    lingering: bool,
}

impl<S: Socket> ClientSocket<S> {
    pub fn new(socket: S, activity: Arc<Activity>) -> Self {
        Self {
            socket,
            activity,
            peeked: Vec::new(),
            held: Vec::new(),
            is_leaving: false,
            head_read: 0,
            lingering: false,
        }
    }

    /// Writes what is held and then `more`, as far as one call gets. Returns how much of `more` went.
    fn poll_send(&mut self, cx: &mut Context<'_>, more: &[u8]) -> Poll<io::Result<usize>> {
        let socket = Pin::new(&mut self.socket);
        let sent = if more.is_empty() {
            socket.poll_write(cx, &self.held)
        } else {
            socket.poll_write_vectored(cx, &[IoSlice::new(&self.held), IoSlice::new(more)])
        };
        let sent = ready!(self.note_progress(sent))?;
        if sent == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let of_held = sent.min(self.held.len());
        self.held.drain(..of_held);
        Poll::Ready(Ok(sent - of_held))
    }

    fn note_progress<T>(&self, poll: Poll<T>) -> Poll<T> {
        match (self.activity.get() == ConnectionState::WaitingToWrite, poll.is_pending()) {
            (false, true) => self.activity.set(ConnectionState::WaitingToWrite),
            (true, false) => self.activity.set(ConnectionState::Serving),
            _ => {}
        }
        poll
    }
}

impl<S: Socket> AsyncRead for ClientSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.peeked.is_empty() {
            let fits = self.peeked.len().min(buf.remaining());
            let rest = self.peeked.split_off(fits);
            buf.put_slice(&std::mem::replace(&mut self.peeked, rest));
            return Poll::Ready(Ok(()));
        }
        let doing = self.activity.get();
        let before = buf.filled().len();
        if doing == ConnectionState::ReadingHead && self.head_read >= MAX_HEAD {
            return Poll::Ready(Err(HEAD_TOO_LARGE.into()));
        }
        ready!(Pin::new(&mut self.socket).poll_read(cx, buf))?;
        if doing == ConnectionState::Idle {
            self.activity.set(ConnectionState::ReadingHead);
            self.head_read = 0;
        }
        self.head_read = self.head_read.saturating_add(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> AsyncWrite for ClientSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        while self.held.len() + bytes.len() > HELD_AT_MOST {
            let sent = ready!(self.poll_send(cx, bytes))?;
            if sent > 0 {
                return Poll::Ready(Ok(sent));
            }
        }
        self.held.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.activity.is_corked() {
            return Poll::Ready(Ok(()));
        }
        // The end of a stage: the replies of a batch leave one after the other.
        if !self.held.is_empty() && !std::mem::replace(&mut self.is_leaving, true) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        while !self.held.is_empty() {
            ready!(self.poll_send(cx, &[]))?;
        }
        self.is_leaving = false;
        let flushed = Pin::new(&mut self.socket).poll_flush(cx);
        self.note_progress(flushed)
    }

    /// Closing with a refused body unread would reset the connection, and the client would lose the refusal. So the rest
    /// is read and dropped, for as long as a head may take.
    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.lingering {
            ready!(self.as_mut().poll_flush(cx))?;
            let shut = Pin::new(&mut self.socket).poll_shutdown(cx);
            ready!(self.note_progress(shut))?;
            self.lingering = true;
            self.activity.set(ConnectionState::ReadingHead);
        }
        let mut space = [MaybeUninit::uninit(); 16 * 1024];
        loop {
            let mut unwanted = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut self.socket).poll_read(cx, &mut unwanted)).is_err() || unwanted.filled().is_empty()
            {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

#[async_trait]
impl<S: Socket> Peek for ClientSocket<S> {
    /// pingora asks for as many bytes as HTTP/2's preface has, which a short HTTP/1 request never sends.
    async fn try_peek(&mut self, buf: &mut [u8]) -> io::Result<bool> {
        self.peeked.reserve(2048);
        while self.peeked.len() < H2_PREFACE.len() && H2_PREFACE.starts_with(&self.peeked) {
            if self.socket.read_buf(&mut self.peeked).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.head_read = self.peeked.len();
        let known = buf.len().min(self.peeked.len());
        buf[..known].copy_from_slice(&self.peeked[..known]);
        if self.peeked.starts_with(H2_PREFACE) {
            // pingora times an idle HTTP/2 connection itself.
            self.activity.start_http2();
        }
        Ok(true)
    }
}

#[async_trait]
impl<S: Socket> Shutdown for ClientSocket<S> {
    async fn shutdown(&mut self) {
        let _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl<S> UniqueID for ClientSocket<S> {
    fn id(&self) -> UniqueIDType {
        0
    }
}

impl<S> Ssl for ClientSocket<S> {}

impl<S> GetTimingDigest for ClientSocket<S> {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl<S> GetProxyDigest for ClientSocket<S> {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl<S> GetSocketDigest for ClientSocket<S> {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

/// Shows no bytes: pingora logs its streams, and a head holds a key.
impl<S> fmt::Debug for ClientSocket<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ClientSocket")
    }
}
