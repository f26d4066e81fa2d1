//! `check --init`: writes down how a live endpoint behaves, as a checklist to review and keep.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    path::PathBuf,
};

use anyhow::{anyhow, ensure};
use mcp::ListKind;
use serde_json::{Map, Value};

use super::{
    Checklist, Endpoint, KeySource, Target,
    connection::{Listing, has_read_only_hint, name_of},
    evidence::Stop,
    file::{Call, DEFAULT_CLIENT, NO_KEY, Outcome},
    judge::Reply,
    run::Run,
    sample::{Sample, samples},
    sections::{manifest, sources},
};

/// Tools to try as a source's canary.
const MAX_CANARY_TRIES: usize = 8;
const CLIENTS: [&str; 4] = ["modern", "legacy", "codex", "gemini"];

/// What the draft is to say of where things are. Paths must hold from the draft's folder.
pub struct Origin {
    /// Whether the draft names the endpoint, rather than leave it to the configuration.
    pub names_endpoint: bool,
    pub keys: Vec<(KeySource, config::Secret)>,
    /// A lock to use if the endpoint matches it.
    pub lock: Option<PathBuf>,
}

/// Explores the endpoint and returns a checklist as YAML. It calls only tools that are annotated as read-only, and on a
/// gateway only those that the gateway also counts as read-only.
pub async fn draft(target: &Target, origin: &Origin, mut list: Checklist) -> anyhow::Result<String> {
    for (source, secret) in &origin.keys {
        let key_name = key_name(source);
        let taken = |name: &String| name == NO_KEY || list.secret(name).is_some();
        let name = std::iter::once(key_name.clone())
            .chain((2..).map(|number| format!("{key_name}-{number}")))
            .find(|it| !taken(it));
        list.secrets.push((name.unwrap_or(key_name), secret.clone()));
    }
    let mut listings = Vec::new();
    let run = Run::new(&list, target);
    for key in list.secrets.iter().map(|(name, _)| &**name).chain([NO_KEY]) {
        let listed = async { run.connection(key, DEFAULT_CLIENT)?.list(&run, &run.log(), ListKind::Tools).await };
        listings.push((key.to_owned(), listed.await));
    }
    run.close().await;
    // The key that sees most comes first, which makes it the default key.
    listings
        .sort_by_key(|(key, listed)| (key == NO_KEY, std::cmp::Reverse(listed.as_ref().ok().map(|it| it.items.len()))));
    if let Err(stop) = &listings[0].1 {
        let why = run.clean(stop.why());
        return Err(anyhow!("cannot list the endpoint's tools: {why}\nGive keys with --key-file or --key-env."));
    }
    drop(run);
    let keys: String =
        list.secrets.iter().zip(&origin.keys).map(|((name, _), (source, _))| key_line(name, source)).collect();
    list.secrets.sort_by_key(|(name, _)| *name != listings[0].0);
    let run = Run::new(&list, target);
    let listings: Vec<_> = listings.into_iter().map(|(key, listed)| (key, listed.unwrap_or_default())).collect();
    let text = Drafter { run: &run, listings: &listings, origin, text: String::new() }.write(&keys).await;
    run.close().await;
    text
}

fn key_name(source: &KeySource) -> String {
    let name = match source {
        KeySource::Env(name) => name.trim_start_matches("TOOLWEIR_").trim_end_matches("_KEY").to_lowercase(),
        KeySource::File(file) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
    };
    name.replace('_', "-")
}

fn key_line(name: &str, source: &KeySource) -> String {
    match source {
        KeySource::Env(variable) => format!("  {}: {{ env: {} }}\n", scalar(name), scalar(variable)),
        KeySource::File(file) => format!("  {}: {{ file: {} }}\n", scalar(name), scalar(&file.to_string_lossy())),
    }
}

/// Writes a YAML scalar: bare where it can only be read as a string, and otherwise quoted as JSON.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
        && !["true", "false", "null"].contains(&&*text.to_lowercase());
    if is_plain { text.into() } else { policy::manifest::visible(&mcp::json::quote(text)).into_owned() }
}

fn flow_sequence(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| scalar(item.as_ref())).collect::<Vec<_>>().join(", "))
}

fn arguments(args: &Map<String, Value>) -> String {
    let value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), scalar);
    let members: Vec<_> = args.iter().map(|(name, it)| format!("{}: {}", scalar(name), value(it))).collect();
    if members.is_empty() { "{}".into() } else { format!("{{ {} }}", members.join(", ")) }
}

fn call(tool: &str, args: &Map<String, Value>) -> String {
    format!("call: {}, args: {}", scalar(tool), arguments(args))
}

struct Drafter<'a> {
    run: &'a Run<'a>,
    /// The tools that each key is shown, the default key first.
    listings: &'a [(String, Listing)],
    origin: &'a Origin,
    text: String,
}

/// What trying a source's tools has shown.
struct ExploredSource<'a> {
    source: &'a str,
    canary: Sample<'a>,
    malformed: Option<String>,
    /// The reply to the canary under each key.
    replies: Vec<(&'a str, Reply)>,
}

