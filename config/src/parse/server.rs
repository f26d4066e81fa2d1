//! `[server]`, `[limits]`, `[log]` and `[admin]`.

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use http::uri::Authority;
use ipnet::IpNet;
use toml_edit::Item;

use super::{
    field::{Field, Section},
    scalars::parse_url,
};
use crate::{
    Admin, Config, Limits, Log, LogFormat, LogLevel, Secret, Server, ServerTls, Severity, is_confidential, paths,
};

/// Reads `server.data_dir` ahead of the rest, since the secret store is in it.
pub(super) fn data_dir(root: &Item, file: &Path) -> PathBuf {
    let written = root.get("server").and_then(|server| server.get("data_dir")?.as_str());
    paths::resolve(paths::folder_of(file), &written.map_or_else(|| Server::default().data_dir, PathBuf::from))
}

pub(super) fn server(table: &Section, server: &mut Server) {
    table.set("listen", &mut server.listen, |field| field.parsed(parse_listen));
    table.set("threads", &mut server.threads, |field| field.integer(1..=1024));
    table.read("data_dir", Field::word);
    server.public_url = table.read("public_url", |field| field.url(field.text()?));
    table.set("allowed_origins", &mut server.allowed_origins, |list| list.list(|field| field.parsed(parse_origin)));
    table.set("allowed_hosts", &mut server.allowed_hosts, |list| list.list(|field| field.parsed(parse_host)));
    table.set("trusted_proxies", &mut server.trusted_proxies, |list| list.list(|field| field.parsed(parse_network)));
    server.tls = table.section("tls", tls).flatten();
    table.set("shutdown_delay", &mut server.shutdown_delay, Field::duration_or_zero);
    table.set("shutdown_timeout", &mut server.shutdown_timeout, Field::duration_or_zero);
}

fn tls(table: &Section) -> Option<ServerTls> {
    let cert = table.require("cert", "\"cert.pem\"").and_then(|field| field.pem_file());
    let key = table.require("key", "\"key.pem\"").and_then(|field| field.private_key_file());
    Some(ServerTls { cert: cert?, key: key? })
}

pub(super) fn limits(table: &Section, limits: &mut Limits) {
    table.set("max_request", &mut limits.max_request, Field::size);
    table.set("max_reply", &mut limits.max_reply, Field::size);
    table.set("max_buffered", &mut limits.max_buffered, Field::size);
    table.set("connections", &mut limits.connections, Field::count);
    table.set("header_timeout", &mut limits.header_timeout, Field::duration);
    table.set("body_timeout", &mut limits.body_timeout, Field::duration);
    table.set("write_timeout", &mut limits.write_timeout, Field::duration);
    table.set("idle_timeout", &mut limits.idle_timeout, Field::duration);
    table.set("streams", &mut limits.streams, Field::count);
    table.set("calls", &mut limits.calls, Field::count);
    table.set("parked", &mut limits.parked, Field::count);
    table.set("question_timeout", &mut limits.question_timeout, Field::duration);
    if limits.max_request.max(limits.max_reply) > limits.max_buffered / 2 {
        table.field.warn("allows a request or reply larger than one caller's half of `max_buffered`", || {
            Some("raise `max_buffered` to twice `max_request` and `max_reply`".into())
        });
    }
}

pub(super) fn log(table: &Section, log: &mut Log) {
    use LogLevel::{Debug, Error, Info, Trace, Warn};
    let levels = [("error", Error), ("warn", Warn), ("info", Info), ("debug", Debug), ("trace", Trace)];
    let formats = [("text", LogFormat::Text), ("json", LogFormat::Json)];
    table.set("format", &mut log.format, |field| field.choice(&formats));
    table.set("level", &mut log.level, |field| field.choice(&levels));
}

pub(super) fn admin(table: &Section, admin: &mut Admin) {
    table.set("listen", &mut admin.listen, |field| field.parsed(parse_listen));
    admin.tls = table.section("tls", tls).flatten();
    admin.public_url = table.read("public_url", console_origin);
    if let Some(field) = table.get("token") {
        field.keep_out_of_digest();
        match field.resolve() {
            Some(Ok(token)) => admin.token = check_token(&field, token),
            Some(Err(unresolved)) => admin.unresolved_token = Some(unresolved.describe(Severity::Error)),
            None => {}
        }
    }
    admin.viewer_token = table.read("viewer_token", |field| {
        let token = check_token(field, field.secret()?)?;
        let distinct = admin.token.as_ref() != Some(&token);
        field.hidden().check(distinct.then_some(token).ok_or("it is the same as `token`, which can change everything"))
    });
    admin.allow_exec &= admin.listen.ip().is_loopback() && admin.public_url.is_none();
    table.set("allow_exec", &mut admin.allow_exec, Field::boolean);
}

fn console_origin(field: &Field) -> Option<String> {
    let text = field.text()?.trim();
    let origin = match (is_confidential(&field.url(text)?), parse_origin(text)) {
        (false, _) => Err("it must be https, or on loopback, since administrators' cookies go to it"),
        (true, Err(_)) => Err("the console is served at the root of its host, so it takes no path"),
        (true, origin) => origin,
    };
    field.hidden().check(origin)
}

fn check_token(field: &Field, token: Secret) -> Option<Secret> {
    let field = field.hidden();
    let text = token.expose();
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return field.check(Err("expected printable ASCII without spaces"));
    }
    if text.len() < 16 {
        field.warn("is short enough to guess", || Some("use at least 16 random characters".into()));
    }
    Some(token)
}

pub(super) fn check_listeners(root: &Section, config: &Config) {
    let server = config.server.listen;
    let admin = config.admin.listen;
    let same_address = server.ip() == admin.ip() || server.ip().is_unspecified() || admin.ip().is_unspecified();
    if server.port() != 0
        && server.port() == admin.port()
        && same_address
        && let Some(field) = ["admin", "server"].iter().find_map(|table| root.field.child(table)?.child("listen"))
    {
        field.error_with("gives the MCP endpoint and the admin API the same port", || {
            "`server.listen` and `admin.listen` must differ; their default ports are 8800 and 8801".into()
        });
    }
}

fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.to_ascii_lowercase().replacen("localhost:", "127.0.0.1:", 1);
    numeric.parse().map_err(|_| "expected an IP address and port, such as \"127.0.0.1:8800\" or \"0.0.0.0:8800\"")
}

fn parse_origin(text: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected an origin with no path or wildcard, such as \"https://app.example.com\", or \"*\"";
    if text == "*" {
        return Ok(text.into());
    }
    let origin = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
    // Editors and browser extensions have schemes of their own.
    let (scheme, host) = origin.split_once("://").filter(|(_, host)| *host != "*").ok_or(EXPECTED)?;
    parse_host(host).map_err(|_| EXPECTED)?;
    let default_port = match scheme {
        "http" => ":80",
        "https" => ":443",
        _ => "",
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let exact =
        !text.contains('*') && text.parse::<Authority>().is_ok() && parse_url(&format!("http://{text}")).is_ok();
    (exact || text == "*")
        .then(|| text.to_ascii_lowercase())
        .ok_or("expected a host with no scheme or wildcard, such as \"mcp.example.com\", or \"*\"")
}

fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    text.parse()
        .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "expected an IP address or a network, such as \"10.0.0.0/8\"")
}
