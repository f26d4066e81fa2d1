//! A list's search index. It is built when someone first searches that list, and lasts as long as the list does.

use std::sync::Arc;

use search::{Index, Tool};
use tokio::sync::Mutex;
use upstream::Upstream;

use super::List;

/// Indexes are built one at a time, so that they take one core at most and no list is indexed twice.
static TURN: Mutex<()> = Mutex::const_new(());

impl List {
    /// Never builds it on the caller's thread. `None` if the process is stopping.
    pub async fn index<'l>(self: &'l Arc<Self>, upstream: &Arc<Upstream>) -> Option<&'l Index> {
        if self.index.get().is_none() {
            let turn = TURN.lock().await;
            let (list, upstream) = (self.clone(), upstream.clone());
            let build = move || {
                list.index.get_or_init(|| list.build_index(&upstream));
                drop(turn);
            };
            tokio::task::spawn_blocking(build).await.ok()?;
        }
        self.index.get()
    }

    /// The upstream's credential is masked first, or it could be guessed by what a search finds.
    fn build_index(&self, upstream: &Upstream) -> Index {
        let mut builder = search::Builder::default();
        for item in &self.items {
            let mut definition = item.served().to_owned();
            let is_masked = upstream.mask_credentials("", &mut definition) > 0;
            let shown = |name: &str| {
                let mut json = mcp::json::quote(name);
                let is_secret = is_masked && upstream.mask_credentials("", &mut json) > 0;
                if is_secret { mcp::json::unquote(&json).unwrap_or_default().into_owned() } else { name.to_owned() }
            };
            let (name, exposed) = (&shown(&item.name), &shown(item.exposed.as_deref().unwrap_or_default()));
            builder.add(&Tool { upstream: &upstream.config().name, name, exposed, definition: &definition });
        }
        builder.finish()
    }
}
