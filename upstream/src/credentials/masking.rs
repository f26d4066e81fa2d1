//! Which of an upstream's settings are credentials, to be masked in whatever it sends back.

use std::path::Path;

use config::{Transport, Upstream};
use redact::{JsonMasker, credentials_in};

/// Finds the credentials that every session of this upstream is given.
pub(super) fn masker_of(upstream: &Upstream) -> JsonMasker {
    let cwd = if let Transport::Stdio(stdio) = &upstream.transport { &*stdio.cwd } else { Path::new("/") };
    let mut found = Vec::new();
    let mut add = |name: &str, value: &str, is_secret: bool| {
        if !is_path(value, cwd) {
            found.extend(credentials_in(name, value, is_secret));
        }
    };
    upstream.secrets.iter().for_each(|secret| add("", secret.expose(), true));
    match &upstream.transport {
        Transport::Http(http) => {
            http.urls.iter().for_each(|url| add("", &url.to_string(), true));
            for (name, value) in &http.headers {
                add(name.as_str(), &String::from_utf8_lossy(value.as_bytes()), false);
            }
        }
        Transport::Stdio(stdio) => {
            stdio.env.iter().for_each(|(name, value)| add(name, value.expose(), false));
            let before = std::iter::once("").chain(stdio.args.iter().map(String::as_str));
            for (before, argument) in before.zip(&stdio.args) {
                let option = if before.starts_with('-') && !before.contains('=') { before } else { "" };
                // `--token=x`, `TOKEN=x` after docker's `-e`, or `Authorization: x` after `--header`.
                let is_name =
                    |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
                match argument.split_once(['=', ':']).filter(|(name, value)| is_name(name) && !value.starts_with("//"))
                {
                    Some((name, value)) => add(name, value, false),
                    None if argument.starts_with("--") => continue,
                    None => {}
                }
                add(option, argument, false);
                if matches!(option, "-u" | "--user") {
                    argument.split_once(':').inspect(|(_, password)| add("password", password, false));
                }
            }
        }
    }
    JsonMasker::new(found)
}

/// A key in Base64 may start with a slash too, so the path, or its folder, must exist.
fn is_path(value: &str, cwd: &Path) -> bool {
    let path = cwd.join(value);
    let is_in_folder = path.parent().is_some_and(|folder| folder != Path::new("/") && folder != cwd && folder.is_dir());
    value.starts_with("~/") || value.starts_with("./") || is_in_folder || value.contains(['/', '.']) && path.exists()
}
