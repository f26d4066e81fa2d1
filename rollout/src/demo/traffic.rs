//! A little traffic, so that the demo's console has something to show.

use std::time::Duration;

use config::Secret;
use http::{HeaderMap, header::AUTHORIZATION};
use serde_json::json;
use upstream::{Client, ClientOptions};

/// Whether to use the full key (or else the read-only one), the tool, and its arguments. Some are meant to fail.
const CALLS: [(bool, &str, &str); 14] = [
    (false, "shop__search", r#"{"query": "lamps"}"#),
    (true, "store__db_get", r#"{"key": "alpha"}"#),
    (false, "shop__get_forecast", r#"{"city": "Oslo"}"#),
    (true, "store__db_put", r#"{"key": "delta", "value": "fourth record"}"#),
    (false, "shop__list_items", "{}"),
    (false, "store__db_purge", "{}"),
    (true, "shop__greet", r#"{"name": "Grace"}"#),
    (true, "shop__slow_op", r#"{"delay_ms": 40}"#),
    (false, "store__db_list", "{}"),
    (false, "store__db_get", r#"{"key": "omega"}"#),
    (true, "shop__search", r#"{"query": "chairs"}"#),
    (true, "shop__get_forecast", r#"{"city": "Lima"}"#),
    (false, "billing__listInvoices", r#"{"status": "open"}"#),
    (true, "billing__createInvoice", r#"{"customer": "Ada", "cents": 1500}"#),
];
/// This many calls are made without a pause, and the rest over about five minutes.
const INITIAL_BURST: usize = 24;
const TOTAL_CALLS: usize = 400;

pub async fn make(endpoint: &str, full: &Secret, reader: &Secret) -> anyhow::Result<()> {
    let full = agent(endpoint, full)?;
    let reader = agent(endpoint, reader)?;
    for number in 0..TOTAL_CALLS {
        let (is_full, tool, arguments) = CALLS[fastrand::usize(..CALLS.len())];
        let params = format!(r#"{{"name": "{tool}", "arguments": {arguments}}}"#);
        // The outcome does not matter: every call leaves an audit row.
        let _ = if is_full { &full } else { &reader }.request("tools/call", &params).await;
        if number >= INITIAL_BURST {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..1600))).await;
        }
    }
    Ok(())
}

fn agent(endpoint: &str, key: &Secret) -> anyhow::Result<Client> {
    let bearer = (AUTHORIZATION, format!("Bearer {}", key.expose()).parse()?);
    let server = Client::url(endpoint.parse()?, HeaderMap::from_iter([bearer]));
    let info = json!({"name": "demo-agent", "version": env!("CARGO_PKG_VERSION")}).to_string();
    Ok(Client::new(server, ClientOptions { info: Some(info), ..ClientOptions::default() })?)
}
