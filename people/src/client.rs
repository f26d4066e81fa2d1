//! An OAuth client, such as an editor or a chat application, and where it may have codes sent.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{Error, People, label};

const MAX_REDIRECT_URIS: usize = 16;
pub(crate) const MAX_URL: usize = 2000;
/// A browser would run or open these itself, and not hand them to an application.
const BROWSER_SCHEMES: [&str; 10] =
    ["javascript", "data", "vbscript", "file", "blob", "about", "filesystem", "view-source", "ftp", "ws"];

/// What a client says of itself. Anyone may say anything, apart from the host of a metadata document.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    /// One line, with hidden characters spelled out.
    pub name: String,
    pub(crate) redirect_uris: Vec<String>,
    /// The digest of its secret, if it asked for one.
    pub(crate) secret: Option<String>,
}

impl Client {
    /// Reads a registration or a metadata document, which have the same members (RFC 7591).
    pub(crate) fn from_metadata(id: String, metadata: &Value) -> Result<Self, Error> {
        let invalid = |why: String| Error::invalid("invalid_redirect_uri", why);
        let uris = metadata["redirect_uris"].as_array().filter(|uris| (1..=MAX_REDIRECT_URIS).contains(&uris.len()));
        let uris =
            uris.ok_or_else(|| invalid(format!("redirect_uris must list from 1 to {MAX_REDIRECT_URIS} URIs")))?;
        let redirect_uris = uris.iter().map(|uri| {
            uri.as_str().filter(|uri| is_redirect_uri(uri)).map(String::from).ok_or_else(|| {
                invalid(
                    "a redirect URI must be https, http on loopback or an application's own scheme, with no fragment"
                        .into(),
                )
            })
        });
        let name = metadata["client_name"].as_str().map(label).filter(|name| !name.is_empty());
        Ok(Self {
            id,
            name: name.unwrap_or_else(|| "An application with no name".into()),
            redirect_uris: redirect_uris.collect::<Result<_, _>>()?,
            secret: None,
        })
    }

    /// The host that published its metadata document. A client that registered itself has nobody to vouch for it.
    pub fn publisher(&self) -> Option<String> {
        Url::parse(&self.id).ok()?.host_str().map(String::from)
    }

    /// Only an exact match counts, except that a program on the person's machine takes any free port (RFC 8252).
    pub(crate) fn may_redirect_to(&self, uri: &str) -> bool {
        let portless = without_loopback_port(uri);
        let matches = |known: &String| known == uri || (portless.is_some() && without_loopback_port(known) == portless);
        is_redirect_uri(uri) && self.redirect_uris.iter().any(matches)
    }
}

impl People {
    /// The client of this id: a URL is that of a metadata document, and anything else came from a registration.
    pub(crate) async fn client(&self, id: &str, address: &str) -> Result<Client, Error> {
        if id.contains("://") {
            self.documented_client(id, address).await
        } else {
            self.registered_client(id, address).await
        }
    }
}

/// Whether a URL leads to a program on the browser's own machine.
pub(crate) fn is_loopback(url: &Url) -> bool {
    url.scheme() == "http" && url.host_str().is_some_and(config::is_loopback_host)
}

fn is_redirect_uri(text: &str) -> bool {
    let is_sound = |url: Url| {
        let is_safe = if url.scheme() == "http" { is_loopback(&url) } else { !BROWSER_SCHEMES.contains(&url.scheme()) };
        is_safe && url.fragment().is_none() && url.username().is_empty() && url.password().is_none()
    };
    text.len() <= MAX_URL
        && text.bytes().all(|it| it.is_ascii_graphic() && it != b'\\')
        && Url::parse(text).is_ok_and(is_sound)
}

/// The host, and what follows the port, both as written.
fn without_loopback_port(uri: &str) -> Option<(&str, &str)> {
    let rest = uri.strip_prefix("http://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(authority, |it| it.0);
    config::is_loopback_host(host).then_some((host, if path.is_empty() { "/" } else { path }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn client(uris: &[&str]) -> Result<Client, Error> {
        Client::from_metadata("id".into(), &json!({"redirect_uris": uris}))
    }

    #[test]
    fn only_a_place_that_can_keep_a_code_may_be_registered() {
        for good in
            ["https://claude.ai/cb?x=1", "http://localhost/cb", "http://[::1]:3/", "cursor://app/cb", "com.a.b:/cb"]
        {
            assert!(client(&[good]).is_ok(), "{good}");
        }
        let bad =
            ["http://a.test/", "JavaScript:alert(1)", "data:text/html,x", "https://a.test/#x", "https://me@a.test/"];
        for bad in
            bad.into_iter().chain(["http://localhost.a.test/", "/cb", "https://a.test/\r\nx", "https://a.test\\@b/"])
        {
            assert!(client(&[bad]).is_err(), "{bad}");
        }
    }

    #[test]
    fn no_change_to_a_redirect_uri_passes_but_that_of_a_loopback_port() {
        let known = ["https://a.test/cb", "http://127.0.0.1:80/cb?x=1", "http://localhost/cb"];
        let client = client(&known).unwrap();
        assert!(
            client.may_redirect_to("http://127.0.0.1:50123/cb?x=1") && client.may_redirect_to("http://localhost:9/cb")
        );
        assert!(
            !client.may_redirect_to("https://a.test:444/cb") && !client.may_redirect_to("http://localhost:1@a.test/cb")
        );
        let portless = |uri: &str| {
            let mut url = Url::parse(uri).unwrap();
            if is_loopback(&url) {
                url.set_port(None).unwrap();
            }
            url
        };
        let mut random = fastrand::Rng::with_seed(4143);
        for _ in 0..20_000 {
            let original = known[random.usize(..known.len())];
            let mut uri = original.to_owned();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..=uri.len());
                let piece = [":", "1", "@", "/", ".", "..", "?", "#", "%2f", "\\", "A", "", ":8"][random.usize(..13)];
                uri.replace_range(at..(at + random.usize(..2)).min(uri.len()), piece);
            }
            assert!(!client.may_redirect_to(&uri) || portless(&uri) == portless(original), "{uri}");
        }
    }
}
