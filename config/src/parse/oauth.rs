//! `[oauth]`, and an upstream's `oauth`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::{Uri, header::AUTHORIZATION};

use super::{
    access::listed_grants,
    field::{Field, Section},
};
use crate::{
    Config, Flow, Http, LoginFile, Name, OAuth, ResourceIndicator, Trust, UpstreamOAuth, is_confidential, is_loopback,
};

pub(super) fn oauth(table: &Section, config: &Config) -> OAuth {
    let grants = |list: &Field| listed_grants(&list.elements(), &config.grants);
    let mapping = |field: &Field| -> Option<BTreeMap<String, Vec<Name>>> {
        Some(field.members().map(|entry| (entry.key.into(), grants(&entry))).collect())
    };
    let groups = table.read("groups", mapping).unwrap_or_default();
    let oauth = OAuth {
        trust: Arc::new(trust(table, config)),
        grants: table.get("grants").map(|list| grants(&list)).unwrap_or_default(),
        scopes: table
            .read("scopes", |field| {
                field.members().for_each(|entry| _ = entry.check(scope(entry.key)));
                mapping(field)
            })
            .unwrap_or_default(),
        sign_in: super::people::sign_in(table, &groups, config).map(Arc::new),
        groups,
        rate_limit: table.read("rate_limit", Field::rate),
    };
    if oauth.grants.is_empty() && oauth.scopes.is_empty() && oauth.groups.is_empty() {
        table.field.warn("gives tokens no grants, so they can call nothing", || {
            Some("map scopes or groups to grants, as in scopes.\"mcp:read\" = [\"GRANT\"]".into())
        });
    }
    oauth
}

fn trust(table: &Section, config: &Config) -> Trust {
    let audiences = table.read("audience", |list| list.list(word));
    let audiences = audiences.unwrap_or_else(|| config.server.public_url.iter().map(ToString::to_string).collect());
    if audiences.is_empty() && table.field.child("client_id").is_none() {
        table.field.error_with("needs to know which tokens are meant for this gateway", || {
            "set `server.public_url` to the URL that clients use for /mcp, or set `audience`".into()
        });
    }
    let mut trust = Trust {
        issuer: table.require("issuer", "\"https://id.example.com\"").and_then(|it| endpoint(&it)).unwrap_or_default(),
        audiences: audiences.iter().map(|audience| audience.trim_end_matches('/').into()).collect(),
        jwks_url: table.read("jwks_url", endpoint),
        jwks_refresh: table.read("jwks_refresh", Field::duration).unwrap_or(Duration::from_mins(5)),
        ca: table.read("ca", Field::pem_file),
        leeway: table.read("leeway", leeway).unwrap_or(Duration::from_secs(10)),
        subject_claim: "sub".into(),
        audience_claim: "aud".into(),
        scope_claims: vec!["scope".into(), "scp".into()],
        group_claim: "groups".into(),
        needs_verified_email: false,
    };
    table.section("claims", |table| {
        table.set("subject", &mut trust.subject_claim, word);
        table.set("audience", &mut trust.audience_claim, word);
        table.set("scopes", &mut trust.scope_claims, |list| list.list(word));
        table.set("groups", &mut trust.group_claim, word);
    });
    trust.needs_verified_email = trust.subject_claim == "email" && table.field.child("client_id").is_some();
    trust
}

fn leeway(field: &Field) -> Option<Duration> {
    let leeway = field.duration_or_zero()?;
    field.check(if leeway > Duration::from_mins(5) { Err("it can be at most 5m") } else { Ok(leeway) })
}

