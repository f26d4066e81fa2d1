//! Reading: the audit log as support sees it.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use futures_util::{Stream, TryStreamExt, stream};
use tokio::{runtime::Handle, sync::OnceCell};

use crate::{
    Error, Filter, Glance, Id, Page, Query, Renamed, Result, Row, Stats, StatsQuery, Tail, clickhouse,
    journal::{JournalDir, Reader},
    query::{
        check_limit,
        tally::{Latest, Particulars, Tally, Wanted},
    },
    shipper, sqlite, viewer,
};

const EXPORT_CHUNK: usize = 8192;

/// Answers questions, in the gateway's process or another, whether or not the gateway runs. Cheap to clone.
///
/// If no gateway runs, the first question ships what is left in the journal.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    is_for_viewer: bool,
}

struct Shared {
    config: config::Audit,
    data_dir: PathBuf,
    backend: Backend,
    caught_up: OnceCell<Option<String>>,
    renamed: OnceLock<Box<dyn Fn() -> Vec<Renamed> + Send + Sync>>,
}

enum Backend {
    Sqlite(sqlite::Reader),
    ClickHouse(clickhouse::Reader),
}

/// Matching rows from the newest to the oldest.
enum Pages {
    Sqlite(Box<sqlite::NewestFirst>),
    ClickHouse { reader: clickhouse::Reader, filter: Filter, before: Option<Id> },
}

impl Pages {
    async fn next(self, limit: usize) -> Result<(Page, Self)> {
        match self {
            Self::Sqlite(mut newest) => blocking(move || Ok((newest.page(limit)?, Self::Sqlite(newest)))).await,
            Self::ClickHouse { reader, filter, before } => {
                let page = reader.page(&filter, before, limit).await?;
                let before = page.items.last().map(|row| row.id);
                Ok((page, Self::ClickHouse { reader, filter, before }))
            }
        }
    }
}

impl Store {
    /// Chooses the store that `config` names. Neither the database nor the network is touched before the first query.
    pub fn open(config: &config::Audit, data_dir: &Path) -> Result<Self> {
        let backend = match &config.clickhouse {
            Some(server) => Backend::ClickHouse(clickhouse::Reader::new(server)?),
            None => Backend::Sqlite(sqlite::Reader::new(data_dir)),
        };
        let shared = Arc::new(Shared {
            config: config.clone(),
            data_dir: data_dir.into(),
            backend,
            caught_up: OnceCell::new(),
            renamed: OnceLock::new(),
        });
        Ok(Self { shared, is_for_viewer: false })
    }

    /// Says where to learn the aliases of tools. It is asked only for a filter that names a tool with its upstream.
    #[must_use]
    pub fn with_renamed(self, renamed: impl Fn() -> Vec<Renamed> + Send + Sync + 'static) -> Self {
        _ = self.shared.renamed.set(Box::new(renamed));
        self
    }

    /// The same log without the values of upstreams' settings and keys' hashes.
    #[must_use]
    pub fn for_viewer(&self) -> Self {
        Self { shared: self.shared.clone(), is_for_viewer: true }
    }

    fn shown(&self, mut rows: Vec<Row>) -> Vec<Row> {
        if self.is_for_viewer {
            rows.iter_mut().for_each(viewer::hide_values);
        }
        rows
    }

    fn resolved(&self, mut filter: Filter) -> Filter {
        if self.is_for_viewer {
            viewer::narrow(&mut filter);
        }
        self.shared.renamed.get().into_iter().for_each(|renamed| filter.add_renamed(renamed));
        filter
    }

    /// One page, newest first. Rows stored meanwhile do not shift later pages.
    pub async fn query(&self, query: &Query) -> Result<Page> {
        let limit = check_limit(query.limit)?;
        let (page, _) = self.pages(query.filter.clone(), query.before()?).await?.next(limit).await?;
        Ok(Page { items: self.shown(page.items), ..page })
    }

    /// Finds a row by id, also if it is still in this `data_dir`'s journal or its call is [running](Row::RUNNING).
    pub async fn get(&self, id: Id) -> Result<Option<Row>> {
        let query = Query::from(Filter { id: Some(id), ..Filter::default() });
        let stored = async || self.query(&query).await.map(|mut page| page.items.pop());
        let first = stored().await;
        if matches!(first, Ok(Some(_))) {
            return first;
        }
        let folder = JournalDir::new(&self.shared.data_dir);
        match blocking(move || search_journal(&folder, id)).await? {
            Some(row) => Ok(self.shown(vec![row]).pop()),
            // It may have left the journal since we asked the store.
            None if first.is_ok() => stored().await,
            None => first,
        }
    }

