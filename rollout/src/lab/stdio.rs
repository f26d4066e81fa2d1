//! One lab server on standard input and output.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mcp::{LineDecoder, Message};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use super::session::{self, MessageSender, Session};
use super::{Eras, MAX_MESSAGE, Shared, Site};

/// How long requests may still run once the input has ended, as it does at once under `echo … |`.
const GRACE: Duration = Duration::from_secs(2);

/// Serves one lab server until standard input ends.
pub async fn serve_stdio(site: Site, eras: Eras) -> io::Result<()> {
    let (out, mut messages) = mpsc::channel::<Value>(16);
    let read = async {
        read(Shared::new(eras)?, site, out).await?;
        tokio::time::sleep(GRACE).await;
        Ok(())
    };
    let write = async {
        let mut stdout = tokio::io::stdout();
        while let Some(message) = messages.recv().await {
            stdout.write_all(format!("{message}\n").as_bytes()).await?;
            stdout.flush().await?;
        }
        Ok(())
    };
    tokio::select! { biased; result = read => result, result = write => result }
}

async fn read(shared: Arc<Shared>, site: Site, out: MessageSender) -> io::Result<()> {
    let session = Arc::new(Session::default());
    session.stream_updates(&shared, out.clone());
    let mut stdin = tokio::io::stdin();
    let mut lines = LineDecoder::new(MAX_MESSAGE);
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = stdin.read(&mut buffer).await?;
        // The last line may lack its newline.
        lines.push(if count == 0 { b"\n" } else { &buffer[..count] });
        while let Some(line) = lines.next_line().map_err(io::Error::other)? {
            let batch = Message::is_batch(line).then(|| Message::split_batch(line).ok()).flatten();
            let parts = batch.map_or_else(|| vec![line], |parts| parts.into_iter().map(str::as_bytes).collect());
            for part in parts.into_iter().filter(|part| !part.trim_ascii().is_empty()) {
                match session::parse(part) {
                    Ok((_, message)) => {
                        let modern = session::claimed_revision(&message, shared.eras).is_some();
                        session.receive(&shared, site, modern, message, out.clone());
                    }
                    Err(refusal) => drop(out.send(refusal).await),
                }
            }
        }
        if count == 0 {
            session.close();
            return Ok(());
        }
    }
}
