//! What a server says of itself: in its `/.well-known/mcp.json`, or in its OpenAPI description.

use config::OpenApi;
use serde_json::Value;
use upstream::oauth::Web;
use url::Url;

use super::Settings;
use crate::Problem;

const WELL_KNOWN: &str = "/.well-known/mcp.json";

/// What a server says of itself. All of it is the server's own text.
#[derive(Debug)]
pub struct Discovered {
    /// The server's name, changed to one that an upstream may have.
    pub name: Option<String>,
    /// Its `url` and `transport`, and nothing else: a stranger must not name a command or a secret.
    pub settings: Settings,
    /// The kind of credential that it asks for.
    pub auth: Option<String>,
    /// Whether the endpoint has another origin than the document.
    pub is_elsewhere: bool,
}

/// Fetches a server's description. `site` is any URL on the server, or that of the document.
pub async fn discover(site: &str) -> Result<Discovered, Problem> {
    let parsed = if site.contains("://") { Url::parse(site) } else { Url::parse(&format!("https://{site}")) };
    let site = parsed.and_then(|url| if url.path().ends_with(".json") { Ok(url) } else { url.join(WELL_KNOWN) });
    let site = site.ok().filter(|url| url.password().is_none() && url.username().is_empty());
    let site =
        site.ok_or_else(|| Problem::bad_request("expected a URL such as https://example.com, with no password"))?;
    let web = Web::new(site.as_str(), None);
    let document = web.document(site.as_str()).await.map_err(Problem::bad_request)?;
    let endpoint = document["endpoint"].as_str().and_then(|endpoint| site.join(endpoint).ok());
    let endpoint = endpoint.ok_or_else(|| Problem::bad_request("the server's mcp.json names no `endpoint`"))?;
    web.permit(endpoint.as_str()).map_err(|cause| Problem::bad_request(format_args!("its endpoint {cause}")))?;

    let mut settings = Settings::from_iter([("url".into(), endpoint.as_str().into())]);
    if document["transports"].as_array().is_some_and(|offered| *offered == [Value::from("sse")]) {
        settings.insert("transport".into(), "sse".into());
    }
    Ok(Discovered {
        name: document["name"].as_str().and_then(upstream_name),
        auth: document["auth"]["type"].as_str().filter(|kind| *kind != "none").map(String::from),
        is_elsewhere: endpoint.origin() != site.origin(),
        settings,
    })
}

/// Reads a REST API's description, from a file or a URL. The settings lack `url` if it names no server.
pub async fn discover_api(openapi: &str) -> Result<Discovered, Problem> {
    let location = match OpenApi::is_url(openapi) {
        true => OpenApi::Url(openapi.parse().map_err(|_| Problem::bad_request("the description's URL is not valid"))?),
        false => OpenApi::File(openapi.into()),
    };
    let survey = upstream::survey(&location).await.map_err(|failure| Problem::bad_request(failure.cause))?;
    Ok(Discovered {
        name: survey.title.as_deref().and_then(upstream_name),
        settings: Settings::from_iter(survey.url.map(|url| ("url".into(), url.into()))),
        auth: None,
        is_elsewhere: !survey.is_at_source,
    })
}

fn upstream_name(title: &str) -> Option<String> {
    Some(config::legal_name(title, config::MAX_UPSTREAM_NAME).to_lowercase()).filter(|name| !name.is_empty())
}
