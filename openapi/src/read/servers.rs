//! Where a description says that it is served. No request goes there: the configured URL wins.

use mcp::Node;

use super::{
    prose::quoted,
    source::{Reason, Source},
};

const MAX_SERVERS: usize = 32;
const MAX_URL: usize = 2048;

/// The URLs of `holder`, with their variables' defaults. One may be only a path.
pub(super) fn of<'a>(source: &Source<'a>, holder: Node<'a>) -> Vec<String> {
    if source.is_swagger {
        let mut schemes = source.within(holder, "schemes").filter_map(|scheme| source.scalar(scheme)).peekable();
        let scheme = if schemes.peek().is_none() || schemes.any(|it| it == "https") { "https" } else { "http" };
        let origin = source.text(holder, "host").map(|host| format!("{scheme}://{host}")).unwrap_or_default();
        let url = origin + &source.text(holder, "basePath").unwrap_or_default();
        return Vec::from_iter((!url.is_empty()).then_some(url));
    }
    let url = |server: Node<'a>| {
        let mut url = source.text(source.visit(server)?, "url").filter(|url| url.len() <= MAX_URL)?.into_owned();
        for variable in source.within(server, "variables").take(MAX_SERVERS) {
            let default = source.text(source.visit(variable)?, "default").filter(|it| it.len() <= MAX_URL)?;
            url = url.replacen(&format!("{{{}}}", source.name(variable)), &default, 1);
        }
        Some(url)
    };
    source.within(holder, "servers").take(MAX_SERVERS).filter_map(url).collect()
}

/// An operation that only another host serves would need the credential there. One under another path is not at `url`.
pub(super) fn check_same(own: &[String], of_api: &[String]) -> Result<(), Reason> {
    let Some(first) = own.first().filter(|_| !of_api.is_empty()) else { return Ok(()) };
    let is_foreign = |url: &String| host(url).is_some() && of_api.iter().all(|it| host(it) != host(url));
    if of_api.iter().any(|it| host(it).is_some()) && own.iter().all(is_foreign) {
        return Err(format!("it is served by another host, {}", quoted(&host(first).unwrap_or_default())));
    }
    if own.iter().all(|url| of_api.iter().all(|it| path(it) != path(url))) {
        return Err(format!("it is served under another base path, {}", quoted(&format!("/{}", path(first)))));
    }
    Ok(())
}

fn host(url: &str) -> Option<String> {
    Some(url.split_once("//")?.1.split(['/', '?']).next()?.rsplit('@').next()?.to_ascii_lowercase())
}

/// Without a `/` at either end.
fn path(url: &str) -> &str {
    let path = url.split_once("//").map_or(url, |(_, rest)| rest.split_once('/').unwrap_or_default().1);
    path.split('?').next().unwrap_or_default().trim_matches('/')
}
