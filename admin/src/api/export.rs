//! `/api/v1/audit/export`: every matching row, in constant memory.

use std::{io, sync::Arc, time::Duration};

use audit::{Filter, Format, Row};
use axum::{body::Body, extract::State, response::IntoResponse};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header;
use tokio::sync::mpsc;

use crate::{Problem, extract::Pairs, state::Admin};

/// `None` says that the export is whole. Without it the connection breaks, so no part can pass for the whole.
type Piece = Option<String>;

pub(crate) async fn export(State(admin): State<Arc<Admin>>, Pairs(pairs): Pairs) -> Result<impl IntoResponse, Problem> {
    let (formats, filters): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(name, _)| name == "format");
    let (format, extension) = match formats.last().map(|(_, name)| name.to_ascii_lowercase()).as_deref() {
        None | Some("" | "jsonl") => (Format::JsonLines, "jsonl"),
        Some("csv") => (Format::Csv, "csv"),
        Some(_) => return Err(Problem::bad_request("`format`: expected jsonl or csv")),
    };
    let mut chunks = Box::pin(admin.store.export(Filter::from_pairs(filters)?));
    // While a failure can still be a problem.
    let first = format.header() + &format.rows(&chunks.try_next().await?.unwrap_or_default());
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(feed(chunks, format, sender, admin.gateway.config().limits.write_timeout));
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

/// A task of its own, so that it lets go of the store when the client stops reading.
async fn feed(
    mut chunks: impl Stream<Item = audit::Result<Vec<Row>>> + Unpin,
    format: Format,
    sender: mpsc::Sender<Piece>,
    patience: Duration,
) {
    loop {
        let piece = match chunks.try_next().await {
            Ok(rows) => rows.map(|rows| format.rows(&rows)),
            Err(error) => return tracing::warn!(%error, "an audit export failed"),
        };
        let is_last = piece.is_none();
        if sender.send_timeout(piece, patience).await.is_err() || is_last {
            return;
        }
    }
}
