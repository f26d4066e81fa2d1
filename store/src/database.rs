//! A connection to SQLite or PostgreSQL. All that differs between the two is here.

use std::{
    error::Error as StdError,
    fs::{self, OpenOptions},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
    time::Duration,
};

use config::Config;
use rusqlite::types::ValueRef;
use tokio_postgres::{
    config::{Host, SslMode},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    Error,
    sql::{self, Value},
};

pub(crate) const FILE_NAME: &str = "store.db";
/// How long a statement waits for another process's write.
const LOCK_WAIT: Duration = Duration::from_secs(4);

pub(crate) type Failure = Box<dyn StdError + Send + Sync>;

/// Where the database is. It has no `Debug`, since it holds the password.
pub(crate) enum Address {
    Sqlite { data_dir: PathBuf },
    Postgres { settings: Box<tokio_postgres::Config>, ca: Option<PathBuf> },
}

impl Address {
    pub fn of(config: &Config) -> Result<Self, Error> {
        if config.store.is_incomplete {
            return Err(Error::Settings("its `url` or `key` comes from a source that this shell lacks".into()));
        }
        let Some(url) = &config.store.url else { return Ok(Self::Sqlite { data_dir: config.server.data_dir.clone() }) };
        if url.expose().contains("sslrootcert=") {
            return Err(Error::Settings("name the file of `sslrootcert` in `store.ca`, and not in the URL".into()));
        }
        // The driver does not know these two modes. Our `require` verifies as much as they do.
        let url = url
            .expose()
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut settings: tokio_postgres::Config = url.parse().map_err(|_| {
            let help = "percent-encode any of `/?#@%` in its password, and check the options after `?`";
            Error::Settings(format!("`url` is not a PostgreSQL URL: {help}"))
        })?;
        let is_local =
            |host: &Host| !matches!(host, Host::Tcp(name) if !config::is_loopback_host(name) && name != "::1");
        if settings.get_ssl_mode() == SslMode::Prefer {
            // With `prefer`, anyone on the network could turn TLS off.
            let is_plain = settings.get_hosts().iter().all(is_local) && config.store.ca.is_none();
            settings.ssl_mode(if is_plain { SslMode::Disable } else { SslMode::Require });
        }
        if settings.get_application_name().is_none() {
            settings.application_name("toolweir");
        }
        Ok(Self::Postgres { settings: settings.into(), ca: config.store.ca.clone() })
    }

    pub fn backend(&self) -> &'static str {
        match self {
            Self::Sqlite { .. } => "sqlite",
            Self::Postgres { .. } => "postgresql",
        }
    }

    pub async fn connect(&self) -> Result<Database, Failure> {
        let mut database = match self {
            Self::Sqlite { data_dir } => open_sqlite(data_dir)?,
            Self::Postgres { settings, .. } if settings.get_ssl_mode() == SslMode::Disable => {
                let (client, connection) = settings.connect(tokio_postgres::NoTls).await?;
                Database::Postgres { client, driver: tokio::spawn(connection).abort_handle() }
            }
            Self::Postgres { settings, ca } => {
                let tls = outbound::client_config(&config::UpstreamTls { ca: ca.clone(), identity: None })?;
                let (client, connection) = settings.connect(MakeRustlsConnect::new((*tls).clone())).await?;
                Database::Postgres { client, driver: tokio::spawn(connection).abort_handle() }
            }
        };
        database.migrate().await?;
        Ok(database)
    }
}

