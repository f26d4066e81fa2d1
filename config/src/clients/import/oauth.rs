//! The OAuth client that an entry names. Every agent client spells these settings in its own way.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::Uri;
use ring::digest::{SHA256, digest};
use serde_json::{Map, Value};

use super::expand::{Expander, Place};
use crate::{
    clients::{Client, template::Template},
    parse,
};

/// An upstream's `oauth`, for a person's sign-in.
#[derive(Default, PartialEq)]
pub(super) struct OAuthClient {
    pub id: Option<Template>,
    pub secret: Option<Template>,
    pub issuer: Option<String>,
    pub scopes: Vec<String>,
    pub resource: Option<String>,
    pub redirect_uri: Option<String>,
}

/// Takes the OAuth settings out of `entry`. `None` if they say nothing that a sign-in could not find out by itself.
pub(super) fn take(
    entry: &mut Map<String, Value>,
    url: Option<&Uri>,
    expander: &Expander,
    notes: &mut Vec<String>,
) -> Option<OAuthClient> {
    // Cursor's member is `auth`. Codex has text under that name, and two settings beside `oauth`.
    let member = ["oauth", "auth"].into_iter().find(|key| entry.get(*key).is_some_and(Value::is_object));
    let mut settings = match member.and_then(|key| entry.remove(key)) {
        Some(Value::Object(settings)) => settings,
        _ => Map::new(),
    };
    settings.extend(["scopes", "oauth_resource"].into_iter().filter_map(|key| entry.remove_entry(key)));
    if settings.remove("enabled") == Some(false.into()) {
        return None;
    }

    let mut read = |keys: &[&str]| keys.iter().find_map(|key| text_of(&settings.remove(*key)?));
    let id = read(&["clientId", "client_id", "CLIENT_ID"]);
    let secret = read(&["clientSecret", "client_secret", "CLIENT_SECRET"]);
    let issuer = read(&["issuer"]).or_else(|| issuer_of(&read(&["authServerMetadataUrl"])?));
    let scopes = read(&["scopes", "scope"]).unwrap_or_default();
    let resource = read(&["oauth_resource"]);
    let port = read(&["callbackPort", "callback_port"]).map(|port| port.parse::<u16>());
    notes.extend(matches!(port, Some(Err(_))).then(|| "left out its callback port, which is not a port".into()));
    let port = port.and_then(Result::ok).filter(|port| *port != 0);
    let mut redirect_uri = read(&["redirectUri", "redirect_uri", "callback_url"]);
    if redirect_uri.take_if(|uri| parse::parse_redirect_uri(uri).is_err()).is_some() {
        notes.push("its redirect URI is not http on this machine: register one that is as `oauth.redirect_uri`".into());
    } else if let Some((uri, port)) = redirect_uri.as_mut().zip(port) {
        // Codex saves its `callback_url` without the port, and adds that when it signs in.
        *uri = uri.replacen("http://127.0.0.1/", &format!("http://127.0.0.1:{port}/"), 1);
    } else if redirect_uri.is_none() && (id.is_some() || port.is_some()) {
        redirect_uri = Some(usual_redirect_uri(expander.list.client, url, port));
    }
    let member = member.unwrap_or("oauth");
    entry.extend(settings.into_iter().map(|(key, value)| (format!("{member}.{key}"), value)));

    let client = OAuthClient {
        id: id.map(|id| expander.template(&id, Place::Value, notes)),
        secret: secret.map(|secret| expander.template(&secret, Place::Value, notes)),
        issuer,
        scopes: scopes.split_whitespace().map(Into::into).collect(),
        resource,
        redirect_uri,
    };
    (client != OAuthClient::default()).then_some(client)
}

/// Text, a number, or a list of words with spaces between them. `None` if it is blank.
fn text_of(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.trim().into(),
        Value::Number(number) => number.to_string(),
        Value::Array(words) => words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
        _ => return None,
    };
    (!text.is_empty()).then_some(text)
}

/// The issuer whose metadata is at `url`, where the well-known part stands before or after the issuer's path.
fn issuer_of(url: &str) -> Option<String> {
    let well_known = ["/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"];
    let (before, after) = well_known.into_iter().find_map(|part| url.split_once(part))?;
    Some([before, after].concat())
}

/// The redirect URI that `client` sends, and that its OAuth client is therefore registered with. One without a port
/// takes any.
fn usual_redirect_uri(client: Client, server: Option<&Uri>, port: Option<u16>) -> String {
    let (host, usual_port, path) = match client {
        Client::ClaudeCode | Client::ClaudeDesktop => ("localhost", None, "/callback"),
        Client::Cursor => ("localhost", Some(8787), "/callback"),
        Client::VsCode => ("127.0.0.1", Some(33418), "/"),
        Client::Codex => ("127.0.0.1", None, "/callback"),
        Client::OpenCode => ("127.0.0.1", Some(19876), "/mcp/oauth/callback"),
        Client::Gemini => ("localhost", None, "/oauth/callback"),
    };
    let port = port.or(usual_port).map(|port| format!(":{port}")).unwrap_or_default();
    let suffix = server.filter(|_| client == Client::Codex).map(codex_callback_id).unwrap_or_default();
    format!("http://{host}{port}{path}{suffix}")
}

/// Codex gives each server a path of its own, from a hash of the server's URL as a browser would write it.
fn codex_callback_id(server: &Uri) -> String {
    let scheme = server.scheme_str().unwrap_or_default();
    let host = server.host().unwrap_or_default().to_lowercase();
    let port = server.port_u16().filter(|port| !matches!((scheme, port), ("https", 443) | ("http", 80)));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let query = server.query().map(|query| format!("?{query}")).unwrap_or_default();
    let hash = digest(&SHA256, format!("{scheme}://{host}{port}{}{query}", server.path()).as_bytes());
    format!("/{}", URL_SAFE_NO_PAD.encode(&hash.as_ref()[..9]))
}
