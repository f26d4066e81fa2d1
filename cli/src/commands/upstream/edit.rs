//! `toolweir upstream add` and `update`.

use admin::registry::{self, Change, Kind, Settings, literal_or_stored, stored};
use anyhow::{Context, ensure};
use config::{OpenApi, clients::ValueContext};
use serde_json::{Value, json};

use crate::{
    Global,
    commands::entries::{Named, RawSettings, Target},
    output,
    runtime::block_on,
};

#[derive(clap::Args)]
pub struct Add {
    /// What its tools' names start with [default with --discover: the server's own name]
    #[arg(required_unless_present = "discover")]
    name: Option<String>,
    /// Take the endpoint from this site's /.well-known/mcp.json
    #[arg(long, value_name = "URL", conflicts_with_all = ["url", "command", "openapi"])]
    discover: Option<String>,
    /// Save it without serving it
    #[arg(long)]
    disabled: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct Update {
    name: String,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
struct Options {
    /// Its MCP endpoint, or the base URL of a REST API
    #[arg(long, conflicts_with = "command")]
    url: Option<String>,
    /// The OpenAPI description of a REST API
    #[arg(long, value_name = "FILE or URL", conflicts_with = "command")]
    openapi: Option<String>,
    /// Serve only these operations, such as 'get*' or tag:invoices; repeat it for more
    #[arg(long = "operation", value_name = "PATTERN", conflicts_with = "command")]
    operations: Vec<String>,
    /// A header for each request; one that looks like a credential goes to the secret store
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Read a token from standard input, store it, and send it as Authorization: Bearer
    #[arg(long)]
    bearer_stdin: bool,
    /// A variable for the command; one that looks like a credential goes to the secret store
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// The command's folder
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<String>,
    #[command(flatten)]
    raw: RawSettings,
    /// The program that serves it over stdio, with its arguments
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn add(args: Add, global: &Global) -> anyhow::Result<()> {
    let found = match (&args.discover, &args.options.openapi, &args.options.url) {
        (Some(site), ..) => Some(block_on(async { Ok(registry::discover(site).await?) })?),
        (_, Some(openapi), None) => {
            let found = block_on(async { Ok(registry::discover_api(openapi).await?) })?;
            ensure!(found.settings.contains_key("url"), "the description names no server: give the API's --url");
            Some(found)
        }
        _ => None,
    };
    let name = args.name.or_else(|| found.as_ref()?.name.clone());
    let name = name.context("the server gives no name: name the upstream yourself")?;
    let mut entry = args.options.settings(&name, &args.target)?;
    if let Some(found) = found {
        let has_credential = ["headers", "oauth", "tls"].iter().any(|setting| entry.contains_key(*setting));
        let url = found.settings["url"].as_str().unwrap_or_default();
        let what = if args.discover.is_some() {
            "server names an endpoint on another site"
        } else {
            "description names a server"
        };
        ensure!(
            !(found.is_elsewhere && has_credential),
            "the {what}, {url}: to send credentials there, add it with --url"
        );
        output::note(format_args!("Found {}.", output::plain(url)));
        if let Some(auth) = found.auth.filter(|_| !has_credential) {
            let auth = output::plain(&auth);
            output::note(format_args!("It asks for a credential ({auth}): see `toolweir upstream update --help`."));
        }
        entry = registry::patched(found.settings, entry);
    }
    entry.extend(args.disabled.then(|| ("enabled".into(), false.into())));
    entry.insert("name".into(), name.into());
    args.target.change(global, "Added", Change::Create { kind: Kind::Upstream, entry })
}

pub fn update(Update { name, options, target }: Update, global: &Global) -> anyhow::Result<()> {
    let mut patch = options.settings(&name, &target)?;
    let replaced: &[&str] = match (&options.url, &options.command[..]) {
        (Some(_), _) => &["command", "args", "cwd", "env"],
        (_, [_, ..]) => &["url", "headers", "transport", "tls", "oauth", "args", "openapi", "operations", "max_result"],
        _ => &[],
    };
    replaced.iter().for_each(|setting| _ = patch.entry(*setting).or_insert(Value::Null));
    Named { name, target }.patch(global, Kind::Upstream, patch)
}

impl Options {
    fn settings(&self, upstream: &str, target: &Target) -> anyhow::Result<Settings> {
        let mut headers = pairs(upstream, &self.headers, ':').context("--header takes 'NAME: VALUE'")?;
        if self.bearer_stdin {
            let token = crate::commands::secret::read_value()?;
            ensure!(!token.expose().trim().is_empty(), "standard input holds no token");
            headers.insert("Authorization".into(), stored(upstream, "Authorization", "Bearer ", token.expose().trim()));
        }
        // In the file a relative path starts at the file, and in a shell at the current folder.
        let is_local = !target.is_remote()?;
        let path = |written: &String| {
            let absolute = std::path::absolute(written).ok().filter(|_| is_local && !written.starts_with('~'));
            absolute.map_or(written.clone(), |path| path.to_string_lossy().into_owned())
        };
        let args = self.command.iter().zip(self.command.iter().skip(1)).zip(1..);
        let arg = |((before, arg), n): ((&String, &String), u32)| {
            literal_or_stored(upstream, &format!("arg{n}"), ValueContext::ArgumentAfter(before), arg)
        };
        self.raw.apply_to(json!({
            "url": self.url.as_ref().map(|url| literal_or_stored(upstream, "url", ValueContext::Url, url)),
            "openapi": self.openapi.as_ref().map(|written| match OpenApi::is_url(written) {
                true => literal_or_stored(upstream, "openapi", ValueContext::Url, written),
                false => path(written).into(),
            }),
            "operations": self.operations,
            "headers": headers,
            "command": self.command.first().map(|program| if program.contains('/') { path(program) } else { program.clone() }),
            "args": args.map(arg).collect::<Vec<_>>(),
            "cwd": self.cwd.as_ref().map(path),
            "env": pairs(upstream, &self.env, '=').context("--env takes NAME=VALUE")?,
        }))
    }
}

fn pairs(upstream: &str, given: &[String], separator: char) -> Option<Settings> {
    let pair = |text: &String| {
        let (name, value) = text.split_once(separator).map(|(name, value)| (name.trim(), value.trim_start()))?;
        Some((name.into(), literal_or_stored(upstream, name, ValueContext::Named(name), value)))
    };
    given.iter().map(pair).collect()
}
