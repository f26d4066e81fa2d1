//! How an upstream is reached: by `url`, or by running a `command`.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use http::{HeaderName, HeaderValue, Uri};
use redact::names::{self, Confidence};

use super::{
    Secrets,
    exposure::ExposureCheck,
    field::{Field, Section},
    oauth, personal, sandbox,
};
use crate::{
    CallerValues, ClientIdentity, Http, HttpTransport, Rest, Secret, Stdio, Template, Transport, UpstreamTls,
    inherited, paths,
};

const HTTP_SETTINGS: [&str; 7] = ["headers", "oauth", "transport", "tls", "openapi", "operations", "max_result"];
const STDIO_SETTINGS: [&str; 4] = ["args", "cwd", "env", "sandbox"];

/// Headers that frame a message or carry the protocol, besides `Mcp-*`.
const OWNED_HEADERS: [&str; 14] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "last-event-id",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn read(table: &Section, enabled: bool) -> Transport {
    let refuse = |settings: &[&'static str], owner: &str| {
        for field in settings.iter().filter_map(|key| table.get(key)) {
            field.hidden().error(format_args!("is only for an upstream with a `{owner}`"));
        }
    };
    match (table.get("url"), table.get("command")) {
        (Some(url), None) => {
            refuse(&STDIO_SETTINGS, "command");
            Transport::Http(http(table, &url, enabled))
        }
        (None, Some(command)) => {
            refuse(&HTTP_SETTINGS, "url");
            Transport::Stdio(stdio(table, &command, enabled))
        }
        _ => {
            let is_rest = table.get("openapi").is_some() && table.get("command").is_none();
            table.field.error(match is_rest {
                true => "needs a `url`, which says where the API is: no request goes where only its description says",
                false => "needs either a `url` or a `command`",
            });
            HTTP_SETTINGS.into_iter().chain(STDIO_SETTINGS).for_each(|key| drop(table.get(key)));
            Transport::Http(Http::default())
        }
    }
}

fn http(table: &Section, urls: &Field, enabled: bool) -> Http {
    if urls.elements().is_empty() {
        urls.error("is an empty list");
    }
    let (urls, have_paths): (_, Vec<_>) = urls.list(url).into_iter().flatten().unzip();
    let rest = super::rest::read(table).map(|rest| Rest { has_base_path: have_paths.contains(&true), ..rest });
    let mut http = Http { urls, rest: rest.map(Box::new), ..Http::default() };
    table.get("headers").inspect(|field| headers(field, &mut http));
    http.oauth = table.section("oauth", |oauth| Box::new(oauth::of_upstream(oauth, table.field.key, &http, enabled)));
    let transports =
        [("auto", HttpTransport::Auto), ("streamable", HttpTransport::Streamable), ("sse", HttpTransport::Sse)];
    table.set("transport", &mut http.transport, |field| field.choice(&transports));
    table.set("tls", &mut http.tls, |field| field.table(tls));
    http
}

/// Also says whether it was written with a path. A `Uri` has `/` either way.
pub(super) fn url(field: &Field) -> Option<(Uri, bool)> {
    let written = field.sourced()?;
    let url = field.url(written.expose())?;
    if url.query().is_some() {
        field.keep_out_of_digest();
    }
    Some((url, written.expose().split('?').next().is_some_and(|start| start.matches('/').count() > 2)))
}

fn headers(field: &Field, http: &mut Http) {
    for entry in field.members().map(|entry| entry.hidden()) {
        let name = entry.check(header_name(entry.key, http));
        if personal::names_caller_secret(&entry) {
            oauth::require_confidential(&entry, http);
            http.caller_headers.extend(name.and_then(|name| personal::header(&entry, name)));
            continue;
        }
        if let Some((name, value)) = name.zip(header_value(&entry)) {
            entry.check(http.headers.try_insert(name, value));
        }
    }
}

/// A secret that goes in a header.
pub(super) fn header_value(entry: &Field) -> Option<HeaderValue> {
    let value = HeaderValue::from_str(entry.secret()?.expose().trim());
    let mut value = entry
        .check(value.map_err(|_| "a header's value cannot hold a line break, a control character or non-ASCII text"))?;
    value.set_sensitive(true);
    Some(value)
}

/// Whether the gateway sets this header itself. `name` is in lower case.
pub(crate) fn is_owned_header(name: &str) -> bool {
    name.starts_with("mcp-") || OWNED_HEADERS.contains(&name)
}

fn header_name(written: &str, earlier: &Http) -> Result<HeaderName, &'static str> {
    let name = HeaderName::try_from(written).map_err(|_| "a header's name cannot hold spaces or `:`")?;
    // Many REST APIs take their version there.
    let is_free = earlier.rest.is_some() && name == http::header::ACCEPT;
    if is_owned_header(name.as_str()) && !is_free {
        Err("the gateway sets this header itself; remove it")
    } else if earlier.headers.contains_key(&name) || earlier.caller_headers.iter().any(|header| header.name == name) {
        Err("the header is already set, in another letter case")
    } else {
        Ok(name)
    }
}

