//! The gateway's own URLs, as browsers and clients know them.

use std::net::SocketAddr;

use url::Url;

/// Where the MCP endpoint is, and beside it the pages and the authorization server.
#[derive(Debug, Clone, PartialEq)]
pub struct Site {
    endpoint: String,
    origin: String,
    /// What a proxy puts before our paths. It is usually empty.
    prefix: String,
    /// Without `public_url`, the gateway is on loopback, which has several names.
    has_aliases: bool,
}

impl Site {
    pub(crate) fn of(server: &config::Server, bound: SocketAddr) -> Self {
        let endpoint = server.public_url.as_ref().map_or_else(|| server.endpoint_at(bound), ToString::to_string);
        let url = Url::parse(&endpoint).ok();
        let origin = url.as_ref().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let path = url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        Self {
            endpoint: [&origin, path].concat(),
            prefix: path.strip_suffix("/mcp").unwrap_or_default().into(),
            has_aliases: server.public_url.is_none(),
            origin,
        }
    }

    /// The URL that people add to their clients.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Our name as an authorization server.
    pub fn issuer(&self) -> String {
        self.url("")
    }

    /// The URL of one of our paths, such as `/me`.
    pub fn url(&self, path: &str) -> String {
        [&self.origin, &self.prefix, path].concat()
    }

    /// What goes before a path in a link.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn is_https(&self) -> bool {
        self.origin.starts_with("https:")
    }

    /// Whether a request for `host` came by another loopback name, under which the browser has other cookies.
    pub fn is_alias(&self, host: &str) -> bool {
        self.has_aliases && config::is_loopback_host(host) && !self.origin.ends_with(&format!("//{host}"))
    }

    /// What a `resource` (RFC 8707) names: `Some(None)` for the whole gateway, an upstream's name or `_search` for that
    /// endpoint alone, and `None` for anything else.
    pub(crate) fn scope_of(&self, resource: &str) -> Option<Option<String>> {
        let (url, ours) = (Url::parse(resource).ok()?, Url::parse(&self.endpoint).ok()?);
        let is_alias = self.has_aliases
            && url.host_str().is_some_and(config::is_loopback_host)
            && (url.scheme(), url.port()) == (ours.scheme(), ours.port());
        if !(url.origin() == ours.origin() || is_alias) || url.fragment().is_some() {
            return None;
        }
        let path = url.path().trim_end_matches('/');
        let is_name = |name: &&str| {
            name.len() <= config::MAX_UPSTREAM_NAME
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it))
        };
        match path.strip_prefix(ours.path().trim_end_matches('/')) {
            Some("") => Some(None),
            Some(rest) => rest.strip_prefix('/').filter(is_name).map(|name| Some(name.into())),
            None => (path == self.prefix).then_some(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_the_gateway_or_one_of_its_endpoints() {
        let public_url = "https://MCP.example.com:443/tools/mcp".parse().ok();
        let site = Site::of(&config::Server { public_url, ..Default::default() }, ([0, 0, 0, 0], 1).into());
        assert_eq!(site.url("/me"), "https://mcp.example.com/tools/me");
        for whole in ["/tools/mcp", "/tools/mcp/", "/tools"] {
            assert_eq!(site.scope_of(&format!("https://mcp.example.com{whole}")), Some(None));
        }
        assert_eq!(site.scope_of("https://mcp.example.com/tools/mcp/git"), Some(Some("git".into())));
        for other in ["/", "/tools/mcpx", "/tools/mcp/a/b", "/tools/mcp#x", ".evil.test/tools/mcp", ":444/tools/mcp"] {
            assert_eq!(site.scope_of(&format!("https://mcp.example.com{other}")), None, "{other}");
        }
        assert_eq!(site.scope_of("http://mcp.example.com/tools/mcp"), None);

        let local = Site::of(&config::Server::default(), ([127, 0, 0, 1], 8800).into());
        assert_eq!(local.scope_of("http://localhost:8800/mcp"), Some(None));
        assert_eq!(local.scope_of("http://localhost:8801/mcp"), None);
        assert!(local.is_alias("localhost:8800") && !local.is_alias("127.0.0.1:8800") && !site.is_alias("localhost"));
    }
}
