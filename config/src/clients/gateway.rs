//! How an agent reaches the gateway: its URL, its key, and the entry that names them.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
};

use http::Uri;

use super::{
    Client, ServerEntry,
    template::{Server, Template},
};
use crate::{
    Config, Error, KeyHash, Secret, Secrets, Settings,
    files::{self, Locked},
    parse, paths,
};

/// The variable from which clients and commands take an agent's key.
pub const KEY_VARIABLE: &str = "TOOLWEIR_KEY";
const KEY_FILE: &str = "agent.key";

/// Checks the URL of a gateway's MCP endpoint. The error does not repeat it.
pub fn parse_endpoint(url: &str) -> Result<Uri, Error> {
    parse::parse_url(url).map_err(|cause| Error::Refused(format!("the URL is not valid: {cause}")))
}

/// The URL of `/mcp/_search`, from that of `/mcp`. One that is already there stays.
pub fn search_endpoint(url: &str) -> String {
    let (path, rest) = url.split_at(url.find(['?', '#']).unwrap_or(url.len()));
    let last = format!("/{}", crate::SEARCH_ENDPOINT);
    [path.trim_end_matches('/').trim_end_matches(&last), &last, rest].concat()
}

impl crate::Server {
    /// The URL that agents use.
    pub fn endpoint(&self) -> String {
        self.public_url.as_ref().map_or_else(|| self.endpoint_at(self.listen), ToString::to_string)
    }

    /// The URL that reaches a listener on `bound` from its own machine.
    pub fn endpoint_at(&self, bound: SocketAddr) -> String {
        format!("{}://{}/mcp", if self.tls.is_some() { "https" } else { "http" }, reachable(bound))
    }
}

/// The address at which a listener is reached from its own machine: loopback in place of "any address".
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

/// Where [`create_first_key`] keeps its key.
pub fn key_file_path(data_dir: &Path) -> PathBuf {
    data_dir.join(KEY_FILE)
}

/// Adds a key to the configuration at `path`, and keeps it in a private file, which is returned.
pub fn create_first_key(path: &Path, name: &str, grant: &str) -> Result<PathBuf, Error> {
    let data_dir = Config::load_without_upstream_secrets(path)?.server.data_dir;
    let file = key_file_path(&data_dir);
    let locked = Locked::private(&data_dir, KEY_FILE)?;
    // Always a new key: one left from an earlier configuration may be revoked, or in other hands.
    let secret = crate::generate_key().map_err(Error::io("generate", &file))?;
    let hash = KeyHash::of(secret.expose());
    let entry = Settings::from_iter([("hash".into(), hash.to_string().into()), ("grants".into(), [grant].into())]);
    crate::edit(path, Secrets::Optional, |draft| draft.set("keys", name, &entry))?;
    locked.replace(&format!("{}\n", secret.expose()))?;
    Ok(file)
}

/// The key in the file that `--key-file` names. An empty file is an error.
pub fn read_key_file(path: &Path) -> Result<Secret, Error> {
    let path = key_file(path)?;
    let key = Secret::from_text(&files::read_file(&path)?);
    if key.expose().trim().is_empty() {
        return Err(Error::Refused(format!("the key file {} is empty", path.display())));
    }
    Ok(key)
}

/// The absolute path of a key file. It expands `~`, as no shell stands between a client and its servers.
fn key_file(written: &Path) -> Result<PathBuf, Error> {
    if written.to_string_lossy().starts_with("tw_") && !written.exists() {
        return Err(Error::Refused(
            "--key-file takes the name of a file that holds the key, not the key itself".into(),
        ));
    }
    paths::absolute(&paths::resolve(Path::new(""), written))
}

/// How a client connects to the gateway.
pub enum GatewayTransport<'a> {
    Http,
    /// Over HTTP with no key: the client opens a browser, in which its user signs in.
    SignIn,
    /// Through `program bridge`, with the key from a file or else from [`KEY_VARIABLE`].
    Bridge {
        program: &'a Path,
        key_file: Option<&'a Path>,
    },
}

impl GatewayTransport<'_> {
    /// The entry under `name` with which `client` reaches the gateway at `url`.
    pub fn entry(&self, client: Client, name: &str, url: &str) -> Result<ServerEntry, Error> {
        let url = Template::text(parse_endpoint(url)?.to_string());
        let server = match self {
            Self::Http => {
                let headers = vec![("Authorization".into(), Template::variable("Bearer ", KEY_VARIABLE))];
                Server::Http { url, headers, sse: false }
            }
            Self::SignIn => Server::Http { url, headers: Vec::new(), sse: false },
            Self::Bridge { program, key_file: file } => {
                let mut args = vec![Template::text("bridge"), Template::text("--url"), url];
                let mut env = Vec::new();
                match file {
                    Some(file) => {
                        args.extend([Template::text("--key-file"), Template::text(key_file(file)?.to_string_lossy())])
                    }
                    None => env.push((KEY_VARIABLE.into(), Template::variable("", KEY_VARIABLE))),
                }
                Server::Stdio { command: program.to_string_lossy().into(), args, env, cwd: None }
            }
        };
        ServerEntry::new(client, name, &server).map_err(Error::Refused)
    }
}
