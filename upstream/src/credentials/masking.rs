//! Which of an upstream's settings are to be hidden, should it repeat them.

use std::path::Path;

use config::{Transport, Upstream};
use redact::{JsonMasker, Origin, Setting};

use crate::common::Redactor;

/// What cleans its words for a log, where hiding too much costs little, and what masks credentials in its replies.
pub(super) fn maskers_of(upstream: &Upstream) -> (Redactor, JsonMasker) {
    let mut suspects = Vec::new();
    let mut credentials = Vec::new();
    for_each_setting(upstream, |setting| {
        let is_path = is_existing_path(setting.value, &upstream.transport);
        if !is_path {
            credentials.extend(setting.credentials());
        }
        if !is_path || setting.origin != Origin::Argument {
            suspects.extend(setting.suspects().into_iter().map(String::from));
        }
    });
    let redactor = Redactor::new(suspects.iter().chain(&credentials).map(String::as_str)).with_rules_of(upstream);
    // Every caller sees the upstream's name, in each of its names and URIs, so masking that would only break them.
    credentials.retain(|credential| !upstream.name.contains(credential));
    (redactor, JsonMasker::new(credentials))
}

/// Goes through all that every session of this upstream is given.
fn for_each_setting(upstream: &Upstream, mut visit: impl FnMut(Setting<'_>)) {
    for (values, origin) in [(&upstream.secrets, Origin::Secret), (&upstream.sourced, Origin::Variable)] {
        values.iter().for_each(|value| visit(Setting { name: "", value: value.expose(), origin }));
    }
    match &upstream.transport {
        Transport::Http(http) => {
            let description = http.rest.as_ref().and_then(|rest| rest.openapi.url());
            http.urls
                .iter()
                .chain(description)
                .for_each(|url| visit(Setting { name: "", value: &url.to_string(), origin: Origin::Url }));
            for (name, value) in &http.headers {
                let value = &String::from_utf8_lossy(value.as_bytes());
                visit(Setting { name: name.as_str(), value, origin: Origin::Header });
            }
        }
        Transport::Stdio(stdio) => {
            for (name, value) in stdio.env.iter().filter(|(name, value)| !config::is_inherited(name, value.expose())) {
                visit(Setting { name, value: value.expose(), origin: Origin::Variable });
            }
            Setting::of_arguments(&stdio.args).into_iter().for_each(visit);
        }
    }
}

/// A credential may start with `/`, `./` or `~/` too, so only what is there counts. Only a child shares our files.
fn is_existing_path(value: &str, transport: &Transport) -> bool {
    let Transport::Stdio(child) = transport else { return false };
    let at_home = value.strip_prefix("~/").zip(child.env.get("HOME"));
    let path = at_home.map_or_else(|| child.cwd.join(value), |(rest, home)| Path::new(home.expose()).join(rest));
    value.contains(['/', '.']) && path.exists()
}

#[cfg(test)]
mod tests {
    use config::Secret;

    use super::*;

    fn child(args: &[&str], env: &[(&str, &str)]) -> Upstream {
        let transport = Transport::Stdio(config::Stdio {
            args: args.iter().copied().map(String::from).collect(),
            env: env.iter().map(|(name, value)| ((*name).to_owned(), Secret::new(*value))).collect(),
            cwd: env!("CARGO_MANIFEST_DIR").into(),
            ..Default::default()
        });
        Upstream::new("analytics", transport)
    }

    #[test]
    fn a_log_shows_nothing_that_a_child_was_given() {
        let args = ["server-files", "--token", "first-secret", "--api-key=second-secret", "pg://me:third-secret@db/x"];
        let env = [("ANY", "fourth-secret"), ("HOME", "/home/someone"), ("LOG", "debug")];
        let said = b"server-files debug /home/someone first-secret second-secret third-secret\x1bfourth-secret\n";
        let cleaned = maskers_of(&child(&args, &env)).0.clean(said);
        assert_eq!(cleaned, "server-files debug /home/someone [hidden] [hidden] [hidden] [hidden]");
    }

    #[test]
    fn a_credential_is_masked_unless_it_is_a_path_that_exists_or_the_upstreams_name() {
        let home = env!("CARGO_MANIFEST_DIR");
        let secrets = ["./Zq3xV8mK", "~/Zq3xV8mK", "src/Zq3xV8mK", "/tmp/Zq3xV8mK", "{Zq3\"xV8", "Zq3!://xV8mK"];
        let ordinary = ["./Cargo.toml", "~/Cargo.toml", "src/lib.rs", home, "analytics"];
        for value in secrets.into_iter().chain(ordinary) {
            let stored = Upstream { secrets: vec![Secret::new(value)], ..child(&[], &[("HOME", home)]) };
            let variable = child(&[], &[("HOME", home), ("DB_PASSWORD", value)]);
            for upstream in [stored, variable, child(&["--password", value], &[("HOME", home)])] {
                let mut json = serde_json::Value::from(value).to_string();
                maskers_of(&upstream).1.mask(&mut json, "*");
                assert_eq!(json == r#""*""#, secrets.contains(&value), "{value} became {json}");
            }
        }
    }
}
