//! The client, with the deadlines that it lacks.

use std::{error::Error as _, fmt::Display, time::Duration};

use clickhouse::{Client, query::Query};

use crate::{Error, Result, id::random, record::cut, wire::Input};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the shortest time for which servers keep a connection open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// For a whole insert or query.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// How often a query is sent through a balancer in search of the replica that has its session.
const SESSION_ATTEMPTS: usize = 50;

/// Codes of the server's errors.
pub const READONLY: u32 = 164;
pub const SETTING_CONSTRAINT_VIOLATION: u32 = 452;
const SESSION_NOT_FOUND: u32 = 372;
const SESSION_IS_LOCKED: u32 = 373;

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub config: config::ClickHouse,
}

impl Connection {
    /// Touches no network.
    pub fn new(config: &config::ClickHouse) -> Result<Self> {
        let files = config::UpstreamTls { ca: config.ca.clone(), identity: None };
        let tls = (config.url.scheme_str() == Some("https")).then_some(&files);
        let options = outbound::Options { tls, connect_timeout: Some(CONNECT_TIMEOUT) };
        let http = options.client(IDLE_TIMEOUT).map_err(failure)?;
        let mut client = Client::with_http_client(http).with_url(config.url.to_string());
        if config.user.is_some() || config.password.is_some() {
            client = client.with_user(config.user.as_deref().unwrap_or("default"));
        }
        if let Some(password) = &config.password {
            client = client.with_password(password.expose());
        }
        Ok(Self { client, config: config.clone() })
    }

    pub async fn execute(&self, sql: &str) -> Result<()> {
        in_time(async { Ok(self.client.query_raw(sql).execute().await?) }).await
    }

    /// As [`each_row`], on a replica of `table` that has every insert which was acknowledged before now.
    ///
    /// A balancer may send each request to another replica. So the replica that has caught up is marked with a session,
    /// and the others refuse the query.
    pub async fn each_synced_row(
        &self,
        table: &str,
        sql: &str,
        mut row: impl FnMut(&mut Input<'_>) -> Option<bool>,
    ) -> Result<()> {
        let session = format!("toolweir-{:016x}", random());
        let in_session = |sql: &str| self.client.query_raw(sql).with_setting("session_id", &session);
        let sync = in_session(&format!("SYSTEM SYNC REPLICA {table} LIGHTWEIGHT"));
        let synced = in_time(async { Ok(sync.execute().await?) }).await;
        synced.map_err(|error| failure(format_args!("cannot bring a replica up to date: {}", message_of(&error))))?;
        for _ in 0..SESSION_ATTEMPTS {
            match each_row(in_session(sql).with_setting("session_check", "1"), &mut row).await {
                Err(error) if has_code(&error, &[SESSION_NOT_FOUND, SESSION_IS_LOCKED]) => {}
                answered => return answered,
            }
        }
        Err(failure("the balancer never came back to the replica that was brought up to date"))
    }

    /// Inserts `rows`, which are in the `RowBinary` format, and returns once they are stored.
    pub async fn insert(&self, table: &str, columns: &str, token: &str, rows: Vec<u8>) -> Result<()> {
        let mut insert =
            (self.client.insert_formatted_with(format!("INSERT INTO {table} ({columns}) FORMAT RowBinary")))
                .with_setting("async_insert", "0")
                .with_setting("insert_deduplicate", "1")
                .with_setting("insert_deduplication_token", token);
        in_time(async {
            insert.send(rows.into()).await?;
            Ok(insert.end().await?)
        })
        .await
    }
}

/// Runs `query`, and hands the answer to `row` as it arrives, in the `RowBinary` format.
///
/// `row` returns `None`, having done nothing, if the bytes run out; otherwise whether to go on.
pub async fn each_row(query: Query, mut row: impl FnMut(&mut Input<'_>) -> Option<bool>) -> Result<()> {
    in_time(async {
        // Otherwise an error could arrive in the midst of the rows, and be read as one.
        let mut answer = query.with_setting("wait_end_of_query", "1").fetch_bytes("RowBinary")?;
        let mut buffer = Vec::new();
        while let Some(bytes) = answer.next().await? {
            buffer.extend_from_slice(&bytes);
            let mut input = Input(&buffer);
            let mut unread = buffer.len();
            while let Some(more) = row(&mut input) {
                if !more {
                    return Ok(());
                }
                unread = input.0.len();
            }
            buffer.drain(..buffer.len() - unread);
        }
        if buffer.is_empty() { Ok(()) } else { Err(failure("an answer could not be read")) }
    })
    .await
}

/// The first row of an answer.
pub async fn first_row<T>(query: Query, read: impl Fn(&mut Input<'_>) -> Option<T>) -> Result<Option<T>> {
    let mut first = None;
    each_row(query, |input| {
        let row = read(input)?;
        first.get_or_insert(row);
        Some(true)
    })
    .await?;
    Ok(first)
}

pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(failure(format_args!("no answer in {}", config::format_duration(TIMEOUT))));
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(late)
}

/// Whether the server has refused with one of these codes.
pub fn has_code(error: &Error, codes: &[u32]) -> bool {
    let message = message_of(error);
    let code = message.split_once("Code: ").and_then(|(_, rest)| rest.split('.').next()?.trim().parse().ok());
    code.is_some_and(|code| codes.contains(&code))
}

/// An error's text, to go within that of another [`failure`].
pub fn message_of(error: &Error) -> String {
    match error {
        Error::ClickHouse(message) => message.clone(),
        other => other.to_string(),
    }
}

pub fn failure(message: impl Display) -> Error {
    let message = message.to_string();
    let (message, mark) = cut(message.trim(), 500);
    Error::ClickHouse([message, mark].concat())
}

impl From<clickhouse::error::Error> for Error {
    fn from(error: clickhouse::error::Error) -> Self {
        // The innermost cause is the one that says "connection refused" or "unknown issuer".
        match std::iter::successors(error.source(), |cause| (*cause).source()).last() {
            Some(cause) => failure(cause),
            None => failure(error),
        }
    }
}