impl<'a> Drafter<'a> {
    async fn write(mut self, keys: &str) -> anyhow::Result<String> {
        self.text +=
            "# Drafted by `toolweir check --init`. It records what the endpoint does today: read it, and correct\n";
        self.text +=
            "# whatever the endpoint should do otherwise. No write tool is called unless you name one here.\n\n";
        self.endpoint()?;
        if !keys.is_empty() {
            write!(self.text, "keys:\n{keys}key: {}\n\n", scalar(self.run.list.default_key()))?;
        }
        self.discovery().await?;
        let found = self.explore().await?;
        if !found.is_empty() {
            self.matrix(&found).await?;
            self.sources(&found)?;
            self.drills(&found).await?;
        }
        Ok(self.text.trim_end().to_owned() + "\n")
    }

    fn endpoint(&mut self) -> anyhow::Result<()> {
        let target = self.run.target;
        match &target.endpoint {
            _ if !self.origin.names_endpoint => {
                self.text += "# Without `url`, the gateway that runs on toolweir.toml is checked.\n"
            }
            url @ Endpoint::Url(_) if url.secrets().next().is_some() => {
                self.text += "# The URL may hold a token, so give it with --url.\n"
            }
            Endpoint::Command { words, .. } if self.run.clean(&words.join(" ")) != words.join(" ") => {
                self.text += "# The command may hold a secret, so give it after `--`.\n";
            }
            Endpoint::Url(url) => writeln!(self.text, "url: {}", scalar(&url.to_string()))?,
            Endpoint::Command { words, .. } => writeln!(self.text, "command: {}", flow_sequence(words))?,
        }
        if let Some(ca) = &target.ca {
            writeln!(self.text, "ca: {}", scalar(&std::path::absolute(ca)?.to_string_lossy()))?;
        }
        Ok(writeln!(self.text, "timeout: {}\n", config::format_duration(self.run.timeout()))?)
    }

    async fn discovery(&mut self) -> anyhow::Result<()> {
        self.text += "discovery:\n";
        if let Some(lock) = &self.origin.lock
            && manifest::compare(self.run, &self.run.log(), lock).await.is_ok()
        {
            writeln!(self.text, "  manifest: {}", scalar(&lock.to_string_lossy()))?;
        }
        let mut read_only = Vec::new();
        for (key, listed) in self.listings.iter().filter(|(_, listed)| !listed.items.is_empty()) {
            read_only.extend((self.run.read_only_tools(listed).await.len() == listed.items.len()).then_some(key));
        }
        writeln!(self.text, "  read_only_keys: {}", flow_sequence(read_only))?;
        let tools: String = self.listings[0].1.names().map(|name| format!("\n    - {}", scalar(name))).collect();
        Ok(writeln!(self.text, "  tools:{}\n", if tools.is_empty() { " []" } else { &tools })?)
    }

    async fn try_call(&self, key: &str, client: &str, tool: &str, args: &Map<String, Value>) -> Result<Reply, Stop> {
        self.run.connection(key, client)?.call(self.run, &self.run.log(), tool, args).await
    }