    /// Counts and latencies of the matching rows. Fails if the query needs too many groups and time buckets.
    pub async fn stats(&self, query: &StatsQuery) -> Result<Stats> {
        let query = StatsQuery { filter: self.resolved(query.filter.clone()), ..query.clone() };
        match self.backend().await {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                blocking(move || reader.stats(&query)).await
            }
            Backend::ClickHouse(reader) => reader.stats(&query).await,
        }
    }

    /// Sums the matching rows by caller, target and verdict. `digest` is that of the configuration in force.
    ///
    /// It blocks, as does [`Store::particulars`], so call it through `spawn_blocking`.
    pub fn tally(&self, filter: Filter, digest: &str) -> Result<Tally> {
        let mut tally = Tally { filter: self.resolved(filter), digest: digest.into(), ..Tally::default() };
        match Handle::current().block_on(self.backend()) {
            Backend::Sqlite(reader) => reader.fill(&mut tally),
            Backend::ClickHouse(reader) => Handle::current().block_on(reader.fill(&mut tally)),
        }?;
        Ok(tally)
    }

    /// Reads the rows of a tally again, and hands over those whose arguments are known or that had an approval. `wanted`
    /// is by the target's number, and more than that may come.
    pub fn particulars(&self, tally: &Tally, wanted: &[Wanted], mut visit: impl FnMut(Particulars<'_>)) -> Result<()> {
        match &self.shared.backend {
            _ if wanted.iter().all(|it| *it == Wanted::Nothing) => Ok(()),
            Backend::Sqlite(reader) => reader.particulars(tally, wanted, &mut visit),
            Backend::ClickHouse(reader) => Handle::current().block_on(reader.particulars(tally, wanted, &mut visit)),
        }
    }

    /// When each caller was last heard from. It only reads, so it misses what a stopped gateway left in its journal.
    pub async fn latest(&self) -> Result<Latest> {
        match &self.shared.backend {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                blocking(move || reader.latest()).await
            }
            Backend::ClickHouse(reader) => reader.latest().await,
        }
    }

    /// Rows stored since `query.cursor` was given out, in the order of storing, so a long call shows when it ends.
    /// Without a cursor it returns no rows, and a cursor for now. It does not wait: ask again a few times a second.
    pub async fn tail(&self, query: &Query) -> Result<Tail> {
        let limit = check_limit(query.limit)?;
        let query = &Query { filter: self.resolved(query.filter.clone()), ..query.clone() };
        let tail = match self.backend().await {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                let Query { filter, cursor, .. } = query.clone();
                blocking(move || reader.tail(filter, cursor.as_deref(), limit)).await
            }
            Backend::ClickHouse(reader) => reader.tail(&query.filter, query.cursor.as_deref(), limit).await,
        }?;
        Ok(Tail { items: self.shown(tail.items), ..tail })
    }

    /// As [`Store::tail`], but it never falls behind: it returns the last `query.limit` rows, and counts the others.
    pub async fn glance(&self, query: &Query) -> Result<Glance> {
        let limit = check_limit(query.limit)?;
        let (filter, cursor) = (self.resolved(query.filter.clone()), query.cursor.clone());
        let glance = match self.backend().await {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                blocking(move || reader.glance(filter, cursor.as_deref(), limit)).await
            }
            Backend::ClickHouse(reader) => reader.glance(&filter, cursor.as_deref(), limit).await,
        }?;
        Ok(Glance { items: self.shown(glance.items), ..glance })
    }

    /// The cursor of the page whose rows are just newer than those of `query`. `None` if that is the first page.
    pub async fn previous_cursor(&self, query: &Query) -> Result<Option<String>> {
        let limit = check_limit(query.limit)?;
        let Some(id) = query.before()? else { return Ok(None) };
        let filter = Filter { since: query.filter.since.max(Some(id.time())), ..self.resolved(query.filter.clone()) };
        let micros = match self.backend().await {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                blocking(move || reader.time_after(filter, limit)).await
            }
            Backend::ClickHouse(reader) => reader.time_after(&filter, limit).await,
        }?;
        // Where rows share a microsecond, the two pages may overlap, but leave no gap.
        Ok(micros.map(|micros| Id { micros, tag: 0 }.to_string()))
    }

    /// Every matching row, newest first, in chunks and in constant memory. The first chunk may be empty.
    pub fn export(&self, filter: Filter) -> impl Stream<Item = Result<Vec<Row>>> + Send + 'static {
        enum State {
            New(Store, Filter),
            Reading(Pages),
            Done,
        }
        let store = self.clone();
        stream::try_unfold(State::New(self.clone(), filter), |state| async move {
            let pages = match state {
                State::New(store, filter) => store.pages(filter, None).await?,
                State::Reading(pages) => pages,
                State::Done => return Ok(None),
            };
            let (page, pages) = pages.next(EXPORT_CHUNK).await?;
            Ok(Some((page.items, if page.next.is_some() { State::Reading(pages) } else { State::Done })))
        })
        .map_ok(move |rows| store.shown(rows))
    }

    /// Why rows that a stopped gateway left in its journal are missing from the answers, if they may be.
    pub async fn warning(&self) -> Option<&str> {
        let catch_up = || async {
            let shared = self.shared.clone();
            let runtime = Handle::current();
            let shipped = blocking(move || runtime.block_on(shipper::catch_up(&shared.config, &shared.data_dir))).await;
            shipped
                .err()
                .map(|error| format!("the newest rows may be missing, as the journal was not shipped: {error}"))
        };
        self.shared.caught_up.get_or_init(catch_up).await.as_deref()
    }

    async fn backend(&self) -> &Backend {
        self.warning().await;
        &self.shared.backend
    }

    async fn pages(&self, filter: Filter, before: Option<Id>) -> Result<Pages> {
        let filter = self.resolved(filter);
        match self.backend().await {
            Backend::Sqlite(reader) => {
                let reader = reader.clone();
                blocking(move || Ok(Pages::Sqlite(Box::new(reader.newest(filter, before)?)))).await
            }
            Backend::ClickHouse(reader) => Ok(Pages::ClickHouse { reader: reader.clone(), filter, before }),
        }
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Store").field(&self.shared.data_dir).finish()
    }
}

/// Looks for a row that is not shipped yet. If the shipper removes segments meanwhile, the search starts over from its
/// new checkpoint.
fn search_journal(folder: &JournalDir, id: Id) -> Result<Option<Row>> {
    loop {
        let oldest = folder.segments()?.first().copied();
        let found = Reader::open(folder)?.find(id);
        if folder.segments()?.first().copied() == oldest {
            return found;
        }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(Error::Interrupted))
}
