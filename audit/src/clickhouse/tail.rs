//! Following the table. It has no order of arrival, but each run's rows arrive in the order of their positions.

use std::{collections::BTreeMap, fmt, str::FromStr};

use super::{
    connection::{TIMEOUT, each_row, first_row},
    read::{Conditions, Reader, read_row},
    schema::record_columns,
};
use crate::{
    Error, Filter, Glance, Result, Tail,
    query::{Rows, bad_cursor},
};

/// Seconds by which a row's `stored` may precede the moment at which it can be seen.
const VISIBILITY_LAG_SECS: u64 = 2 * TIMEOUT.as_secs();

/// Rows stored before `since`, by the server's clock, have been seen. So have a run's rows up to its position.
struct Cursor {
    since: u64,
    positions: BTreeMap<u64, u64>,
}

/// The rows between a cursor and the present.
struct Unseen {
    table: String,
    cursor: Cursor,
    positions: String,
}

impl Unseen {
    fn conditions(&self, filter: &Filter) -> Conditions {
        let mut conditions = Conditions::of(filter);
        conditions.all.extend([format!("stored >= toDateTime({})", self.cursor.since), self.positions.clone()]);
        conditions
    }
}

impl Reader {
    /// Matching rows stored since `cursor`. Without a cursor it returns no rows, only a cursor for now.
    pub async fn tail(&self, filter: &Filter, cursor: Option<&str>, limit: usize) -> Result<Tail> {
        let (head, unseen) = self.look_ahead(cursor).await?;
        let Some(unseen) = unseen else { return Ok(Tail { items: Vec::new(), next: head.to_string() }) };
        let select = format!("SELECT run, position, id, {} FROM {}", record_columns(), unseen.table);
        let query =
            unseen.conditions(filter).query(self, &select, &format!("ORDER BY run, position LIMIT {}", limit + 1));
        let mut cursor = unseen.cursor;
        let mut rows = Rows::new(limit);
        let mut more = false;
        each_row(query, |input| {
            let run = input.u64()?;
            let position = input.u64()?;
            let row = read_row(input)?;
            more = rows.is_full();
            if !more {
                rows.push(row);
                cursor.positions.insert(run, position);
            }
            Some(!more)
        })
        .await?;
        Ok(Tail { items: rows.items, next: if more { cursor } else { head }.to_string() })
    }

    /// As [`Reader::tail`], but with the rows that ended last, whichever gateway stored them.
    pub async fn glance(&self, filter: &Filter, cursor: Option<&str>, limit: usize) -> Result<Glance> {
        let (head, unseen) = self.look_ahead(cursor).await?;
        let Some(unseen) = unseen else { return Ok(Glance { next: head.to_string(), ..Glance::default() }) };
        let select = format!("SELECT id, {} FROM {}", record_columns(), unseen.table);
        let order = format!("ORDER BY toUnixTimestamp64Micro(time) + ifNull(total_us, 0) DESC, id DESC LIMIT {limit}");
        let mut rows = Rows::new(limit);
        each_row(unseen.conditions(filter).query(self, &select, &order), |input| {
            rows.push(read_row(input)?);
            Some(!rows.is_full())
        })
        .await?;
        let mut skipped = 0;
        if rows.is_full() {
            let count = unseen.conditions(filter).query(self, &format!("SELECT count() FROM {}", unseen.table), "");
            skipped = first_row(count, |input| input.u64()).await?.unwrap_or(0).saturating_sub(rows.items.len() as u64);
        }
        Ok(Glance { items: rows.items, skipped, next: head.to_string() })
    }

    /// A cursor for now, and what has been stored since `cursor`, if anything has.
    async fn look_ahead(&self, cursor: Option<&str>) -> Result<(Cursor, Option<Unseen>)> {
        let cursor: Option<Cursor> = cursor.map(str::parse).transpose()?;
        let now = first_row(self.connection.client.query_raw("SELECT toUInt64(now())"), |input| input.u64()).await?;
        let mut head =
            Cursor { since: now.unwrap_or(0).saturating_sub(VISIBILITY_LAG_SECS), positions: BTreeMap::new() };
        let Some(table) = self.table().await? else { return Ok((head, None)) };
        let recent = format!(
            "stored >= toDateTime({})",
            cursor.as_ref().map_or(head.since, |cursor| cursor.since.min(head.since))
        );
        let heads = format!("SELECT run, max(position) FROM {table} WHERE {recent} GROUP BY run");
        each_row(self.connection.client.query_raw(&heads), |input| {
            head.positions.insert(input.u64()?, input.u64()?);
            Some(true)
        })
        .await?;
        let unseen = cursor.and_then(|cursor| Some(Unseen { table, positions: cursor.unseen(&head)?, cursor }));
        Ok((head, unseen))
    }
}

impl Cursor {
    /// The condition for rows after this cursor and up to `head`, if there are any.
    fn unseen(&self, head: &Self) -> Option<String> {
        let ranges = head.positions.iter().filter_map(|(run, last)| {
            let seen = self.positions.get(run).unwrap_or(&0);
            (seen < last).then(|| format!("run = {run} AND position > {seen} AND position <= {last}"))
        });
        Some(ranges.collect::<Vec<_>>()).filter(|any| !any.is_empty()).map(|any| format!("({})", any.join(" OR ")))
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.since)?;
        self.positions.iter().try_for_each(|(run, position)| write!(f, ".{run:x}.{position:x}"))
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<u64>> = text.split('.').map(|number| u64::from_str_radix(number, 16).ok()).collect();
        match numbers.as_deref().and_then(<[u64]>::split_first).map(|(since, rest)| (*since, rest.as_chunks())) {
            Some((since, (pairs, []))) => {
                Ok(Self { since, positions: pairs.iter().map(|[run, position]| (*run, *position)).collect() })
            }
            _ => Err(bad_cursor()),
        }
    }
}