    async fn explore(&mut self) -> anyhow::Result<Vec<ExploredSource<'a>>> {
        let mut by_source = BTreeMap::<_, Vec<_>>::new();
        let listed = &self.listings[0].1;
        let reads: HashSet<_> = self.run.read_only_tools(listed).await.into_iter().map(name_of).collect();
        for tool in listed.items.iter().filter(|tool| name_of(tool) != manifest::BUILT_IN) {
            let source = Some(manifest::split(name_of(tool)).0).filter(|it| !it.is_empty());
            by_source
                .entry(source.unwrap_or("server"))
                .or_default()
                .extend(reads.contains(name_of(tool)).then_some(tool));
        }
        ensure!(
            !by_source.is_empty(),
            "the key `{}` is shown no tool, so there is nothing to draft",
            self.listings[0].0
        );
        let mut found = Vec::new();
        if self.run.is_gateway_without_admin().await {
            return self.suggest(by_source).map(|()| found);
        }
        for (source, tools) in by_source {
            match self.explore_source(source, tools).await {
                Some(source) => found.push(source),
                None => writeln!(
                    self.text,
                    "# No tool of {} is safe to try and answered: give it a canary.\n",
                    scalar(source)
                )?,
            }
        }
        Ok(found)
    }

    fn suggest(&mut self, by_source: BTreeMap<&str, Vec<&Value>>) -> anyhow::Result<()> {
        self.text +=
            "# No tool was tried, since only the gateway's admin API tells which of them only read. Draft again\n";
        self.text +=
            "# with --admin-url (the viewer token will do), or use those of these that you know to be harmless:\n";
        self.text += "# sources:\n";
        for (source, tools) in by_source {
            if let Some(Sample { tool, args, .. }) = samples(tools).first() {
                writeln!(self.text, "#   {}: {{ canary: {{ {} }} }}", scalar(source), call(tool, args))?;
            }
        }
        Ok(())
    }

    async fn explore_source(&self, source: &'a str, tools: Vec<&'a Value>) -> Option<ExploredSource<'a>> {
        let default_key = self.run.list.default_key();
        let mut malformed = None;
        for canary in samples(tools).into_iter().take(MAX_CANARY_TRIES) {
            if let (None, Some(args)) = (&malformed, canary.malformed()) {
                let reply = self.try_call(default_key, DEFAULT_CLIENT, canary.tool, &args).await;
                malformed = reply
                    .and_then(|it| sources::explains(&it, &Call::default()))
                    .ok()
                    .map(|()| call(canary.tool, &args));
            }
            if !self
                .try_call(default_key, DEFAULT_CLIENT, canary.tool, &canary.args)
                .await
                .is_ok_and(|it| it.is(Outcome::Ok))
            {
                continue;
            }
            let mut replies = Vec::new();
            for (key, _) in self.listings {
                replies.extend(
                    self.try_call(key, DEFAULT_CLIENT, canary.tool, &canary.args).await.map(|reply| (&**key, reply)),
                );
            }
            return Some(ExploredSource { source, canary, malformed, replies });
        }
        None
    }

    async fn matrix(&mut self, found: &[ExploredSource<'_>]) -> anyhow::Result<()> {
        let mut clients = Vec::new();
        let canary = &found[0].canary;
        for client in CLIENTS {
            let reply = self.try_call(self.run.list.default_key(), client, canary.tool, &canary.args).await;
            clients.extend(reply.is_ok_and(|reply| reply.is(Outcome::Ok)).then_some(client));
        }
        writeln!(self.text, "matrix:\n  clients: {}\n  calls:", flow_sequence(clients))?;
        for ExploredSource { canary, replies, .. } in found {
            let cells: Vec<_> =
                replies.iter().map(|(key, reply)| format!("{}: {}", scalar(key), reply.outcome())).collect();
            let tool = scalar(canary.tool);
            let args = arguments(&canary.args);
            writeln!(self.text, "    - call: {tool}\n      args: {args}\n      expect: {{ {} }}", cells.join(", "))?;
        }
        let write = self.listings[0].1.items.iter().find(|tool| !has_read_only_hint(tool));
        if let Some((tool, (key, _))) =
            write.and_then(|tool| Some((tool, self.listings.iter().find(|it| !it.1.items.contains(tool))?)))
        {
            self.text += "    # To prove that a write is refused, give it arguments that would do no harm:\n";
            writeln!(
                self.text,
                "    # - {{ call: {}, args: {{}}, expect: {{ {}: denied }} }}",
                scalar(name_of(tool)),
                scalar(key)
            )?;
        }
        Ok(writeln!(self.text)?)
    }

    fn sources(&mut self, found: &[ExploredSource<'_>]) -> anyhow::Result<()> {
        self.text += "sources:\n";
        for ExploredSource { source, canary, malformed, replies } in found {
            let canary = call(canary.tool, &canary.args);
            writeln!(self.text, "  {}:\n    canary: {{ {canary} }}", scalar(source))?;
            if let Some((key, _)) = replies.iter().find(|(_, reply)| reply.is(Outcome::Denied)) {
                writeln!(self.text, "    denied: {{ {canary}, key: {} }}", scalar(key))?;
            }
            if let Some(malformed) = malformed {
                writeln!(self.text, "    malformed: {{ {malformed} }}")?;
            }
            let seconds = replies.first().map_or(0, |(_, reply)| reply.took.as_secs()) * 3 + 3;
            let gateway = if self.run.target.admin.is_some() { ", gateway: 500ms" } else { "" };
            writeln!(self.text, "    budget: {{ client: {seconds}s{gateway} }}")?;
        }
        self.text += "\ntrust:\n";
        found.iter().try_for_each(|it| writeln!(self.text, "  - {{ {} }}", call(it.canary.tool, &it.canary.args)))?;
        Ok(writeln!(self.text)?)
    }

    async fn drills(&mut self, found: &[ExploredSource<'_>]) -> anyhow::Result<()> {
        let status = async { self.run.bounded(self.run.timeout(), self.run.admin()?.status()).await }.await;
        let can_run =
            status.is_ok_and(|it| it.is_ok_and(|status| status.chaos)) && self.run.list.default_key() != NO_KEY;
        let off = if can_run { "" } else { "# " };
        if !can_run {
            self.text += "# Drills need a key, the gateway's admin API and its chaos mode.\n";
        }
        writeln!(self.text, "{off}drills:")?;
        for (found, fault) in found.iter().flat_map(|found| ["drop", "rate_limit"].map(|fault| (found, fault))) {
            writeln!(self.text, "{off}  - {{ source: {}, fault: {fault} }}", scalar(found.source))?;
        }
        self.text += "  # This one lasts as long as the upstream's `timeout`:\n";
        Ok(writeln!(self.text, "  # - {{ source: {}, fault: timeout, within: 65s }}", scalar(found[0].source))?)
    }
}