/// Reads an upstream's `oauth` table. `http` is the rest of the upstream's settings.
pub(super) fn of_upstream(table: &Section, upstream: &str, http: &Http, enabled: bool) -> UpstreamOAuth {
    let has = |key| table.field.child(key).is_some();
    let flows = [("client_credentials", Flow::ClientCredentials), ("authorization_code", Flow::AuthorizationCode)];
    let per_caller = table.read("per_caller", Field::boolean).unwrap_or(false);
    let usual = if has("client_secret") && !per_caller { Flow::ClientCredentials } else { Flow::AuthorizationCode };
    let flow = table.read("flow", |field| field.choice(&flows)).unwrap_or(usual);
    let is_unattended = flow == Flow::ClientCredentials;
    // A disabled upstream may lack the issuer, as an import leaves it. Its secret is then not loaded.
    let knows_issuer = has("issuer") || has("token_url");
    let resource = table.read("resource", resource).unwrap_or(ResourceIndicator::Discovered);
    let mistakes = [
        (is_unattended && !has("client_secret"), "needs a `client_secret` for client credentials"),
        (has("client_secret") && !has("client_id"), "needs the `client_id` that goes with its `client_secret`"),
        (
            enabled && has("client_secret") && !knows_issuer,
            "needs an `issuer`: without it, the upstream could say where the `client_secret` goes",
        ),
        (
            per_caller && has("client_id") && !has("client_secret") && !has("issuer"),
            "needs an `issuer`: without it, the upstream could say where people's codes for this `client_id` go",
        ),
        (!is_unattended && has("token_url"), "has a `token_url`, which is only for client credentials; set `issuer`"),
        (
            (is_unattended || per_caller)
                && resource == ResourceIndicator::Omitted
                && !has("token_url")
                && !has("scopes"),
            "needs `scopes`: without them or a `resource`, the upstream could ask for another server's token",
        ),
        (has("redirect_port") && has("redirect_uri"), "has both `redirect_port` and `redirect_uri`; remove one"),
        (has("redirect_host") && has("redirect_uri"), "has both `redirect_host` and `redirect_uri`; remove one"),
        (per_caller && is_unattended, "cannot have `per_caller` with client credentials, for which nobody signs in"),
        (
            per_caller && ["redirect_port", "redirect_host", "redirect_uri"].into_iter().any(has),
            "has a redirect for `upstream login`, but with `per_caller` people come back to the gateway; remove it",
        ),
        (http.headers.contains_key(AUTHORIZATION), "sets Authorization, and so does `headers`; remove one"),
        (!http.caller_headers.is_empty(), "is one way to a credential, and `headers` has a secret for each caller"),
    ];
    mistakes.iter().filter(|(made, _)| *made).for_each(|(_, message)| table.field.error(message));
    require_confidential(table.field, http);
    let client_id = table.read("client_id", Field::sourced).map(|id| id.expose().to_owned());
    let client_secret = table.read("client_secret", Field::secret).filter(|_| knows_issuer);
    UpstreamOAuth {
        flow,
        per_caller,
        is_for_rest: http.rest.is_some(),
        is_incomplete: has("client_id") != client_id.is_some() || has("client_secret") != client_secret.is_some(),
        client_id,
        client_secret,
        issuer: table.read("issuer", endpoint),
        token_url: table.read("token_url", endpoint),
        scopes: table.read("scopes", |list| {
            let lines = list.list(|field| field.check(field.text()?.split_whitespace().map(scope).collect()))?;
            Some(lines.into_iter().flat_map(Vec::into_iter).collect())
        }),
        resource,
        params: table.read("params", params).unwrap_or_default(),
        redirect_uri: redirect_uri(table),
        ca: table.read("ca", Field::pem_file),
        old_login: LoginFile::new(&table.field.context.data_dir, upstream),
    }
}

fn resource(field: &Field) -> Option<ResourceIndicator> {
    match field.value.and_then(|value| value.as_bool()) {
        Some(true) => Some(ResourceIndicator::Discovered),
        Some(false) => Some(ResourceIndicator::Omitted),
        None => word(field).map(ResourceIndicator::Named),
    }
}

/// Parameters that an issuer wants beside the standard ones, which cannot be replaced.
pub(super) fn params(table: &Field) -> Option<BTreeMap<String, String>> {
    let param = |field: Field| {
        let name = field.key;
        let conflict = match name {
            "scope" => "use the setting `scopes`",
            "resource" | "client_id" | "client_secret" | "redirect_uri" => "use the setting of that name",
            "response_type"
            | "response_mode"
            | "state"
            | "nonce"
            | "code_challenge"
            | "code_challenge_method"
            | "grant_type"
            | "request"
            | "request_uri" => "the flow itself decides this parameter",
            _ => return Some((name.into(), field.text()?.into())),
        };
        field.hidden().check(Err(conflict))
    };
    Some(table.members().filter_map(param).collect())
}

fn redirect_uri(table: &Section) -> Uri {
    let whole = table.read("redirect_uri", |field| field.parsed(parse_redirect_uri));
    let port: u16 = table.read("redirect_port", |field| field.integer(0..=65535)).unwrap_or(0);
    let hosts = ["127.0.0.1", "localhost"].map(|host| (host, host));
    let host = table.read("redirect_host", |field| field.choice(&hosts)).unwrap_or("127.0.0.1");
    whole.or_else(|| format!("http://{host}:{port}/callback").parse().ok()).unwrap_or_default()
}

/// A URI at which `upstream login` can listen.
pub(crate) fn parse_redirect_uri(text: &str) -> Result<Uri, &'static str> {
    let uri = super::parse_url(text)?;
    let is_local = uri.scheme_str() == Some("http") && is_loopback(&uri) && uri.query().is_none();
    if is_local { Ok(uri) } else { Err("it must be an http URL on this machine, without a query") }
}

pub(super) fn require_confidential(field: &Field, http: &Http) {
    if !http.urls.iter().all(is_confidential) {
        field.hidden().error_with("would send tokens over plain HTTP", || "give the upstream an https URL".into());
    }
}

fn word(field: &Field) -> Option<String> {
    field.word().map(String::from)
}

/// An authorization server's URL. It is kept as written, since issuers are compared as text.
fn endpoint(field: &Field) -> Option<String> {
    let text = field.word()?;
    let is_safe = is_confidential(&field.url(text)?);
    field.check(is_safe.then(|| text.into()).ok_or("it must be https, unless it is on this machine"))
}

pub(super) fn scope(text: &str) -> Result<String, &'static str> {
    let is_sound = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
    is_sound.then(|| text.into()).ok_or("a scope is printable ASCII without spaces, quotes or backslashes")
}
