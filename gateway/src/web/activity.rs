//! What a connection is doing, as its socket, its replies and its deadlines share it.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConnectionState {
    ReadingHead = 0,
    Idle = 1,
    Serving = 2,
    WaitingToWrite = 3,
}

#[derive(Debug, Default)]
pub(crate) struct Activity {
    /// What the connection is doing, in the low two bits, and above them a count of its changes.
    state: AtomicU32,
    is_http2: AtomicBool,
    streams: AtomicU32,
    is_corked: AtomicBool,
}

impl Activity {
    pub fn set(&self, doing: ConnectionState) {
        self.state.store((self.state.load(Relaxed) | 3).wrapping_add(1) | doing as u32, Relaxed);
    }

    pub fn get(&self) -> ConnectionState {
        [ConnectionState::ReadingHead, ConnectionState::Idle, ConnectionState::Serving, ConnectionState::WaitingToWrite]
            [self.state.load(Relaxed) as usize & 3]
    }

    pub fn start_http2(&self) {
        self.is_http2.store(true, Relaxed);
        self.set(ConnectionState::Serving);
    }

    pub fn open_stream(&self) -> OpenStream<'_> {
        self.streams.fetch_add(1, Relaxed);
        OpenStream(self)
    }

    /// Differs after each change, also one back to the same state.
    pub fn version(&self) -> u32 {
        self.state.load(Relaxed)
    }

    /// Has the connection ignore flushes until the guard is dropped. pingora flushes a stream's head, each chunk and
    /// the end by themselves, and each flush is a system call and a packet.
    pub fn cork(&self) -> Corked<'_> {
        self.is_corked.store(true, Relaxed);
        Corked(self)
    }

    pub fn is_corked(&self) -> bool {
        self.is_corked.load(Relaxed)
    }

    pub fn is_between_streams(&self) -> bool {
        self.is_http2.load(Relaxed) && self.streams.load(Relaxed) == 0
    }
}

/// A request on an HTTP/2 connection.
pub(crate) struct OpenStream<'a>(&'a Activity);

impl Drop for OpenStream<'_> {
    fn drop(&mut self) {
        self.0.streams.fetch_sub(1, Relaxed);
        // Starts the clock again, which leaves time to send the end of the reply.
        self.0.set(self.0.get());
    }
}

/// What was held back leaves with the first flush after this is dropped.
pub(crate) struct Corked<'a>(&'a Activity);

impl Drop for Corked<'_> {
    fn drop(&mut self) {
        self.0.is_corked.store(false, Relaxed);
    }
}
