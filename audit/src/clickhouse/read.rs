//! Answering queries. Text goes to the server only as bound parameters.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use clickhouse::query::Query;

use super::{
    connection::{Connection, READONLY, SETTING_CONSTRAINT_VIOLATION, each_row, first_row, has_code},
    schema::{self, record_columns},
};
use crate::{
    By, Field, Filter, Id, Page, Result, Row, Stats, StatsQuery,
    query::{Aggregator, MAX_LINES, Pattern, Rows, SEPARATOR, sent},
    record::Record,
    row::Number,
    wire::Input,
};

/// The year 2255, which is within a `DateTime64`.
const LAST_MICROS: u64 = 9_000_000_000_000_000;
/// Latency buckets that statistics tell apart. The last is at about 100 days.
const BUCKETS: usize = 640;

/// The reading side of the ClickHouse store. Clones share their connections.
#[derive(Clone)]
pub struct Reader {
    pub(super) connection: Arc<Connection>,
    table_seen: Arc<AtomicBool>,
}

impl Reader {
    pub fn new(config: &config::ClickHouse) -> Result<Self> {
        Ok(Self { connection: Connection::new(config)?.into(), table_seen: Arc::default() })
    }

    /// What to select from, or `None` if the table has not been created yet.
    pub(super) async fn table(&self) -> Result<Option<String>> {
        let mut missing = Vec::new();
        if !self.table_seen.load(Ordering::Relaxed) {
            if schema::inspect(&self.connection).await?.is_none() {
                return Ok(None);
            }
            missing = schema::missing_columns(&self.connection).await?;
            self.table_seen.store(missing.is_empty(), Ordering::Relaxed);
        }
        Ok(Some(schema::padded_table(&self.connection.config, &missing)))
    }

    /// Up to `limit` matching rows with ids below `before`, newest first.
    pub async fn page(&self, filter: &Filter, before: Option<Id>, limit: usize) -> Result<Page> {
        let Some(table) = self.table().await? else { return Ok(Page::default()) };
        let mut conditions = Conditions::of(filter);
        if let Some(id) = before {
            conditions.all.push(format!("time <= {} AND id < '{id}'", time(id.micros)));
        }
        // Ordering by `time` alone stops reading much sooner, and those times then pick the granules to read in full.
        let matching = conditions.all.join(" AND ");
        let wanted = limit + 1;
        conditions
            .all
            .push(format!("time IN (SELECT time FROM {table} WHERE {matching} ORDER BY time DESC LIMIT {wanted})"));
        let select = format!("SELECT id, {} FROM {table}", record_columns());
        let query = conditions.query(self, &select, &format!("ORDER BY time DESC, id DESC LIMIT {wanted}"));
        let mut rows = Rows::new(limit);
        let mut more = false;
        each_row(query, |input| {
            let row = read_row(input)?;
            more = rows.is_full();
            if !more {
                rows.push(row);
            }
            Some(!more)
        })
        .await?;
        Ok(rows.into_page(more))
    }

    /// The microsecond of the matching row that has `older` such rows before it.
    pub async fn time_after(&self, filter: &Filter, older: usize) -> Result<Option<u64>> {
        let Some(table) = self.table().await? else { return Ok(None) };
        let select = format!("SELECT toUInt64(toUnixTimestamp64Micro(time)) FROM {table}");
        let query = Conditions::of(filter).query(self, &select, &format!("ORDER BY time LIMIT 1 OFFSET {older}"));
        first_row(query, |input| input.u64()).await
    }

