//! The gateway's variables that every child is given.

use std::{collections::BTreeMap, env};

use crate::Secret;

/// Besides `LC_*`.
const BASIC: [&str; 12] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TMP", "TEMP"];
/// These count in lower case too, since programs disagree on which they read.
const PROXIES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
/// Variables that name a file or folder of root certificates.
pub const CA_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "DENO_CERT",
];
/// Switches that make a program use the proxy variables, or the system's certificates.
const SWITCHES: [&str; 4] = ["NODE_USE_ENV_PROXY", "NODE_USE_SYSTEM_CA", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"];

/// Whether a child gets this variable, with this value, unasked. Such a value is no secret.
pub fn is_inherited(name: &str, value: &str) -> bool {
    if is_proxy(name) {
        return !value.contains('@');
    }
    name.starts_with("LC_") || BASIC.iter().chain(&CA_VARIABLES).chain(&SWITCHES).any(|known| *known == name)
}

/// What a child inherits from this process. A proxy's URL loses its user and password.
pub(crate) fn variables() -> BTreeMap<String, Secret> {
    let inherited = env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let value = value.into_string().ok()?;
        let value = if is_proxy(&name) { without_credentials(&value) } else { value };
        is_inherited(&name, &value).then(|| (name, Secret::new(value)))
    });
    inherited.collect()
}

/// A proxy variable's name in the other letter case.
pub(crate) fn other_spelling(name: &str) -> Option<String> {
    let other = if PROXIES.contains(&name) { name.to_ascii_lowercase() } else { name.to_ascii_uppercase() };
    is_proxy(name).then_some(other)
}

fn is_proxy(name: &str) -> bool {
    PROXIES.iter().any(|proxy| *proxy == name || proxy.to_ascii_lowercase() == name)
}

/// The scheme is optional, and a password may hold an unescaped `@` or `/`.
fn without_credentials(url: &str) -> String {
    let Some((before, host)) = url.rsplit_once('@') else { return url.into() };
    let scheme = before.split_once("://").map(|(scheme, _)| scheme);
    match scheme.filter(|scheme| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())) {
        Some(scheme) => format!("{scheme}://{host}"),
        None => host.into(),
    }
}
