//! The stylesheets, scripts and icon, which are built into the binary. Every page is usable without the scripts.

use std::sync::{Arc, LazyLock};

use axum::{Router, routing::get};
use config::KeyHash;
use http::header;

use crate::state::Admin;

macro_rules! embed {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../assets/", $name)))),*] };
}

/// Names and contents. Every page loads each stylesheet and script, in this order.
const ASSETS: &[(&str, &str)] = embed! {
    "icon.svg",
    "console.css",
    "forms.css",
    "dom.js",
    "copy.js",
    "keyboard.js",
    "live.js",
    "replace.js",
    "stale.js",
    "tables.js",
    "tail.js",
    "zone.js",
    "forms.js",
    "wizard.js",
};

/// Any version is served, since during an upgrade a page and its assets may come from different replicas.
pub(crate) fn router() -> Router<Arc<Admin>> {
    ASSETS.iter().fold(Router::new(), |router, &(name, text)| {
        let media_type = match name.rsplit_once('.') {
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "js")) => "text/javascript; charset=utf-8",
            _ => "image/svg+xml",
        };
        let headers = [(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=31536000, immutable")];
        router.route(&format!("/assets/{{version}}/{name}"), get(async move || (headers, text)))
    })
}

pub(crate) fn ending_in(extension: &str) -> Vec<&'static str> {
    ASSETS.iter().map(|asset| asset.0).filter(|name| name.ends_with(extension)).collect()
}

/// The folder in every asset's URL, so that browsers can keep assets and still notice an upgrade.
pub(crate) fn version() -> &'static str {
    static DIGEST: LazyLock<String> =
        LazyLock::new(|| KeyHash::of(ASSETS.iter().map(|asset| asset.1).collect::<String>()).to_string());
    &DIGEST[DIGEST.len() - 12..]
}
