//! Seeded tampering with either store. Each change must be found, as what it is and where it is.

use std::fs;

use audit::{Durability, FindingKind, Intent, Log, Outcome, Report};
use fastrand::Rng;
use rusqlite::Connection;

use crate::rig::*;

/// More than a block of SQLite's and several tiles, in two runs.
const ROWS: usize = 4400;
const ROUNDS: usize = 4;

struct Store {
    config: config::Audit,
    data_dir: std::path::PathBuf,
    _rig: Rig,
}

impl Store {
    async fn filled(setup: Setup) -> Store {
        let rig = setup.stopped();
        let config = config::Config::load(rig.config_path()).unwrap();
        let store = Store { config: config.audit, data_dir: config.server.data_dir, _rig: rig };
        let mut random = Rng::with_seed(1);
        for _ in 0..2 {
            let log = Log::open(&store.config, &store.data_dir).unwrap();
            for _ in 0..ROWS / 2 {
                let [key, tool, detail] = [(); 3].map(|()| "x".repeat(random.usize(..4)));
                let intent = Intent { key: &key, tool: &tool, detail: &detail, ..Intent::default() };
                let outcome = Outcome { response_bytes: random.u64(..1000), ..Outcome::default() };
                log.begin(&intent, Durability::Os).await.unwrap().complete(&outcome);
            }
            until("the rows to be stored", async || log.status().backlog_rows == 0).await;
            log.close().await;
        }
        audit::Store::open(&store.config, &store.data_dir).unwrap().warning().await;
        store.assert_intact().await;
        store
    }

    async fn verify(&self) -> Report {
        audit::verify(&self.config, &self.data_dir, Default::default()).await.unwrap()
    }

    async fn assert_intact(&self) {
        assert_eq!(self.verify().await, Report { trees: 1, verified: ROWS as u64, ..Report::default() });
    }

    /// Every finding must be of `kind`, and one of them at `place`.
    async fn assert_finds(&self, change: &str, kind: FindingKind, place: Option<String>) {
        let findings = self.verify().await.findings;
        let is_named = findings.iter().any(|it| place.is_none() || it.place == place);
        assert!(
            is_named && findings.iter().all(|it| it.kind == kind),
            "{change}: no {kind:?} at {place:?} in {findings:#?}"
        );
    }

    async fn assert_objects(&self, change: &str) {
        assert!(!self.verify().await.findings.is_empty(), "{change}");
    }
}

/// Two different rows, neither of them the last.
fn pick(random: &mut Rng) -> (usize, usize) {
    let row = random.usize(..ROWS - 1);
    (row, (row + random.usize(1..ROWS - 1)) % (ROWS - 1))
}

