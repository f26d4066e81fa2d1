//! Carries a session's messages to and from a child process, one to a line.

use std::{sync::Arc, time::Duration};

use mcp::{LineDecoder, Message};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStdin, ChildStdout},
    time::{sleep, timeout},
};

use super::{
    copies::Registration,
    session::Session,
    stdio::{ChildLogger, Outbox, Process, Stderr, StderrTail},
};
use crate::common::{Failure, Reservation, offload};

/// How long a child that is going away gets to write its last output and to exit.
const EXIT_GRACE: Duration = Duration::from_millis(250);
const READ_SIZE: usize = 64 << 10;
/// How long a child's output waits for room under `max_buffered`. Without room, the child and all its calls are lost.
const ROOM_WITHIN: Duration = Duration::from_secs(10);

/// Starts the child, and a task that carries `session`'s messages until either of them ends.
pub(crate) fn start_child(
    session: &Arc<Session>,
    outbox: Arc<Outbox>,
    config: &config::Stdio,
    registration: Registration,
) -> Result<StderrTail, Failure> {
    let (mut process, stdin, stdout, stderr) = Process::spawn(config).map_err(|error| {
        let missing = if config.cwd.as_os_str().is_empty() || config.cwd.is_dir() { "" } else { " (check its cwd)" };
        Failure::unreachable(format!("cannot start {}: {error}{missing}", config.command.display()))
    })?;
    let mut stderr = Stderr::follow(stderr, logger(session, "stderr"));
    let tail = stderr.tail.clone();
    let session = session.clone();
    session.context.shutdown.clone().spawn(offload::movable(async move {
        let failure = tokio::select! {
            failure = carry(&session, &outbox, &mut process, stdin, stdout) => Some(failure),
            () = session.closed() => None,
        };
        let unsent = outbox.close();
        if let Some(failure) = failure {
            let failure = match failure {
                Some(failure) => failure,
                None if session.revision().is_some() => {
                    registration.copies.explain(Failure::lost(exit_cause(&mut process, &mut stderr).await))
                }
                None => Failure::lost(exit_cause(&mut process, &mut stderr).await),
            };
            if session.revision().is_some() {
                tracing::warn!(upstream = &*session.context.config.name, cause = %failure, "a child process was lost");
            }
            session.break_off(failure, &unsent);
        }
        session.close(Failure::stopped(), &[]);
        process.end(&session.context.shutdown.aborted).await;
        drop(registration);
    }));
    Ok(tail)
}

fn logger(session: &Session, stream: &'static str) -> ChildLogger {
    ChildLogger::new(session.context.config.name.clone(), session.context.credentials.clone(), stream)
}

/// Returns when the pipes are of no more use: with a failure, or without one if the child went away.
async fn carry(
    session: &Arc<Session>,
    outbox: &Outbox,
    process: &mut Process,
    stdin: ChildStdin,
    stdout: ChildStdout,
) -> Option<Failure> {
    // What the child wrote before it went must still be read, yet a grandchild can hold the pipe open for ever.
    let gone = async {
        tokio::select! {
            _ = outbox.write_to(stdin) => {}
            _ = process.exit() => {}
        }
        session.withdraw();
        sleep(EXIT_GRACE).await;
    };
    let failure = tokio::select! {
        biased;
        outcome = read(session, stdout) => outcome.err(),
        () = gone => None,
    };
    session.withdraw();
    failure
}

async fn read(session: &Arc<Session>, mut stdout: ChildStdout) -> Result<(), Failure> {
    let limits = session.context.limits;
    let mut lines = LineDecoder::new(limits.each);
    let mut share = Reservation::of(limits.together);
    let mut logger = logger(session, "stdout");
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while let Ok(count @ 1..) = stdout.read_buf(&mut buffer).await {
        if let Err(failure) = share.grow(count) {
            timeout(ROOM_WITHIN, room(&mut share)).await.map_err(|_| failure)?;
        }
        offload::leave_if_large(lines.pending().len() + count).await;
        lines.push(&buffer);
        buffer.clear();
        while let Some(line) = lines.next_line().map_err(|_| Failure::too_large(limits.each))? {
            let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
            if !line.trim_ascii().is_empty() && !session.receive_bytes(line) {
                logger.log(line);
                if session.revision().is_none() {
                    receive_after_banner(session, line);
                }
            }
            share.clear();
        }
        if lines.pending().len() <= offload::LARGE {
            offload::come_back().await;
        }
        // A child that writes without a break must not keep its readers from running.
        if count >= READ_SIZE / 2 {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

async fn room(share: &mut Reservation) {
    while share.grow(0).is_err() {
        sleep(Duration::from_millis(10)).await;
    }
}

/// A banner or a prompt without a line break runs into the first response.
fn receive_after_banner(session: &Arc<Session>, line: &[u8]) {
    let rest = &line[line.iter().position(|byte| *byte == b'{').unwrap_or_default()..];
    if Message::from_bytes(rest.to_vec()).is_ok_and(|message| message.is_response()) {
        session.receive_bytes(rest);
    }
}

async fn exit_cause(process: &mut Process, stderr: &mut Stderr) -> String {
    let (exit, last_lines) = tokio::join!(timeout(EXIT_GRACE, process.exit()), stderr.last_lines(EXIT_GRACE));
    let ending = match exit {
        Ok(Ok(status)) => format!("the process ended ({status})"),
        _ => "the process closed its standard input or output".to_owned(),
    };
    if last_lines.is_empty() { ending } else { format!("{ending}; its last words: {last_lines}") }
}
