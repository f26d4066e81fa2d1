use toolweir_audit::{Durability, Intent, Log, Outcome, Query, Row, Store};

#[tokio::test]
async fn a_call_is_found_while_it_runs_and_after() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config::Audit::default());
    let log = Log::open(&config, dir.path()).unwrap();
    let store = Store::open(&config, dir.path()).unwrap();
    let call = log.begin(&Intent { key: "bot", ..Intent::default() }, Durability::Disk).await.unwrap();
    let id = call.id();
    assert_eq!(store.get(id).await.unwrap().unwrap().outcome, Row::RUNNING);
    call.complete(&Outcome::default());
    for _ in 0..5000 {
        drop(log.begin(&Intent::default(), Durability::Os).await.unwrap());
    }
    log.close().await;
    assert_eq!(store.get(id).await.unwrap().unwrap().outcome, "ok");
    assert_eq!(store.query(&Query::default()).await.unwrap().items[0].outcome, "cancelled");
    assert_eq!(store.stats(&Default::default()).await.unwrap().total.count, 5001);
}
