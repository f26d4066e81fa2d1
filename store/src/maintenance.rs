//! Work on every record: changing the key, and moving from SQLite to PostgreSQL.

use std::fs;

use config::Config;

use crate::{
    Error, Store,
    database::FILE_NAME,
    sql::{self, Expected, Row, Statement},
};

/// How many records a piece of maintenance went through.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub done: usize,
    /// Those that no configured key opens.
    pub unreadable: usize,
}

impl Store {
    /// Encrypts with the current key every record that has another. Gateways may go on running.
    pub async fn rekey(&self, discard_unreadable: bool) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        let mut pages = Pages::new(self, |after| sql::sealed_otherwise(self.keys().current_id(), after));
        while let Some(rows) = pages.next().await? {
            let mut writes = Vec::new();
            for row in rows {
                match self.resealed(&row, &mut tally)? {
                    Some(sealed) => writes.push(sql::reseal(&row, sealed)),
                    None => writes.extend(discard_unreadable.then(|| removal(&row))),
                }
            }
            self.run(true, writes).await?;
        }
        Ok(tally)
    }

    /// Whether `config` names PostgreSQL, while `data_dir` still has a SQLite store.
    pub fn has_something_to_import(config: &Config) -> bool {
        config.store.url.is_some() && config.server.data_dir.join(FILE_NAME).exists()
    }

    /// Moves the records of `data_dir`'s SQLite store into this one, unless it already has their ids. They are not left
    /// behind, or a second import would undo the sign-outs since the first.
    pub async fn import(&self, config: &Config) -> Result<Tally, Error> {
        if !Self::has_something_to_import(config) {
            return Err(Error::Settings(format!("an import needs a `url`, and a {FILE_NAME} in `data_dir`")));
        }
        let source =
            Self::new(&Config { store: config::Store { url: None, ..config.store.clone() }, ..config.clone() })?;
        let mut tally = Tally::default();
        for is_mirrored in [false, true] {
            let mut pages = Pages::new(&source, |after| sql::page(is_mirrored, after));
            while let Some(rows) = pages.next().await? {
                let (mut puts, mut removals) = (Vec::new(), Vec::new());
                for row in rows {
                    if let Some(sealed) = self.resealed(&row, &mut tally)? {
                        removals.push(removal(&row));
                        puts.push(sql::put(Row { sealed: Some(sealed), ..row }, is_mirrored, Expected::Nothing));
                    }
                }
                self.run(true, puts).await?;
                source.run(true, removals).await?;
            }
        }
        drop(source);
        if tally.unreadable == 0 {
            for suffix in ["", "-wal", "-shm"] {
                _ = fs::remove_file(config.server.data_dir.join(format!("{FILE_NAME}{suffix}")));
            }
        }
        Ok(tally)
    }

    /// The row's record under the current key, if any key opens it.
    fn resealed(&self, row: &Row, tally: &mut Tally) -> Result<Option<Vec<u8>>, Error> {
        let mut sealed = row.sealed.clone().unwrap_or_default();
        let text = self.keys().open(&row.kind, &row.id, &mut sealed).ok();
        *(if text.is_some() { &mut tally.done } else { &mut tally.unreadable }) += 1;
        text.map(|text| self.keys().seal(&row.kind, &row.id, text.into())).transpose()
    }
}

fn removal(row: &Row) -> Statement {
    sql::remove(&row.kind, &row.id, Some(row.version))
}

/// Reads a query's rows a few hundred at a time, so that no transaction holds up a gateway for long.
struct Pages<'a, Q> {
    store: &'a Store,
    query: Q,
    /// The kind and id of the last row.
    after: (String, String),
}

impl<'a, Q: Fn((&str, &str)) -> Statement> Pages<'a, Q> {
    fn new(store: &'a Store, query: Q) -> Self {
        Self { store, query, after: Default::default() }
    }

    async fn next(&mut self) -> Result<Option<Vec<Row>>, Error> {
        let rows = self.store.run(false, vec![(self.query)((&self.after.0, &self.after.1))]).await?;
        let Some(last) = rows.last() else { return Ok(None) };
        self.after = (last.kind.clone(), last.id.clone());
        Ok(Some(rows))
    }
}