/// A failure with its causes, on one line.
pub(crate) fn describe(failure: &Failure) -> String {
    let causes = std::iter::successors(Some(&**failure as &(dyn StdError + 'static)), |&error| error.source());
    let text = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let help = match text.contains("server does not support TLS") {
        true => "; turn on its TLS, or add `?sslmode=disable` to `store.url` on a network that you trust",
        false if text.contains("UnknownIssuer") => "; name its certificate authority in `store.ca`",
        false => "",
    };
    // PostgreSQL's further lines can quote a row.
    text.lines().next().unwrap_or_default().chars().filter(|c| !c.is_control()).take(300).collect::<String>() + help
}

pub(crate) enum Database {
    Sqlite { connection: rusqlite::Connection, path: PathBuf, inode: u64 },
    Postgres { client: tokio_postgres::Client, driver: tokio::task::AbortHandle },
}

impl Drop for Database {
    fn drop(&mut self) {
        // The driver would otherwise wait for an answer from a server that has stopped giving any.
        if let Self::Postgres { driver, .. } = self {
            driver.abort();
        }
    }
}

impl Database {
    /// Starts a transaction that will write.
    pub async fn begin(&mut self) -> Result<(), Failure> {
        self.script(match self {
            Self::Sqlite { .. } => "BEGIN IMMEDIATE",
            // A replica that freezes here holds the counter, and with it every other replica's writes.
            Self::Postgres { .. } => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 3000"
            }
        })
        .await
    }

    pub async fn script(&mut self, sql: &str) -> Result<(), Failure> {
        match self {
            Self::Sqlite { connection, .. } => Ok(connection.execute_batch(sql)?),
            Self::Postgres { client, .. } => Ok(client.batch_execute(sql).await?),
        }
    }

    pub async fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Vec<Value>>, Failure> {
        match self {
            Self::Sqlite { connection, .. } => query_sqlite(connection, sql, params),
            Self::Postgres { client, .. } => query_postgres(client, sql, params).await,
        }
    }

    /// The one number that `sql` gives.
    pub async fn number(&mut self, sql: &str) -> Result<i64, Failure> {
        match self.query(sql, &[]).await?.concat()[..] {
            [Value::Integer(number)] => Ok(number),
            _ => Err("its table `toolweir_store` does not have one row".into()),
        }
    }

    /// SQLite goes on with a file that was removed or replaced, and what it then writes is lost.
    pub fn check_in_place(&self) -> Result<(), Failure> {
        match self {
            Self::Sqlite { path, inode, .. } if !fs::metadata(path).is_ok_and(|file| file.ino() == *inode) => {
                Err(format!("{} was removed or replaced", path.display()).into())
            }
            _ => Ok(()),
        }
    }

    async fn migrate(&mut self) -> Result<(), Failure> {
        let known = sql::MIGRATIONS.len() as i64;
        // A role that may not create tables can use a database that is up to date.
        if self.number(sql::FORMAT).await.is_ok_and(|format| format == known) {
            return Ok(());
        }
        self.begin().await?;
        if let Self::Postgres { .. } = self {
            // Replicas start together, and there is no table to lock yet.
            self.script("SELECT pg_advisory_xact_lock(8390891584609151346)").await?;
        }
        self.script(sql::CREATE_COUNTER).await?;
        let format = self.number(sql::FORMAT).await?;
        let due = usize::try_from(format).ok().and_then(|format| sql::MIGRATIONS.get(format..));
        for migration in due.ok_or_else(|| format!("it has format {format}, and this toolweir reads format {known}"))? {
            self.script(migration).await?;
        }
        self.query(sql::SET_FORMAT, &[Value::Integer(known)]).await?;
        self.script("COMMIT").await
    }
}

fn open_sqlite(data_dir: &Path) -> Result<Database, Failure> {
    config::create_data_dir(data_dir)?;
    let path = data_dir.join(FILE_NAME);
    if let Ok(file) = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
        // A command that runs under sudo must leave a file that the gateway can open.
        let folder = data_dir.metadata()?;
        _ = fchown(file, Some(folder.uid()), Some(folder.gid()));
    }
    let connection = rusqlite::Connection::open(&path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    // A refresh token that was replaced at the provider cannot be had again, so each commit reaches the disk.
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -512")?;
    Ok(Database::Sqlite { connection, inode: path.metadata()?.ino(), path })
}

fn query_sqlite(connection: &rusqlite::Connection, sql: &str, params: &[Value]) -> Result<Vec<Vec<Value>>, Failure> {
    let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
    let params = params.iter().take(statement.parameter_count()).map(|value| match value {
        Value::Null => ValueRef::Null,
        Value::Integer(number) => ValueRef::Integer(*number),
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
    });
    let columns = statement.column_count();
    let value = |row: &rusqlite::Row, column| {
        Ok(match row.get_ref(column)? {
            ValueRef::Integer(number) => Value::Integer(number),
            ValueRef::Text(_) => Value::Text(row.get(column)?),
            ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
            ValueRef::Null | ValueRef::Real(_) => Value::Null,
        })
    };
    let rows = statement
        .query_map(rusqlite::params_from_iter(params), |row| (0..columns).map(|at| value(row, at)).collect())?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Prepares nothing, which saves a round trip and works behind a pooler such as PgBouncer.
async fn query_postgres(
    client: &tokio_postgres::Client,
    sql: &str,
    params: &[Value],
) -> Result<Vec<Vec<Value>>, Failure> {
    let params = params.iter().map(|value| -> (&(dyn ToSql + Sync), Type) {
        match value {
            Value::Null => (&None::<i64>, Type::INT8),
            Value::Integer(number) => (number, Type::INT8),
            Value::Text(text) => (text, Type::TEXT),
            Value::Bytes(bytes) => (bytes, Type::BYTEA),
        }
    });
    let value = |row: &tokio_postgres::Row, column: usize| -> Result<Value, Failure> {
        let value = match *row.columns()[column].type_() {
            Type::INT8 => row.try_get::<_, Option<_>>(column)?.map(Value::Integer),
            Type::BYTEA => row.try_get::<_, Option<_>>(column)?.map(Value::Bytes),
            _ => row.try_get::<_, Option<_>>(column)?.map(Value::Text),
        };
        Ok(value.unwrap_or(Value::Null))
    };
    let rows = client.query_typed(sql, &params.collect::<Vec<_>>()).await?;
    rows.into_iter().map(|row| (0..row.len()).map(|at| value(&row, at)).collect()).collect()
}
