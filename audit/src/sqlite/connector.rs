//! The writer's connection, which is given up when another program changes the database's files.
//!
//! A commit counts only if the files are still the same afterwards. A database that has gone is not created again while
//! the gateway runs: a backup that is about to be copied there would overwrite the rows stored meanwhile.

use std::path::PathBuf;

use rusqlite::{Connection, config::DbConfig};

use super::{
    integrity::{self, Change, FileVersions},
    schema,
};
use crate::{Error, Result, incidents::Incidents};

/// Pages in the write-ahead log at which it is copied into the database. It is SQLite's own default.
const CHECKPOINT_PAGES: i64 = 1000;

/// Opens the database to write, and remembers enough of it to tell when it has been replaced.
pub struct Connector {
    path: PathBuf,
    incidents: Incidents,
    /// How many rows the database had ever stored when it was last used. `None` before the first use.
    stored_rows: Option<u64>,
    /// Set from a change by another program until the database has passed its check.
    suspect: Option<Suspect>,
}

struct Suspect {
    files: FileVersions,
    damage: Option<&'static str>,
}

/// A connection, with the state in which it left the files.
pub struct GuardedConnection {
    pub db: Connection,
    path: PathBuf,
    files: FileVersions,
}

impl Connector {
    pub fn new(path: PathBuf, incidents: Incidents) -> Self {
        Self { path, incidents, stored_rows: None, suspect: None }
    }

    pub fn connect(&mut self) -> Result<GuardedConnection> {
        if self.stored_rows.is_some() {
            self.check_replacement()?;
        }
        let db = schema::open_to_write(&self.path)?;
        let found = schema::next_seq(&db)?;
        let missing = self.stored_rows.replace(found).unwrap_or(0).saturating_sub(found);
        if missing > 0 {
            let path = self.path.display();
            self.incidents.report(format!("{path} was replaced by a database that lacks {missing} stored rows"));
        }
        Ok(GuardedConnection { db, path: self.path.clone(), files: FileVersions::of(&self.path) })
    }

    fn check_replacement(&mut self) -> Result<()> {
        let files = FileVersions::of(&self.path);
        if !files.has_database() {
            self.suspect = Some(Suspect { files, damage: None });
            return Err(Error::DatabaseRemoved(self.path.clone()));
        }
        let Some(suspect) = &mut self.suspect else { return Ok(()) };
        if suspect.files != files {
            // A copy may be under way, so the files must stay as they are from one attempt to the next.
            *suspect = Suspect { files, damage: None };
            return Err(Error::DatabaseChanged(self.path.clone()));
        }
        let was_known = suspect.damage.is_some();
        if !was_known {
            suspect.damage = integrity::find_damage(&self.path)?;
            suspect.files = FileVersions::of(&self.path);
        }
        let Some(cause) = suspect.damage else {
            self.suspect = None;
            return Ok(());
        };
        let error = Error::DatabaseOverwritten { path: self.path.clone(), cause };
        if !was_known {
            self.incidents.report(error.to_string());
        }
        Err(error)
    }

    /// Call before a transaction. After an error the connection must be dropped.
    pub fn check(&mut self, connection: &GuardedConnection) -> Result<()> {
        self.compare(connection, FileVersions::of(&self.path))
    }

    /// Call after a transaction, whatever came of it. After an error the transaction must be taken to have failed.
    pub fn confirm(&mut self, connection: &mut GuardedConnection) -> Result<()> {
        let now = FileVersions::of(&self.path);
        connection.files.accept_commit(&now);
        self.compare(connection, now)?;
        self.stored_rows = Some(schema::next_seq(&connection.db)?);
        Ok(())
    }

    fn compare(&mut self, connection: &GuardedConnection, now: FileVersions) -> Result<()> {
        let Some(change) = connection.files.change_to(&now) else { return Ok(()) };
        // Closing would copy our write-ahead log into a file that may be someone's backup by now.
        _ = connection.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        if change == Change::Unlinked {
            // The open files still belong together. This saves the rows of a removed write-ahead log, completes a
            // database that was moved, and leaves no pages behind that SQLite would apply to its successor.
            _ = connection.db.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()));
        }
        if change == Change::Unlinked || !now.has_database() {
            let path = self.path.display();
            self.incidents.report(format!("{path}, or its -wal or -shm file, was removed or replaced while in use"));
        }
        self.suspect = Some(Suspect { files: FileVersions::of(&self.path), damage: None });
        let error = if now.has_database() { Error::DatabaseChanged } else { Error::DatabaseRemoved };
        Err(error(self.path.clone()))
    }
}

impl GuardedConnection {
    /// Runs `checkpoint`, which is the only way in which this connection writes to the database file itself.
    pub fn checkpoint<T>(&mut self, checkpoint: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let result = checkpoint(&self.db);
        self.files.accept_checkpoint(&FileVersions::of(&self.path));
        result
    }

    /// Stands in for SQLite's automatic checkpoint, whose writes could not be told from another program's.
    pub fn checkpoint_if_due(&mut self) {
        let pages = self.db.query_one("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get::<_, i64>(1));
        if pages.is_ok_and(|pages| pages >= CHECKPOINT_PAGES) {
            // The rows are safe in the write-ahead log, and the next transaction tries again.
            _ = self.checkpoint(|db| Ok(db.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?));
        }
    }
}
