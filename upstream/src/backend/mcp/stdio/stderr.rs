//! What a child says besides its messages.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::credentials::Credentials;

const LINES_PER_SECOND: u32 = 100;
const KEPT_LINES: usize = 10;
const LONGEST_LINE: u64 = 16 << 10;

/// Logs a child's lines, without its credentials and up to a rate.
pub(crate) struct ChildLogger {
    upstream: Arc<str>,
    credentials: Arc<Credentials>,
    stream: &'static str,
    second: Instant,
    lines: u32,
}

impl ChildLogger {
    pub fn new(upstream: Arc<str>, credentials: Arc<Credentials>, stream: &'static str) -> Self {
        Self { upstream, credentials, stream, second: Instant::now(), lines: 0 }
    }

    pub fn log(&mut self, line: &[u8]) {
        if self.second.elapsed() >= Duration::from_secs(1) {
            self.second = Instant::now();
            self.lines = 0;
        }
        self.lines = self.lines.saturating_add(1);
        let Self { upstream, stream, .. } = &*self;
        if self.lines <= LINES_PER_SECOND {
            tracing::info!(upstream = &**upstream, stream, "{}", self.credentials.clean(line));
        } else if self.lines == LINES_PER_SECOND + 1 {
            tracing::warn!(
                upstream = &**upstream,
                stream,
                "over {LINES_PER_SECOND} lines in a second: the rest are not logged"
            );
        }
    }
}

/// The end of what one child has written to its standard error.
#[derive(Clone)]
pub(crate) struct StderrTail {
    pub started: Instant,
    lines: Arc<Mutex<VecDeque<Vec<u8>>>>,
    credentials: Arc<Credentials>,
}

impl StderrTail {
    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().iter().map(|line| self.credentials.clean(line)).collect()
    }
}

/// Reads a child's standard error until it is dropped.
pub(crate) struct Stderr {
    pub tail: StderrTail,
    reader: AbortOnDropHandle<()>,
}

impl Stderr {
    pub fn follow(pipe: ChildStderr, logger: ChildLogger) -> Self {
        let tail =
            StderrTail { started: Instant::now(), lines: Arc::default(), credentials: logger.credentials.clone() };
        let reader = AbortOnDropHandle::new(tokio::spawn(read(BufReader::new(pipe), logger, tail.lines.clone())));
        Self { tail, reader }
    }

    /// Waits up to `limit` for the stream to end. Call it once.
    pub async fn last_lines(&mut self, limit: Duration) -> String {
        _ = timeout(limit, &mut self.reader).await;
        self.tail.lines().join(" | ")
    }
}

async fn read(mut pipe: BufReader<ChildStderr>, mut logger: ChildLogger, last: Arc<Mutex<VecDeque<Vec<u8>>>>) {
    let mut line = Vec::new();
    let mut at_start = true;
    while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        // Only the start of a long line is logged.
        if std::mem::replace(&mut at_start, line.ends_with(b"\n")) && !line.trim_ascii().is_empty() {
            logger.log(&line);
            let mut last = last.lock();
            last.push_back(line);
            line = if last.len() > KEPT_LINES { last.pop_front().unwrap_or_default() } else { Vec::new() };
        }
        line.clear();
        tokio::task::coop::consume_budget().await;
    }
}
