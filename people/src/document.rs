//! Clients whose id is the URL of a document that describes them: Client ID Metadata Documents.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use upstream::oauth::Web;
use url::Url;

use crate::{
    Client, Error, People,
    client::{MAX_URL, is_loopback},
};

const FRESH_FOR: Duration = Duration::from_mins(10);
const FETCH_WITHIN: Duration = Duration::from_secs(5);
const MAX_KEPT: usize = 512;

/// The documents that were fetched lately, by URL.
#[derive(Default)]
pub(crate) struct Documents(Mutex<HashMap<String, (Client, Instant)>>);

impl People {
    pub(crate) async fn documented_client(&self, id: &str, address: &str) -> Result<Client, Error> {
        if let Some((client, _)) = self.documents.0.lock().get(id).filter(|(_, at)| at.elapsed() < FRESH_FOR) {
            return Ok(client.clone());
        }
        let invalid =
            |why: &str| Error::invalid("invalid_client", format!("this application's metadata document {why}"));
        let url = Url::parse(id).ok().filter(|url| is_document_url(url, id));
        let url = url.ok_or_else(|| invalid("must have a plain https URL with a path"))?;
        let is_private = self.settings.private_client_hosts.iter().any(|host| Some(&**host) == url.host_str());
        self.throttles.documents.count(address)?;
        let web = if is_private { Web::new(id, self.oauth.trust.ca.clone()) } else { Web::for_strangers() };
        let fetched = tokio::time::timeout(FETCH_WITHIN, web.document(id)).await;
        let document = fetched.map_err(|_| "it took too long".to_owned()).and_then(|it| Ok(it?)).map_err(|cause| {
            // Whoever chose the URL must not learn from the cause what our network holds.
            tracing::info!(client = id, cause, "cannot fetch a client's metadata document");
            invalid("cannot be fetched: it must be JSON of at most 64 KiB, at a public address, with no redirect")
        })?;
        if document["client_id"] != id {
            return Err(invalid("names another client_id than its own URL"));
        }
        let client = Client::from_metadata(id.into(), &document)?;
        let mut kept = self.documents.0.lock();
        if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        kept.insert(id.into(), (client.clone(), Instant::now()));
        Ok(client)
    }
}

/// `written` must be the URL's one spelling, which leaves out dot segments and the like.
fn is_document_url(url: &Url, written: &str) -> bool {
    (url.scheme() == "https" || is_loopback(url))
        && url.as_str() == written
        && written.len() <= MAX_URL
        && url.path() != "/"
        && url.fragment().is_none()
        && url.username().is_empty()
        && url.password().is_none()
}
