//! What a child says besides its messages.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
    task::JoinHandle,
    time::{Instant, timeout},
};

use crate::context::Context;

const LINES_PER_SECOND: u32 = 100;
const KEPT_LINES: usize = 10;
const LONGEST_LINE: u64 = 16 << 10;

/// Logs a child's lines, up to a rate.
pub(super) struct Chatter {
    context: Arc<Context>,
    stream: &'static str,
    second: Instant,
    lines: u32,
}

impl Chatter {
    pub fn new(context: Arc<Context>, stream: &'static str) -> Self {
        Self { context, stream, second: Instant::now(), lines: 0 }
    }

    pub fn log(&mut self, line: &[u8]) {
        if self.second.elapsed() >= Duration::from_secs(1) {
            (self.second, self.lines) = (Instant::now(), 0);
        }
        self.lines = self.lines.saturating_add(1);
        let (upstream, stream) = (&*self.context.name, self.stream);
        if self.lines <= LINES_PER_SECOND {
            tracing::info!(upstream, stream, "{}", self.context.redactor.clean(line));
        } else if self.lines == LINES_PER_SECOND + 1 {
            tracing::warn!(upstream, stream, "over {LINES_PER_SECOND} lines in a second: the rest are not logged");
        }
    }
}

/// The end of what one child has written to its standard error.
#[derive(Clone)]
pub(crate) struct LastWords {
    pub started: Instant,
    lines: Arc<Mutex<VecDeque<Vec<u8>>>>,
}

impl LastWords {
    pub fn lines(&self, context: &Context) -> Vec<String> {
        self.lines.lock().iter().map(|line| context.redactor.clean(line)).collect()
    }
}

pub(super) struct Stderr {
    context: Arc<Context>,
    last: LastWords,
    reader: JoinHandle<()>,
}

impl Stderr {
    pub fn follow(context: Arc<Context>, pipe: ChildStderr) -> Self {
        let last = LastWords { started: Instant::now(), lines: Arc::default() };
        *context.last_child.lock() = Some(last.clone());
        let reader =
            tokio::spawn(read(BufReader::new(pipe), Chatter::new(context.clone(), "stderr"), last.lines.clone()));
        Self { context, last, reader }
    }

    /// Waits up to `patience` for the stream to end. Call it once.
    pub async fn last_lines(&mut self, patience: Duration) -> String {
        _ = timeout(patience, &mut self.reader).await;
        self.last.lines(&self.context).join(" | ")
    }
}

impl Drop for Stderr {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

async fn read(mut pipe: BufReader<ChildStderr>, mut chatter: Chatter, last: Arc<Mutex<VecDeque<Vec<u8>>>>) {
    let (mut line, mut at_start) = (Vec::new(), true);
    while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line).await {
        // Only the start of a long line is told.
        if std::mem::replace(&mut at_start, line.ends_with(b"\n")) && !line.trim_ascii().is_empty() {
            chatter.log(&line);
            let mut last = last.lock();
            last.push_back(line);
            line = if last.len() > KEPT_LINES { last.pop_front().unwrap_or_default() } else { Vec::new() };
        }
        line.clear();
        tokio::task::coop::consume_budget().await;
    }
}