    pub async fn stats(&self, query: &StatsQuery) -> Result<Stats> {
        let mut aggregator = Aggregator::new(query)?;
        let Some(table) = self.table().await? else { return Ok(aggregator.finish()) };
        let (name, upstream, groups) = match query.by {
            // Grouping by two numbers is a third faster than by two texts.
            Some(By::Tool) => ("any(tool)", "any(upstream)", "sipHash64(tool), sipHash64(upstream)"),
            by => (by.map_or("''", |by| by.field().name()), "''", "a"),
        };
        let start = aggregator
            .width()
            .map_or("0".into(), |width| format!("intDiv(toUnixTimestamp64Micro(time), {width}) * {width}"));
        // An array of counters for each line takes a third of the time of also grouping by class and latency.
        let latency = format!("if({}, least(total_bucket, {BUCKETS} - 1), 0)", sent::sql());
        let counters = format!("sumResample(0, 8, 1)(count, class), sumResample(0, {BUCKETS}, 1)(count, {latency})");
        let select =
            format!("SELECT {name} AS a, {upstream} AS b, toUInt64({start}) AS start, {counters} FROM {table}");
        let grouping = format!("GROUP BY {groups}, start LIMIT {}", MAX_LINES + 1);
        let sql = || Conditions::of(&query.filter).query(self, &select, &grouping);
        // The server may stop making groups once there are enough for the aggregator to refuse the query.
        let bounded = (sql().with_setting("max_rows_to_group_by", (MAX_LINES + 1).to_string()))
            .with_setting("group_by_overflow_mode", "any");
        let mut added = Ok(());
        let mut add = |input: &mut Input<'_>| {
            let name = input.text()?;
            let upstream = input.text()?;
            let start = input.u64()?;
            let by_class = read_array(input)?;
            let by_latency = read_array(input)?;
            let group = aggregator.group(name, upstream);
            added = aggregator.add_counters(group, start, by_class, by_latency);
            Some(added.is_ok())
        };
        match each_row(bounded, &mut add).await {
            // This user may not change settings, and is left to the server's own limits.
            Err(error) if has_code(&error, &[READONLY, SETTING_CONSTRAINT_VIOLATION]) => each_row(sql(), add).await?,
            answered => answered?,
        }
        added.map(|()| aggregator.finish())
    }
}

/// A SQL expression for a time in microseconds, clamped to what ClickHouse can hold.
pub fn time(micros: u64) -> String {
    format!("fromUnixTimestamp64Micro(toInt64({}), 'UTC')", micros.min(LAST_MICROS))
}

fn read_array<'a>(input: &mut Input<'a>) -> Option<impl Iterator<Item = u64> + use<'a>> {
    let length = usize::try_from(input.varint()?).ok()?.checked_mul(8)?;
    Some(input.0.split_off(..length)?.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes)))
}

/// Reads `id` and the [`record_columns`].
pub fn read_row(input: &mut Input<'_>) -> Option<Row> {
    let mut record = Record::new(str::from_utf8(&input.array::<20>()?).ok()?.parse().ok()?);
    record[Number::Count] = Some(input.u64()? as i64);
    for number in Number::MEASURES {
        record[*number] = if input.byte()? == 0 { Some(input.u64()? as i64) } else { None };
    }
    for field in Field::ALL {
        record[field] = input.text()?;
    }
    Some(Row::from(&record))
}

/// A `WHERE` clause.
pub struct Conditions {
    pub all: Vec<String>,
    parameters: Vec<String>,
}

impl Conditions {
    pub fn of(filter: &Filter) -> Self {
        let micros = filter.micros();
        let mut all = vec![format!("time >= {} AND time < {}", time(micros.start), time(micros.end))];
        all.extend(filter.id.map(|id| format!("id = '{id}'")));
        all.extend(filter.slower_than_us().map(|limit| format!("total_us > {limit}")));
        all.extend(filter.faulted.map(|faulted| if faulted { "fault != ''" } else { "fault = ''" }.to_owned()));
        let mut parameters = Vec::new();
        for (field, patterns) in &filter.texts {
            let column = format!("`{}`", field.name());
            let mut compare = |left: &str, pattern: &Pattern| {
                let (operator, value) =
                    pattern.exact().map_or_else(|| ("LIKE", pattern.to_like()), |text| ("=", text.into()));
                parameters.push(value);
                format!("{left} {operator} {{p{}:String}}", parameters.len() - 1)
            };
            let mut alternatives: Vec<_> = patterns.iter().map(|pattern| compare(&column, pattern)).collect();
            // A tool also goes by the name that agents see. Apart, its two halves can use the table's indexes.
            for pattern in patterns.iter().filter(|pattern| *field == Field::Tool && pattern.has_upstream()) {
                let test = match pattern.exact().and_then(|name| name.split_once(SEPARATOR)) {
                    Some((upstream, tool)) => [("upstream", upstream), ("tool", tool)]
                        .map(|(column, name)| compare(column, &Pattern(name.into())))
                        .join(" AND "),
                    None => compare(&format!("concat(upstream, '{SEPARATOR}', tool)"), pattern),
                };
                alternatives.push(format!("upstream != '' AND {test}"));
            }
            all.push(format!("({}) AND {column} != ''", alternatives.join(" OR ")));
        }
        Self { all, parameters }
    }

    /// Puts the clause between the SQL of `before` and `after`, and binds its parameters.
    pub fn query(self, reader: &Reader, before: &str, after: &str) -> Query {
        let query = reader.connection.client.query_raw(&format!("{before} WHERE {} {after}", self.all.join(" AND ")));
        self.parameters.iter().enumerate().fold(query, |query, (n, value)| query.param(&format!("p{n}"), value))
    }
}
