//! Lines on their way to a child. Those that gather during one turn of the runtime leave in one write.

use std::{collections::VecDeque, io, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::Notify,
};

use crate::common::{Failure, Remedy, offload};

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    filled: Notify,
    drained: Notify,
    /// Lines up the requests that wait for room.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    /// What goes before `bytes`: each large line by itself, and what stood before it.
    earlier: Vec<Vec<u8>>,
    bytes: Vec<u8>,
    /// All bytes ever queued, and all ever written.
    queued: u64,
    written: u64,
    /// The requests that have not been written in full: where each ends, and its id.
    unsent: VecDeque<(u64, u64)>,
    closed: bool,
}

fn not_reading() -> Failure {
    Failure::overloaded("it is not reading its input", "the child's standard input is full")
}

impl Outbox {
    /// A child that has this much left to read gets no more.
    const MAX_BACKLOG: u64 = 32 << 20;
    const PIPE_CAPACITY: u64 = 64 << 10;
    const KEPT_CAPACITY: usize = 64 << 10;

    /// Whether a request should wait for [`Self::room`]. Once pushed, it cannot be taken back if its caller loses
    /// access, so the outbox takes no more requests than a pipe would.
    pub fn is_congested(&self) -> bool {
        let state = self.state.lock();
        state.queued - state.written >= Self::PIPE_CAPACITY
    }

    /// Waits until the child has read enough, or has ended.
    pub async fn room(&self, limit: Duration) -> Result<(), Failure> {
        let wait = async {
            let _turn = self.turn.lock().await;
            while self.is_congested() {
                self.drained.notified().await;
            }
        };
        tokio::time::timeout(limit, wait).await.map_err(|_| not_reading())
    }

    pub fn push(&self, json: &[u8], request: Option<u64>) -> Result<(), Failure> {
        // Workers wait for the lock, so a large line is not copied under it.
        let mut large = Vec::new();
        if json.len() > offload::LARGE {
            mcp::push_line(&mut large, json);
        }
        let mut state = self.state.lock();
        if state.closed {
            return Err(Failure::unreachable("the process has ended").with_remedy(Remedy::Renew));
        }
        if state.queued - state.written > Self::MAX_BACKLOG {
            return Err(not_reading());
        }
        let before = state.bytes.len();
        if large.is_empty() {
            mcp::push_line(&mut state.bytes, json);
        } else {
            let small = std::mem::take(&mut state.bytes);
            state.earlier.extend([small, large]);
        }
        state.queued += json.len() as u64 + 1;
        let end = state.queued;
        state.unsent.extend(request.map(|id| (end, id)));
        drop(state);
        if before == 0 {
            self.filled.notify_one();
        }
        Ok(())
    }

    /// Returns only if the pipe breaks.
    pub async fn write_to(&self, mut pipe: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut batch = Vec::new();
        loop {
            self.filled.notified().await;
            let earlier = {
                let mut state = self.state.lock();
                std::mem::swap(&mut batch, &mut state.bytes);
                std::mem::take(&mut state.earlier)
            };
            for bytes in earlier {
                self.write_all(&mut pipe, &bytes).await?;
            }
            self.write_all(&mut pipe, &batch).await?;
            batch.clear();
            batch.shrink_to(Self::KEPT_CAPACITY);
        }
    }

    async fn write_all(&self, pipe: &mut (impl AsyncWrite + Unpin), mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            let count = pipe.write(rest).await?;
            rest = &rest[count..];
            let mut state = self.state.lock();
            state.written += count as u64;
            // Without its line end, a request could still be read at the end of input.
            let written = state.written + 1;
            while state.unsent.pop_front_if(|(end, _)| *end <= written).is_some() {}
            self.drained.notify_one();
        }
        Ok(())
    }

    /// Returns the ids of the requests that the child certainly never saw.
    pub fn close(&self) -> Vec<u64> {
        let state = std::mem::replace(&mut *self.state.lock(), State { closed: true, ..State::default() });
        self.drained.notify_one();
        state.unsent.into_iter().map(|(_, id)| id).collect()
    }
}
