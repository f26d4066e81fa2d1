//! A `data_dir` and a store of its own for each test.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use tempfile::TempDir;
use toolweir_audit::{Durability, Filter, Id, Intent, Log, Outcome, Row, Store};

pub struct Rig {
    pub dir: TempDir,
    pub config: config::Audit,
}

impl Rig {
    pub fn sqlite() -> Self {
        let config = config::Audit { node: "node-1".into(), ..config::Audit::default() };
        Self { dir: tempfile::tempdir().unwrap(), config }
    }

    pub fn clickhouse() -> Self {
        let url = std::env::var("TOOLWEIR_TEST_CLICKHOUSE").expect("TOOLWEIR_TEST_CLICKHOUSE must be set");
        Self::clickhouse_at(&url, format!("test_{:x}", fastrand::u64(..)))
    }

    pub fn clickhouse_at(url: &str, database: String) -> Self {
        let (credentials, host) = url.trim_start_matches("http://").split_once('@').expect("USER:PASSWORD@");
        let (user, password) = credentials.split_once(':').expect("USER:PASSWORD@");
        let mut rig = Self::sqlite();
        rig.config.clickhouse = Some(config::ClickHouse {
            url: format!("http://{host}").parse().unwrap(),
            database,
            user: Some(user.into()),
            password: Some(config::Secret::new(password)),
            ..config::ClickHouse::default()
        });
        rig
    }

    pub fn log(&self) -> Log {
        Log::open(&self.config, self.dir.path()).unwrap()
    }

    pub fn store(&self) -> Store {
        Store::open(&self.config, self.dir.path()).unwrap()
    }

    pub async fn rows(&self, filter: Filter) -> Vec<Row> {
        self.store().export(filter).try_concat().await.unwrap()
    }

    /// Oldest first.
    pub async fn ids(&self) -> Vec<Id> {
        self.rows(Filter::default()).await.iter().rev().map(|row| row.id).collect()
    }

    /// Runs a statement on ClickHouse, in which the table is `$table`.
    pub async fn sql(&self, sql: &str) -> String {
        let server = self.config.clickhouse.as_ref().unwrap();
        let client = clickhouse::Client::default()
            .with_url(server.url.to_string())
            .with_user(server.user.as_ref().unwrap())
            .with_password(server.password.as_ref().unwrap().expose());
        let sql = sql.replace("$table", &format!("{}.audit", server.database));
        let bytes = client.query_raw(&sql).fetch_bytes("TSVRaw").unwrap().collect().await.unwrap();
        String::from_utf8(bytes.into()).unwrap()
    }
}

pub async fn call(log: &Log, intent: &Intent<'_>) -> Id {
    let call = log.begin(intent, Durability::Os).await.unwrap();
    let id = call.id();
    call.complete(&Outcome::default());
    id
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn filter(pairs: &str) -> Filter {
    Filter::from_pairs(pairs.split('&').filter_map(|pair| pair.split_once('='))).unwrap()
}
