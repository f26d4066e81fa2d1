//! `/api/v1/audit/export`: every matching row, in constant memory.

use std::{io, sync::Arc, time::Duration};

use audit::{Filter, Format, Row};
use axum::{Extension, body::Body, extract::State, response::IntoResponse};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header;
use tokio::sync::mpsc;

use crate::{Problem, auth::Role, extract::Pairs, state::Admin};

/// A chunk of the export, or `None` at its end. If no `None` comes, the connection is broken off, so that a part cannot
/// pass for the whole.
type Chunk = Option<String>;

/// Streams the rows that match the URL's filters, as JSON Lines or CSV.
pub(crate) async fn export(
    State(admin): State<Arc<Admin>>,
    Extension(role): Extension<Role>,
    Pairs(pairs): Pairs,
) -> Result<impl IntoResponse, Problem> {
    let (formats, filters): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(name, _)| name == "format");
    let (format, extension) = match formats.last().map(|(_, name)| name.to_ascii_lowercase()).as_deref() {
        None | Some("" | "jsonl") => (Format::JsonLines, "jsonl"),
        Some("csv") => (Format::Csv, "csv"),
        Some(_) => return Err(Problem::bad_request("`format`: expected jsonl or csv")),
    };
    let mut chunks = Box::pin(admin.log(role).export(Filter::from_pairs(filters)?));
    // The first chunk is read before the head is sent, while a failure can still get an error status.
    let first = format.header() + &format.rows(&chunks.try_next().await?.unwrap_or_default());
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(send_chunks(chunks, format, sender, admin.gateway.config().limits.write_timeout));
    let rest = stream::try_unfold(pieces, |mut pieces| async {
        let piece = pieces.recv().await.ok_or_else(|| io::Error::other("the export was cut short"))?;
        io::Result::Ok(piece.map(|text| (text, pieces)))
    });
    let headers = [
        (header::CONTENT_TYPE, format.media_type().to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"audit.{extension}\"")),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))))
}

/// Reads the store in a task of its own, which ends when the client takes no chunk within the timeout.
async fn send_chunks(
    mut chunks: impl Stream<Item = audit::Result<Vec<Row>>> + Unpin,
    format: Format,
    sender: mpsc::Sender<Chunk>,
    write_timeout: Duration,
) {
    loop {
        let piece = match chunks.try_next().await {
            Ok(rows) => rows.map(|rows| format.rows(&rows)),
            Err(error) => return tracing::warn!(%error, "an audit export failed"),
        };
        let is_last = piece.is_none();
        if sender.send_timeout(piece, write_timeout).await.is_err() || is_last {
            return;
        }
    }
}
