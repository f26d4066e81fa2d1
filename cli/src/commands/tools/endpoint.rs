//! Which MCP server `toolweir tools` talks to.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use config::{
    Transport,
    clients::{KEY_VARIABLE, parse_endpoint, search_endpoint},
};
use http::{HeaderMap, Uri, header};
use upstream::{Client, ClientOptions};

use crate::{Global, connect};

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Endpoint {
    /// Any MCP endpoint [default: the running gateway's /mcp]
    #[arg(long)]
    url: Option<String>,
    /// A file that holds the key [default: the variable TOOLWEIR_KEY]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Speak this revision, such as 2025-11-25 [default: detected]
    #[arg(long, value_name = "REVISION")]
    protocol: Option<mcp::Revision>,
    /// How long to wait without progress
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = config::parse_duration)]
    timeout: Duration,
    /// Start this command as a stdio server
    #[arg(last = true, conflicts_with_all = ["url", "key_file", "ca"])]
    command: Vec<String>,
}

impl Endpoint {
    /// `searches` leads from a gateway's `/mcp` to its `/mcp/_search`.
    pub fn client(&self, global: &Global, searches: bool) -> anyhow::Result<Client> {
        let mut server = match self.command.split_first() {
            Some((command, args)) => Client::command(command, args.to_vec()),
            None => Client::url(self.url(global, searches)?, self.headers()?),
        };
        if let Transport::Http(http) = &mut server.transport {
            http.tls.ca.clone_from(&self.ca);
        }
        server.protocol = self.protocol;
        server.timeout = self.timeout;
        server.deadline = server.deadline.max(self.timeout);
        let info = format!(r#"{{"name":"toolweir-cli","version":"{}"}}"#, env!("CARGO_PKG_VERSION"));
        Ok(Client::new(server, ClientOptions { info: Some(info), ..ClientOptions::default() })?)
    }

    fn url(&self, global: &Global, searches: bool) -> anyhow::Result<Uri> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => connect::local_gateway_url(global)?,
        };
        Ok(parse_endpoint(&if searches { search_endpoint(&url) } else { url })?)
    }

    fn headers(&self) -> anyhow::Result<HeaderMap> {
        let Some(key) = connect::secret(self.key_file.as_deref(), KEY_VARIABLE)? else { return Ok(HeaderMap::new()) };
        let bearer = format!("Bearer {}", key.expose()).try_into().context("the key must be one line of text")?;
        Ok(HeaderMap::from_iter([(header::AUTHORIZATION, bearer)]))
    }
}