fn tls(table: &Section) -> UpstreamTls {
    let ca = table.read("ca", Field::pem_file);
    let identity = match (table.get("cert"), table.get("key")) {
        (Some(cert), Some(key)) => {
            cert.pem_file().zip(key.private_key_file()).map(|(cert, key)| ClientIdentity { cert, key })
        }
        (None, None) => None,
        _ => table.field.check(Err("`cert` and `key` go together")),
    };
    UpstreamTls { ca, identity }
}

fn stdio(table: &Section, command: &Field, enabled: bool) -> Stdio {
    let mut by_caller = CallerValues::default();
    let mut stdio = Stdio {
        command: program(&command.hidden()).unwrap_or_default(),
        cwd: table.read("cwd", working_folder).unwrap_or_else(|| command.context.folder().into()),
        env: environment(table.get("env"), &mut by_caller),
        args: Vec::new(),
        sandbox: sandbox::read(table.get("sandbox")),
        by_caller: None,
    };
    let exposure = enabled.then(|| ExposureCheck::new(command.context, &stdio));
    let names_a_secret = |text: &str| names::is_credential(text, Confidence::Certain);
    for field in table.get("args").iter().flat_map(|list| arguments(list)) {
        let Some(template) = personal::template(&field) else { continue };
        let arg = &template.written();
        if !template.is_fixed() {
            by_caller.args.insert(stdio.args.len(), template);
        }
        let follows_option = stdio.args.last().is_some_and(|last| last.starts_with('-') && names_a_secret(last));
        if follows_option || names_a_secret(arg) || (arg.contains("://") && arg.contains(['@', '?'])) {
            field.keep_out_of_digest();
        }
        exposure.iter().for_each(|exposure| exposure.check(&field, arg));
        stdio.args.push(arg.into());
    }
    if let (Some(exposure), Some(cwd)) = (&exposure, table.field.child("cwd")) {
        exposure.check_callers_folder(&cwd);
    }
    if by_caller != CallerValues::default() || stdio.paths().any(|path| !Template::of_path(path).is_fixed()) {
        stdio.by_caller = Some(by_caller.into());
    }
    stdio
}

/// The elements of `args`. A lone string is refused: its writer expects it to be split as a shell would.
fn arguments<'a>(list: &Field<'a>) -> Vec<Field<'a>> {
    let elements = list.value.is_some_and(toml_edit::Value::is_array).then(|| list.hidden().elements());
    elements.or_else(|| list.expected("a list such as [\"-y\", \"server\"]")).unwrap_or_default()
}

fn program(field: &Field) -> Option<PathBuf> {
    let written = field.word()?;
    let path = paths::resolve(field.context.folder(), Path::new(written));
    if written.contains(char::is_whitespace) && !path.exists() && !Path::new(written).is_absolute() {
        field.error_with("holds more than a program's name", || "put its arguments in `args`; no shell runs it".into());
    }
    Some(if written.contains('/') { path } else { written.into() })
}

fn working_folder(field: &Field) -> Option<PathBuf> {
    let path = field.path()?;
    if field.secrets == Secrets::Required && !path.is_dir() && Template::of_path(&path).is_fixed() {
        field.warn(format_args!("names {}, which is not a folder", path.display()), || {
            Some("create it, or the upstream will not start".into())
        });
    }
    Some(path)
}

fn environment(own: Option<Field>, by_caller: &mut CallerValues) -> BTreeMap<String, Secret> {
    let mut variables = inherited::variables();
    for entry in own.iter().flat_map(Field::members).map(|entry| entry.hidden()) {
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            entry.error("is not a variable's name");
        }
        let value = if entry.child("inherit").is_some() {
            let inherit = entry.table(|table| table.read("inherit", Field::boolean)).flatten();
            env::var(entry.key).ok().filter(|_| inherit == Some(true)).map(Secret::new)
        } else {
            entry.keep_out_of_digest();
            match personal::template(&entry) {
                Some(template) if !template.is_fixed() => {
                    by_caller.env.insert(entry.key.into(), template);
                    None
                }
                template => template.map(|fixed| Secret::new(fixed.written())),
            }
        };
        // An inherited `https_proxy` would overrule the `HTTPS_PROXY` that is set here.
        let is_configured = |name: &str| own.iter().flat_map(Field::members).any(|other| other.key == name);
        let twin = inherited::other_spelling(entry.key).filter(|it| variables.contains_key(it) && !is_configured(it));
        for name in twin.into_iter().chain([entry.key.to_owned()]) {
            match &value {
                Some(value) => variables.insert(name, value.clone()),
                None => variables.remove(&name),
            };
        }
    }
    variables
}
