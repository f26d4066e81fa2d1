//! Where rows come from: the configured store, whether or not the gateway runs, or a remote gateway's admin API.

use std::{pin::pin, sync::Arc};

use admin::{Client, ClientError};
use audit::{Id, MAX_LIMIT, Page, Query, Row, Stats, StatsQuery, Store, Tail};
use config::Config;
use futures_util::TryStreamExt;

use crate::{Global, connect::AdminArgs, output};

pub enum Source {
    Store(Store),
    Remote(Box<Client>),
}

impl Source {
    pub async fn open(admin: &AdminArgs, global: &Global) -> anyhow::Result<Self> {
        if let Some(client) = admin.remote()? {
            return Ok(Self::Remote(client.into()));
        }
        let config = match Config::load_without_upstream_secrets(global.config_path()?) {
            Ok(config) => config,
            // The file is invalid, but a running gateway still knows its store, so ask that.
            Err(invalid) => return Ok(Self::Remote(admin.client(global).map_err(|_| invalid)?.into())),
        };
        open_store(config.into()).await.map(Self::Store)
    }

    /// Hands over up to `limit` rows in chunks, in constant memory, and returns the cursor of the rest.
    pub async fn read(
        &self,
        mut query: Query,
        limit: Option<usize>,
        mut take: impl FnMut(&[Row]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<String>> {
        if let (Self::Store(store), None, None) = (self, limit, &query.cursor) {
            let mut chunks = pin!(store.export(query.filter));
            while let Some(rows) = chunks.try_next().await? {
                take(&rows)?;
            }
            return Ok(None);
        }
        let mut wanted = limit.unwrap_or(usize::MAX);
        loop {
            query.limit = wanted.min(MAX_LIMIT);
            let Page { items, next } = self.page(&query).await?;
            take(&items)?;
            wanted = wanted.saturating_sub(items.len());
            if wanted == 0 || next.is_none() {
                return Ok(next);
            }
            query.cursor = next;
        }
    }

    pub async fn page(&self, query: &Query) -> anyhow::Result<Page> {
        Ok(match self {
            Self::Store(store) => store.query(query).await?,
            Self::Remote(client) => client.audit(query).await?,
        })
    }

    pub async fn row(&self, id: Id) -> anyhow::Result<Option<Row>> {
        Ok(match self {
            Self::Store(store) => store.get(id).await?,
            Self::Remote(client) => client.audit_row(id).await?,
        })
    }

    pub async fn stats(&self, query: &StatsQuery) -> anyhow::Result<Stats> {
        Ok(match self {
            Self::Store(store) => store.stats(query).await?,
            Self::Remote(client) => client.audit_stats(query).await?,
        })
    }

    pub async fn tail(&self, query: &Query) -> anyhow::Result<Tail> {
        Ok(match self {
            Self::Store(store) => store.tail(query).await?,
            Self::Remote(client) => client.audit_tail(query).await?,
        })
    }
}

pub async fn open_store(config: Arc<Config>) -> anyhow::Result<Store> {
    let store = Store::open(&config.audit, &config.server.data_dir)?.with_renamed(move || gateway::renamed(&config));
    if let Some(warning) = store.warning().await {
        output::note(format_args!("warning: {warning}"));
    }
    Ok(store)
}

/// Whether asking again could work: the fault lies with neither the question nor the token.
pub fn is_retryable(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(ClientError::Refused(problem)) => problem.status >= 500,
        _ => !matches!(error.downcast_ref(), Some(audit::Error::Query(_))),
    }
}
