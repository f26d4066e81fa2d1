//! One suite for both databases. It runs on SQLite, or on the PostgreSQL database that `TOOLWEIR_TEST_STORE_URL` names,
//! where each test works in a schema of its own.

#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use config::{Config, Secret};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use toolweir_store::{Changes, Error, Record, Store, Tally};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    owner: String,
    text: String,
    expires: Option<Timestamp>,
}

impl Record for Note {
    const KIND: &'static str = "note";
    const IS_MIRRORED: bool = true;

    fn owner(&self) -> &str {
        &self.owner
    }

    fn expires(&self) -> Option<Timestamp> {
        self.expires
    }
}

fn note(owner: &str, text: &str) -> Note {
    Note { owner: owner.into(), text: text.into(), expires: None }
}

struct Site {
    config: Config,
    _folder: tempfile::TempDir,
}

impl Site {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::default();
        config.server.data_dir = folder.path().into();
        if let Ok(url) = std::env::var("TOOLWEIR_TEST_STORE_URL") {
            let schema = format!("test_{}", fastrand::u64(..));
            config.store.url = Some(Secret::new(format!("{url}?options=-csearch_path%3D{schema}")));
            let site = Self { config, _folder: folder };
            site.execute(&format!("CREATE SCHEMA {schema}")).await;
            return site;
        }
        Self { config, _folder: folder }
    }

    /// Each is like another replica.
    fn store(&self) -> Store {
        Store::new(&self.config).unwrap()
    }

    /// Changes the database behind the store's back.
    async fn execute(&self, sql: &str) {
        let Some(url) = &self.config.store.url else {
            let file = self.config.server.data_dir.join("store.db");
            return rusqlite::Connection::open(file).unwrap().execute_batch(sql).unwrap();
        };
        let (client, connection) = tokio_postgres::connect(url.expose(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(sql).await.unwrap();
    }
}

async fn text(store: &Store, id: &str) -> Option<String> {
    store.get::<Note>(id).await.unwrap().map(|it| it.record.text)
}

#[tokio::test]
async fn replicas_and_their_mirrors_agree_with_a_map_after_any_writes() {
    let site = Site::new().await;
    let stores = [site.store(), site.store()];
    // Both create the tables at once.
    let (first, second) = tokio::join!(stores[0].catch_up(), stores[1].catch_up());
    first.and(second).unwrap();
    let mut random = fastrand::Rng::with_seed(17);
    let mut model = BTreeMap::<String, Note>::new();
    for step in 0..200 {
        let store = &stores[random.usize(..2)];
        let id = ["a", "b", "c'; --", "é$1", "e"][random.usize(..5)];
        let new = note(["ann", "bob"][random.usize(..2)], &step.to_string());
        match random.u8(..6) {
            0 => assert_eq!(store.remove::<Note>(id, None).await.unwrap(), model.remove(id).is_some()),
            1 => assert_eq!(store.take::<Note>(id).await.unwrap(), model.remove(id)),
            2 => {
                let removed = model.extract_if(.., |_, it| it.owner == new.owner).count();
                assert_eq!(store.remove_owned(&new.owner).await.unwrap().len(), removed);
            }
            3 => {
                assert_eq!(store.put_if(id, &new, None).await.unwrap().is_some(), !model.contains_key(id));
                model.entry(id.into()).or_insert(new);
            }
            _ => {
                store.put(id, &new).await.unwrap();
                assert_eq!(store.peek::<Note>(id).unwrap().unwrap().record, new, "a writer reads its own write");
                model.insert(id.into(), new);
            }
        }
        let reader = &stores[random.usize(..2)];
        reader.catch_up().await.unwrap();
        for found in [reader.peek_all::<Note>().unwrap(), reader.list::<Note>(None).await.unwrap()] {
            assert_eq!(found.into_iter().map(|it| (it.id, it.record)).collect::<BTreeMap<_, _>>(), model);
        }
    }
}

#[tokio::test]
async fn of_those_who_race_for_one_record_one_wins() {
    let site = Site::new().await;
    let (one, two) = (site.store(), site.store());
    for _ in 0..10 {
        let first = note("ann", "first");
        let version = one.put_if("id", &first, None).await.unwrap();
        let (a, b) = tokio::join!(one.put_if("id", &first, version), two.put_if("id", &first, version));
        assert_ne!(a.unwrap().is_some(), b.unwrap().is_some());
        let (a, b) = tokio::join!(one.take::<Note>("id"), two.take::<Note>("id"));
        assert_ne!(a.unwrap().is_some(), b.unwrap().is_some());
        assert_eq!(one.put_if("id", &first, version).await.unwrap(), None, "a removed record is not brought back");
    }
}

#[tokio::test]
async fn a_lease_has_one_holder() {
    let site = Site::new().await;
    let (one, two) = (site.store(), site.store());
    let held = one.lease("refresh", Duration::ZERO).await.unwrap().unwrap();
    assert!(two.lease("refresh", Duration::from_millis(30)).await.unwrap().is_none());
    assert!(two.lease("other", Duration::ZERO).await.unwrap().is_some());
    drop(held);
    assert!(two.lease("refresh", Duration::from_secs(20)).await.unwrap().is_some());
}

#[tokio::test]
async fn what_has_expired_or_is_too_many_is_gone() {
    let site = Site::new().await;
    let store = site.store();
    let old = Note { expires: Some(Timestamp::now() - SignedDuration::from_secs(1)), ..note("ann", "old") };
    store.put("old", &old).await.unwrap();
    assert!(store.find::<Note>("old").await.unwrap().is_none());
    site.execute("UPDATE toolweir_records SET expires = 9000000000000000").await;
    assert_eq!(text(&store, "old").await, None, "the expiry that counts is the encrypted one");

    store.put("bob's", &note("bob", "")).await.unwrap();
    for id in ["1", "2", "3", "4"] {
        store.put_among(id, &note("ann", id), 2).await.unwrap();
    }
    let ids: Vec<_> = store.list::<Note>(None).await.unwrap().into_iter().map(|it| it.id).collect();
    assert_eq!(ids, ["3", "4", "bob's"]);
}

#[tokio::test]
async fn a_watcher_hears_of_another_replicas_write_and_of_a_restore() {
    let site = Site::new().await;
    let (one, two) = (site.store(), site.store());
    let heard = Arc::new(Mutex::new(Vec::new()));
    two.watch(&heard, |heard, changes| {
        heard.lock().unwrap().push(match changes {
            Changes::All => "all".into(),
            Changes::These(changes) => format!("{} of {}", changes[0].id, changes[0].owner),
        });
    });
    assert!(matches!(two.peek::<Note>("id"), Err(Error::Unavailable(_))));
    two.catch_up().await.unwrap();
    one.put("id", &note("ann", "hello")).await.unwrap();
    assert!(two.find::<Note>("id").await.unwrap().is_some());
    site.execute("BEGIN; DELETE FROM toolweir_records; UPDATE toolweir_store SET version = 0; COMMIT").await;
    two.catch_up().await.unwrap();
    assert!(two.peek::<Note>("id").unwrap().is_none());
    assert_eq!(*heard.lock().unwrap(), ["all", "id of ann", "all"]);
}

#[tokio::test]
async fn a_key_can_be_supplied_and_rotated() {
    let mut site = Site::new().await;
    site.store().put("a", &note("ann", "under the default")).await.unwrap();
    let [first, second] = ["the first key of this test", "the second key of this test"].map(Secret::new);
    site.config.store.key = Some(first.clone());
    let version = site.store().put_if("b", &note("ann", "under the first"), None).await.unwrap();
    assert_eq!(text(&site.store(), "a").await.unwrap(), "under the default");

    site.config.store.key = Some(second);
    let store = site.store();
    assert!(matches!(store.find::<Note>("b").await, Err(Error::Unreadable)));
    assert_eq!(store.status().unwrap().unreadable, 1);
    assert_eq!(store.rekey(false).await.unwrap(), Tally { done: 1, unreadable: 1 });
    site.config.store.previous_keys = vec![first];
    assert_eq!(site.store().rekey(false).await.unwrap(), Tally { done: 1, unreadable: 0 });
    assert_eq!(text(&store, "b").await.unwrap(), "under the first");
    assert!(store.put_if("b", &note("ann", "next"), version).await.unwrap().is_some());

    site.config.store.key = Some(Secret::new("a key that never wrote anything"));
    assert_eq!(site.store().rekey(true).await.unwrap(), Tally { done: 0, unreadable: 2 });
    assert_eq!(text(&store, "b").await, None);
}

#[tokio::test]
async fn a_row_that_is_copied_to_another_id_does_not_open() {
    let site = Site::new().await;
    let store = site.store();
    store.put("ann", &note("ann", "hers")).await.unwrap();
    site.execute("UPDATE toolweir_records SET id = 'bob'").await;
    assert!(matches!(store.get::<Note>("bob").await, Err(Error::Unreadable)));
}

#[tokio::test]
async fn names_and_records_past_the_limits_are_refused_and_harm_nothing() {
    let site = Site::new().await;
    let store = site.store();
    for id in ["a\0b".to_owned(), "x".repeat(5000)] {
        assert_eq!(text(&store, &id).await, None);
        assert!(matches!(store.put(&id, &note("ann", "")).await, Err(Error::Unfit(_))));
    }
    assert!(matches!(store.put("id", &note("ann", &"x".repeat(300_000))).await, Err(Error::Unfit(_))));
    store.put("id", &note("ann", "fine")).await.unwrap();
    assert!(store.remove_owned("").await.unwrap().is_empty());
}

#[tokio::test]
async fn a_newer_format_is_left_alone_and_the_mirror_outlasts_an_outage() {
    let site = Site::new().await;
    let store = site.store();
    store.put("id", &note("ann", "kept")).await.unwrap();
    store.catch_up().await.unwrap();
    site.execute("UPDATE toolweir_store SET format = 99").await;
    let error = site.store().get::<Note>("id").await.unwrap_err().to_string();
    assert!(error.contains("it has format 99, and this toolweir reads format 1"), "{error}");

    site.execute("UPDATE toolweir_store SET format = 1; ALTER TABLE toolweir_store RENAME TO away").await;
    // A table of that name and another shape keeps the store from making a new one.
    site.execute("CREATE TABLE IF NOT EXISTS toolweir_store (other TEXT)").await;
    assert!(store.catch_up().await.is_err());
    assert!(store.status().unwrap().error.is_some());
    assert!(matches!(store.put("id", &note("ann", "lost")).await, Err(Error::Unavailable(_))));
    let kept = store.peek::<Note>("id").unwrap().unwrap();
    assert_eq!(kept.record.text, "kept");

    let mend = site.execute("BEGIN; DROP TABLE toolweir_store; ALTER TABLE away RENAME TO toolweir_store; COMMIT");
    let saved = note("ann", "saved");
    assert!(tokio::join!(store.insist("id", &saved, kept.version), mend).0.unwrap().is_some());
    assert_eq!(store.status().unwrap().error, None);
}

#[tokio::test]
async fn records_move_from_sqlite_to_postgresql_once() {
    let mut site = Site::new().await;
    let local = Store::new(&Config { store: Default::default(), ..site.config.clone() }).unwrap();
    let notes: Vec<_> = (0..1200).map(|number| (number.to_string(), note("ann", "moved"))).collect();
    local.put_all(notes.iter().map(|(id, note)| (id.as_str(), note))).await.unwrap();
    drop(local);
    // The default key is now the cluster's secret.
    site.config.cluster =
        Some(config::Cluster { url: Secret::default(), secret: Secret::new("the secret of a cluster"), ca: None });
    let store = site.store();
    store.put("7", &note("ann", "newer")).await.unwrap();
    if site.config.store.url.is_some() {
        assert_eq!(store.import(&site.config).await.unwrap(), Tally { done: 1200, unreadable: 0 });
    }
    assert!(matches!(store.import(&site.config).await, Err(Error::Settings(_))));
    store.catch_up().await.unwrap();
    assert_eq!(store.peek_all::<Note>().unwrap().len(), 1200);
    assert_eq!(text(&store, "7").await.unwrap(), "newer");
}
