//! The records for a backup, and from one. They stay encrypted, and go from either database to either.

use base64::{Engine, prelude::BASE64_STANDARD};
use config::Config;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Record, Store, Version,
    database::FILE_NAME,
    sql::{self, Expected, Row},
};

#[derive(Serialize, Deserialize)]
pub struct SealedRecord {
    pub kind: String,
    id: String,
    owner: String,
    /// In base64.
    sealed: String,
    expires: i64,
    is_mirrored: bool,
}

/// Stands in a store while it is being filled, so that another try may go on.
#[derive(Serialize, Deserialize)]
struct Filling;

impl Record for Filling {
    const KIND: &'static str = "restore";
}

impl Store {
    /// Whether `config` has a database, without creating one.
    pub fn exists(config: &Config) -> bool {
        config.store.url.is_some() || config.store.is_incomplete || config.server.data_dir.join(FILE_NAME).exists()
    }

    /// Every record. Those that calls need are read in one statement, and so fit together.
    pub async fn export(&self) -> Result<Vec<SealedRecord>, Error> {
        let mut records = Vec::new();
        for is_mirrored in [true, false] {
            let rows = self.run(false, vec![sql::all(is_mirrored)]).await?;
            records.extend(rows.into_iter().map(|Row { kind, id, owner, sealed, expires, .. }| {
                let sealed = BASE64_STANDARD.encode(sealed.unwrap_or_default());
                SealedRecord { kind, id, owner, sealed, expires, is_mirrored }
            }));
        }
        Ok(records)
    }

    /// Whether it knows of no person, key or account, nor of one that has ended.
    pub async fn is_vacant(&self) -> Result<bool, Error> {
        let has_row = async |statement| self.run(false, vec![statement]).await.map(|rows| !rows.is_empty());
        Ok(!has_row(sql::any_mirrored()).await? || has_row(sql::get(Filling::KIND, Filling::KIND)).await?)
    }

    /// Adds the records whose ids it does not have.
    pub async fn fill(&self, records: &[SealedRecord]) -> Result<(), Error> {
        self.put(Filling::KIND, &Filling).await?;
        for records in records.chunks(500) {
            let put = |SealedRecord { kind, id, owner, sealed, expires, is_mirrored }: &SealedRecord| {
                let sealed = Some(BASE64_STANDARD.decode(sealed).map_err(|_| Error::Unreadable)?);
                let (kind, id, owner) = (kind.clone(), id.clone(), owner.clone());
                let row = Row { kind, id, owner, sealed, version: Version::default(), expires: *expires };
                Ok(sql::put(row, *is_mirrored, Expected::Nothing))
            };
            self.run(true, records.iter().map(put).collect::<Result<_, Error>>()?).await?;
        }
        self.remove::<Filling>(Filling::KIND, None).await.map(drop)
    }
}
