//! The client's lines, read on a thread of their own: standard input may be a file, which cannot be polled.

use std::{
    io::{self, ErrorKind, Read},
    sync::Arc,
    thread,
};

use mcp::{LineDecoder, TooLong};
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
};

use super::MAX_MESSAGE;

/// Reading pauses while unanswered messages hold this many bytes.
const BUDGET: usize = 2 * MAX_MESSAGE;
/// The bytes that each message is charged for its task.
const OVERHEAD: usize = 4096;

pub(super) struct Line {
    pub bytes: Result<Vec<u8>, TooLong>,
    /// The line's share of [`BUDGET`], held until it is answered.
    pub reservation: OwnedSemaphorePermit,
}

pub(super) fn lines(input: impl Read + Send + 'static) -> io::Result<mpsc::Receiver<Line>> {
    let (sender, receiver) = mpsc::channel(BUDGET / OVERHEAD);
    let budget = Arc::new(Semaphore::new(BUDGET));
    let runtime = Handle::current();
    let deliver = move |line: Result<&[u8], TooLong>| {
        let line = line.map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
        if line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()) {
            return Some(());
        }
        let cost = u32::try_from(line.as_ref().map_or(0, |line| line.len()) + OVERHEAD).ok()?;
        let reservation = runtime.block_on(budget.clone().acquire_many_owned(cost)).ok()?;
        sender.blocking_send(Line { bytes: line.map(<[u8]>::to_vec), reservation }).ok()
    };
    thread::Builder::new().name("input".into()).spawn(move || split(input, deliver))?;
    Ok(receiver)
}

/// Gives `deliver` each line, until the input ends or `deliver` returns `None`.
fn split(mut input: impl Read, deliver: impl Fn(Result<&[u8], TooLong>) -> Option<()>) -> Option<()> {
    let mut decoder = LineDecoder::new(MAX_MESSAGE);
    let mut buffer = vec![0; 64 << 10];
    let mut skipping = false;
    loop {
        let chunk = match input.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return deliver(Ok(decoder.pending())),
            Ok(length) => &buffer[..length],
        };
        // A line at a time, so that giving up on a long one loses none that follows it.
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if !skipping {
                decoder.push(piece);
                while let Some(line) = decoder.next_line().transpose() {
                    skipping = line.is_err();
                    deliver(line)?;
                    if skipping {
                        decoder = LineDecoder::new(MAX_MESSAGE);
                    }
                }
            }
            skipping &= !piece.ends_with(b"\n");
        }
    }
}