#[tokio::test]
async fn in_sqlite() {
    let store = Store::filled(Rig::builder()).await;
    let path = store.data_dir.join("audit.db");
    let columns = |table: &str| -> Vec<String> {
        let db = Connection::open(&path).unwrap();
        let mut names = db.prepare("SELECT name FROM pragma_table_info(?) WHERE cid > 0").unwrap();
        names.query_map([table], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let tables = ["records", "callers", "targets", "verdicts"].map(|table| (table, columns(table)));
    let pristine = fs::read(&path).unwrap();
    let tamper = |change: String| {
        ["db-wal", "db-shm"].iter().for_each(|suffix| _ = fs::remove_file(path.with_extension(suffix)));
        fs::write(&path, &pristine).unwrap();
        Connection::open(&path).unwrap().execute_batch(&change).unwrap();
        change
    };
    let at = |seq: usize| Some(format!("seq {seq}"));
    let mut random = Rng::with_seed(2);

    for (table, column) in tables.iter().flat_map(|(table, columns)| columns.iter().map(move |it| (*table, it))) {
        let row = random.usize(..ROWS);
        let value =
            format!(r#""{column}" = iif(typeof("{column}") = 'text', "{column}" || '!', ifnull("{column}", 0) + 1)"#);
        let (which, place) = match table.strip_suffix('s').filter(|_| table != "records") {
            // A name is shared by more rows than a report lists.
            Some(reference) => (format!("id = (SELECT {reference} FROM records WHERE seq = {row})"), None),
            None => (format!("seq = {row}"), at(row)),
        };
        store
            .assert_finds(&tamper(format!("UPDATE {table} SET {value} WHERE {which}")), FindingKind::Edited, place)
            .await;
    }
    let others = tables[0].1.iter().map(|it| format!("\"{it}\"")).collect::<Vec<_>>().join(", ");
    for _ in 0..ROUNDS {
        let (row, other) = pick(&mut random);
        let (beyond, tile) = (ROWS + other, row / 1024);
        let copy = |seq: &str| format!("INSERT INTO records SELECT {seq}, {others} FROM records WHERE seq = {row}");
        let moved = |from: &str, to: &str| format!("UPDATE records SET seq = {to} WHERE seq = {from};");
        let swap = [
            moved(&row.to_string(), "-1"),
            moved(&other.to_string(), &row.to_string()),
            moved("-1", &other.to_string()),
        ];
        let odd = random.choice(["NULL", "'text'", "x'ff'", "1.5", "-1", "-9223372036854775808"]).unwrap();
        let column = random.choice(["micros", "tag", "caller", "count", "total_us"]).unwrap();
        for (change, kind, place) in [
            (format!("UPDATE records SET {column} = {odd} WHERE seq = {row}"), FindingKind::Edited, at(row)),
            (format!("DELETE FROM records WHERE seq = {row}"), FindingKind::Removed, at(row)),
            (format!("DELETE FROM records WHERE seq <= {row}"), FindingKind::Removed, at(0)),
            (format!("DELETE FROM records WHERE seq >= {row}"), FindingKind::TailCut, at(row)),
            (copy(&beyond.to_string()), FindingKind::Added, at(beyond)),
            (copy("-7"), FindingKind::Added, Some("seq -7".into())),
            (swap.concat(), FindingKind::Reordered, at(row)),
            (format!("UPDATE counter SET next_seq = {row}"), FindingKind::Hidden, None),
            (format!("DELETE FROM block_columns WHERE id = {} << 48", row % 12), FindingKind::Hidden, None),
            (
                format!("DELETE FROM tiles WHERE number >= {tile}; DELETE FROM records WHERE seq >= {tile} * 1024"),
                FindingKind::TailCut,
                None,
            ),
        ] {
            store.assert_finds(&tamper(change), kind, place).await;
        }
        let cut = random.usize(1..3000);
        for change in [
            format!("DELETE FROM tiles WHERE number = {tile}"),
            format!(
                "UPDATE tiles SET body = CAST(substr(body, 1, {cut}) || substr(body, {cut} + 2) AS BLOB) WHERE number = {tile}"
            ),
            format!(
                "UPDATE tiles SET checkpoint = replace(checkpoint, 'expired 1970', 'expired 2970') WHERE number = {tile}"
            ),
        ] {
            store.assert_objects(&tamper(change)).await;
        }
    }
    for change in
        ["DROP TABLE tiles", "DELETE FROM blocks", "DELETE FROM tiles; DELETE FROM records; DELETE FROM blocks"]
    {
        store.assert_objects(&tamper(change.into())).await;
    }
    tamper("VACUUM".into());
    store.assert_intact().await;
}

#[tokio::test]
#[ignore = "needs ClickHouse: tests/interop/run clickhouse"]
async fn in_clickhouse() {
    let server = ClickHouse::start().await;
    let store = Store::filled(Rig::builder().set("audit.clickhouse", &server.settings("gateway"))).await;
    let copies = "CREATE TABLE toolweir.rows ENGINE = Memory AS \
        SELECT *, row_number() OVER (ORDER BY position) - 1 AS n FROM toolweir.audit; \
        CREATE TABLE toolweir.tiles ENGINE = Memory AS SELECT * FROM toolweir.audit_tiles FINAL; \
        ALTER TABLE toolweir.audit MODIFY SETTING non_replicated_deduplication_window = 0";
    server.sql(copies).await;
    let places = server.sql("SELECT run, position FROM toolweir.rows ORDER BY n").await;
    let places: Vec<_> = places.lines().map(|line| line.split_once('\t').unwrap()).collect();
    let at = |row: usize| Some(format!("run {}, position {}", places[row].0, places[row].1));
    // Fills the table afresh, since ClickHouse does not update the columns of its key.
    let tamper = async |replace: &str, rest: &str| {
        let select = format!("SELECT * EXCEPT (n) {replace} FROM toolweir.rows AS old {rest}");
        server.sql(&format!("TRUNCATE TABLE toolweir.audit; INSERT INTO toolweir.audit {select}")).await;
        select
    };
    let mut random = Rng::with_seed(3);

    let columns = "SELECT name, type FROM system.columns WHERE database = 'toolweir' AND table = 'audit' \
                   AND name NOT IN ('month', 'stored', 'run', 'position') FORMAT TSVRaw";
    for (column, kind) in server.sql(columns).await.lines().map(|line| line.split_once('\t').unwrap()) {
        let row = random.usize(..ROWS);
        let old = format!("old.`{column}`");
        let value = match column {
            "id" => format!("toFixedString(upper({old}), 20)"),
            "time" => format!("{old} {} INTERVAL 1 MICROSECOND", random.choice(["+", "-"]).unwrap()),
            _ if kind.contains("String") => {
                format!("concat({old}, {})", random.choice(["'!'", "unhex('ff')"]).unwrap())
            }
            _ => format!("CAST(ifNull({old}, 0) + 1, '{kind}')"),
        };
        let change = tamper(&format!("REPLACE (if(n = {row}, {value}, {old}) AS `{column}`)"), "").await;
        store.assert_finds(&change, FindingKind::Edited, at(row)).await;
    }
    for _ in 0..ROUNDS / 2 {
        let (row, other) = pick(&mut random);
        let ((run, position), (other_run, other_position)) = (places[row], places[other]);
        let swap = format!(
            "REPLACE (multiIf(n = {row}, {other_run}, n = {other}, {run}, old.run) AS run, \
             multiIf(n = {row}, {other_position}, n = {other}, {position}, old.position) AS position)"
        );
        let copy =
            |replace: &str| format!("UNION ALL SELECT * EXCEPT (n) {replace} FROM toolweir.rows WHERE n = {row}");
        for (replace, rest, kind, place) in [
            ("", format!("WHERE n != {row}"), FindingKind::Removed, at(row)),
            ("", format!("WHERE n > {row}"), FindingKind::Removed, at(0)),
            ("", format!("WHERE n < {row}"), FindingKind::TailCut, at(row)),
            ("", copy(""), FindingKind::Added, at(row)),
            ("", copy("REPLACE (toUInt64(7) AS run)"), FindingKind::Added, Some(format!("run 7, position {position}"))),
            (&swap, String::new(), FindingKind::Reordered, at(row)),
        ] {
            store.assert_finds(&tamper(replace, &rest).await, kind, place).await;
        }
    }
    // More rows than are read at once.
    let many = "UNION ALL SELECT * EXCEPT (n, number) REPLACE (toUInt64(7) AS run, bitShiftLeft(number, 36) + position AS position) \
                FROM toolweir.rows, numbers(8) AS copies";
    tamper("", many).await;
    let report = store.verify().await;
    assert_eq!((report.verified, report.findings.len() + report.omitted as usize), (ROWS as u64, 8 * ROWS));
    tamper("", "").await;
    store.assert_intact().await;
    for tiles in ["* FROM toolweir.tiles WHERE number != 2", "* REPLACE (reverse(body) AS body) FROM toolweir.tiles"] {
        server
            .sql(&format!("TRUNCATE TABLE toolweir.audit_tiles; INSERT INTO toolweir.audit_tiles SELECT {tiles}"))
            .await;
        store.assert_objects(tiles).await;
    }
    server.sql("DROP DATABASE toolweir").await;
    store.assert_finds("everything", FindingKind::TailCut, None).await;
}
