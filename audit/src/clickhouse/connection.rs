//! The client, with the deadlines that it lacks.

use std::{error::Error as _, fmt::Display, time::Duration};

use clickhouse::{Client, query::Query};

use crate::{Error, Result, record::cut, wire::Input};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the shortest time for which servers keep a connection open.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// For a whole insert or query.
pub const TIMEOUT: Duration = Duration::from_secs(30);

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
