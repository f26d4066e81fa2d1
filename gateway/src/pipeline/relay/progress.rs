//! Progress notifications, as the client that asked for them must see them.

use mcp::{Edits, Message, meta};

/// Keeps progress increasing across the rounds of one call, each of which counts from its own start.
pub(super) struct Progress {
    last: Option<f64>,
    /// `None` until a later round's first notification shows whether it started over.
    offset: Option<f64>,
}

impl Progress {
    pub fn after(last: Option<f64>) -> Self {
        Self { last, offset: None }
    }

    pub fn next_round(&mut self) {
        self.offset = None;
    }

    /// False if the client did not ask for progress.
    pub fn adapt<'e>(&mut self, notification: &Message, request: &'e Message, edits: &mut Edits<'e>) -> bool {
        let tokens = notification.param(meta::PROGRESS_TOKEN).zip(request.meta(meta::PROGRESS_TOKEN));
        let Some((ours, theirs)) = tokens else { return false };
        edits.replace(ours, theirs.raw());
        let number = |name| notification.param(name).and_then(|node| Some((node, node.raw().parse::<f64>().ok()?)));
        if let Some((_, progress)) = number("progress") {
            let restart = self.last.filter(|last| progress <= *last).map(|last| last - progress + 1.0);
            let offset = *self.offset.get_or_insert(restart.unwrap_or_default());
            self.last = Some(progress + offset);
            let shifted =
                [number("progress"), number("total")].into_iter().flatten().map(|(node, n)| (node, n + offset));
            for (node, value) in shifted.filter(|(_, value)| offset != 0.0 && value.is_finite()) {
                edits.replace(node, value.to_string());
            }
        }
        true
    }
}
