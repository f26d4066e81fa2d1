//! `check --init`: writes down how a live endpoint behaves, as a checklist to review and keep.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    path::PathBuf,
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use audit::Row;
use futures_util::future::join_all;
use serde_json::{Map, Value};

use super::{
    Checklist, Endpoint, KeySource, Status, Target,
    connection::{Listing, name_of},
    evidence::Stop,
    file::{Call, DEFAULT_CLIENT, Expect, NO_KEY, Outcome},
    judge::Reply,
    known_failures::{self, EXCUSABLE},
    run::Run,
    sample::{Sample, samples},
    sections::{compliance, discovery, manifest, matrix, sources, trust},
};

/// Tools to try as a source's canary.
const MAX_CANARY_TRIES: usize = 8;
const CLIENTS: [&str; 4] = ["modern", "legacy", "codex", "gemini"];

/// What the draft is to say of where things are. Paths must hold from the draft's folder.
pub struct Origin {
    /// Whether the draft names the endpoint, rather than leave it to the configuration.
    pub names_endpoint: bool,
    /// Whether the draft is saved in the current folder.
    pub is_here: bool,
    pub keys: Vec<(KeySource, config::Secret)>,
    /// A lock to use if the endpoint matches it.
    pub lock: Option<PathBuf>,
}

pub struct Draft {
    /// The checklist, as YAML.
    pub text: String,
    /// What is wrong with the endpoint today.
    pub warnings: Vec<String>,
}

/// Explores the endpoint, and writes a checklist that it passes unless a definition or a result is poisoned. It calls only
/// tools that are annotated as read-only, or on a gateway only those that the gateway counts as read-only.
pub async fn draft(target: &Target, origin: &Origin, mut list: Checklist) -> anyhow::Result<Draft> {
    for (source, secret) in &origin.keys {
        let key_name = key_name(source);
        let taken = |name: &String| name == NO_KEY || list.secret(name).is_some();
        let name = std::iter::once(key_name.clone())
            .chain((2..).map(|number| format!("{key_name}-{number}")))
            .find(|it| !taken(it));
        list.secrets.push((name.unwrap_or(key_name), secret.clone()));
    }
    let mut reordered = Checklist::default();
    let mut run = Run::new(&list, target);
    let mut listings = Vec::new();
    for key in list.secrets.iter().map(|(name, _)| &**name).chain([NO_KEY]) {
        // As in a check, the endpoint is first greeted. That decides how a server that runs only once can be listed.
        if key == list.default_key() {
            _ = async { run.default_connection()?.handshake(&run, &run.log()).await }.await;
        }
        listings.push((key.to_owned(), run.tools_of(key, &run.log()).await));
    }
    // The key that sees most comes first, which makes it the default key.
    listings
        .sort_by_key(|(key, listed)| (key == NO_KEY, std::cmp::Reverse(listed.as_ref().ok().map(|it| it.items.len()))));
    let keys: String =
        list.secrets.iter().zip(&origin.keys).map(|((name, _), (source, _))| key_line(name, source)).collect();
    if listings[0].0 != list.default_key() {
        run.close().await;
        reordered.set_timeout(list.timeout());
        reordered.secrets.clone_from(&list.secrets);
        reordered.secrets.sort_by_key(|(name, _)| *name != listings[0].0);
        run = Run::new(&reordered, target);
    }
    let draft = match &listings[0].1 {
        Ok(_) => {
            let listings: Vec<_> =
                listings.into_iter().map(|(key, listed)| (key, listed.unwrap_or_default())).collect();
            Drafter { run: &run, listings: &listings, origin, text: String::new(), warnings: Vec::new() }
                .write(&keys)
                .await
        }
        Err(stop) => {
            let why = run.clean(stop.why());
            Err(anyhow!("cannot list the endpoint's tools: {why}\nGive keys with --key-file or --key-env."))
        }
    };
    run.close().await;
    draft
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
    listings: &'a [(String, Arc<Listing>)],
    origin: &'a Origin,
    text: String,
    warnings: Vec<String>,
}

/// What trying a source's tools has shown.
struct ExploredSource<'a> {
    source: &'a str,
    canary: Sample<'a>,
    malformed: Option<String>,
    /// The reply to the canary under the default key.
    reply: Reply,
    /// And under each of the others.
    others: Vec<(&'a str, Reply)>,
}

/// Whether a call with no expectation of its own would pass on this reply.
fn is_good(reply: &Reply) -> bool {
    reply.judge(&Expect::default(), Outcome::Ok).is_ok()
}

impl<'a> Drafter<'a> {
    async fn write(mut self, keys: &str) -> anyhow::Result<Draft> {
        self.text +=
            "# Drafted by `toolweir check --init`. It records what the endpoint does today: read it, and correct\n";
        self.text +=
            "# whatever the endpoint should do otherwise. No write tool is called unless you name one here.\n\n";
        self.endpoint()?;
        if !keys.is_empty() {
            write!(self.text, "keys:\n{keys}key: {}\n\n", scalar(self.run.list.default_key()))?;
        }
        self.known_failures().await?;
        self.discovery().await?;
        let found = self.explore().await?;
        let (rows, people) = tokio::join!(join_all(found.iter().map(|it| self.row(&it.reply))), self.people(&found));
        self.matrix(&found, &people).await?;
        if !found.is_empty() {
            self.sources(&found, &rows)?;
            self.trust(&found).await?;
            self.drills(&found, &rows).await?;
        }
        Ok(Draft { text: self.text.trim_end().to_owned() + "\n", warnings: self.warnings })
    }

    /// Runs the checks that every checklist has, and excuses those that fail and may be excused.
    async fn known_failures(&mut self) -> anyhow::Result<()> {
        let (discovery, compliance) =
            tokio::join!(Box::pin(discovery::check(self.run)), Box::pin(compliance::check(self.run)));
        let checks = discovery.iter().chain(&compliance).flat_map(|group| &group.checks);
        let mut seen = HashSet::new();
        let mut excused = String::new();
        for check in checks.clone().filter(|check| check.status.needs_attention()) {
            let entry = known_failures::entry(check, checks.clone());
            if !seen.insert(entry.clone()) {
                continue;
            }
            if EXCUSABLE.contains(&&*check.name) {
                if !entry.ends_with(&check.detail) {
                    writeln!(excused, "  # {}", check.detail)?;
                }
                writeln!(excused, "  - {}", scalar(&entry))?;
                self.warnings.push(format!("excused under `known_failures`: {}: {}", check.name, check.detail));
            } else {
                self.fails(&check.name, &check.detail)?;
            }
        }
        if !excused.is_empty() {
            self.text += "# These fail today, and are reported as skipped. Remove each once the server is fixed.\n";
            writeln!(self.text, "known_failures:\n{excused}")?;
        }
        Ok(())
    }

    /// Says that the checklist will fail, for a finding that must not be hidden.
    fn fails(&mut self, check: &str, why: &str) -> anyhow::Result<()> {
        let warning = self.run.clean(&format!("this fails today, and no draft excuses it: {check}: {why}"));
        writeln!(self.text, "# Warning: {warning}\n")?;
        self.warnings.push(warning);
        Ok(())
    }

    /// The audit row of a call, if there is a gateway to ask for it.
    async fn row(&self, reply: &Reply) -> Option<Row> {
        self.run.gateway().await.filter(|_| matches!(self.run.target.endpoint, Endpoint::Url(_)))?;
        self.run.row(&self.run.log(), reply).await.ok()
    }

    /// The keys that are people's tokens, and that were served.
    async fn people(&self, found: &[ExploredSource<'a>]) -> Vec<&'a str> {
        let is_person = async |(key, _): &'a (String, _)| {
            let own = found.iter().map(|it| (self.run.list.default_key(), &it.reply));
            let others = found.iter().flat_map(|it| &it.others).map(|(key, reply)| (*key, reply));
            let (_, reply) = own.chain(others).find(|(its, reply)| its == key && *its != NO_KEY && is_good(reply))?;
            self.row(reply).await?.person().map(|_| &**key)
        };
        join_all(self.listings.iter().map(is_person)).await.into_iter().flatten().collect()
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
            Endpoint::Command { words, cwd } => {
                writeln!(self.text, "command: {}", flow_sequence(words))?;
                if !self.origin.is_here {
                    writeln!(self.text, "cwd: {}", scalar(&std::path::absolute(cwd)?.to_string_lossy()))?;
                }
            }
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
            if let Some(Sample { tool, args, .. }) = samples(tools).next() {
                writeln!(self.text, "#   {}: {{ canary: {{ {} }} }}", scalar(source), call(tool, &args))?;
            }
        }
        Ok(())
    }

    async fn explore_source(&self, source: &'a str, tools: Vec<&'a Value>) -> Option<ExploredSource<'a>> {
        let default_key = self.run.list.default_key();
        let mut malformed = None;
        for canary in samples(tools).take(MAX_CANARY_TRIES) {
            if let (None, Some(args)) = (&malformed, canary.malformed()) {
                let reply = self.try_call(default_key, DEFAULT_CLIENT, canary.tool, &args).await;
                malformed = reply
                    .and_then(|it| sources::explains(&it, &Call::default()))
                    .ok()
                    .map(|()| call(canary.tool, &args));
            }
            let reply = self.try_call(default_key, DEFAULT_CLIENT, canary.tool, &canary.args).await;
            let Some(reply) = reply.ok().filter(is_good) else { continue };
            let mut others = Vec::new();
            for (key, _) in &self.listings[1..] {
                others.extend(
                    self.try_call(key, DEFAULT_CLIENT, canary.tool, &canary.args).await.map(|reply| (&**key, reply)),
                );
            }
            return Some(ExploredSource { source, canary, malformed, reply, others });
        }
        None
    }

    async fn matrix(&mut self, found: &[ExploredSource<'_>], people: &[&str]) -> anyhow::Result<()> {
        let wants_credential = self.listings.iter().any(|(key, listed)| key == NO_KEY && listed.items.is_empty());
        let challenges = if wants_credential { matrix::challenges(self.run).await } else { Vec::new() };
        let signs_in = wants_credential && challenges.iter().all(|check| check.status == Status::Passed);
        if found.is_empty() && !signs_in {
            return Ok(());
        }
        self.text += "matrix:\n";
        if !people.is_empty() {
            writeln!(self.text, "  people: {}", flow_sequence(people))?;
        }
        if signs_in || !people.is_empty() {
            let failure = challenges.iter().find(|check| check.status != Status::Passed);
            let why = failure.map(|check| format!("  # {}", check.detail)).unwrap_or_default();
            writeln!(self.text, "  sign_in: {signs_in}{why}")?;
        }
        if !found.is_empty() {
            self.cells(found).await?;
        }
        Ok(writeln!(self.text)?)
    }

    async fn cells(&mut self, found: &[ExploredSource<'_>]) -> anyhow::Result<()> {
        let default_key = self.run.list.default_key();
        let mut clients = Vec::new();
        let canary = &found[0].canary;
        for client in CLIENTS {
            let reply = self.try_call(default_key, client, canary.tool, &canary.args).await;
            clients.extend(reply.is_ok_and(|reply| is_good(&reply)).then_some(client));
        }
        writeln!(self.text, "  clients: {}\n  calls:", flow_sequence(clients))?;
        for ExploredSource { canary, reply, others, .. } in found {
            let replies = [(default_key, reply)].into_iter().chain(others.iter().map(|(key, reply)| (*key, reply)));
            let cells: Vec<_> = replies.map(|(key, reply)| format!("{}: {}", scalar(key), reply.outcome())).collect();
            let tool = scalar(canary.tool);
            let args = arguments(&canary.args);
            writeln!(self.text, "    - call: {tool}\n      args: {args}\n      expect: {{ {} }}", cells.join(", "))?;
        }
        let listed = &self.listings[0].1;
        let reads: HashSet<_> = self.run.read_only_tools(listed).await.into_iter().map(name_of).collect();
        if let Some(write) = listed.names().find(|name| !reads.contains(name))
            && let Some((key, _)) = self.listings.iter().find(|(_, listed)| listed.names().all(|name| name != write))
        {
            self.text += "    # To prove that a write is refused, give it arguments that would do no harm:\n";
            let (write, key) = (scalar(write), scalar(key));
            writeln!(self.text, "    # - {{ call: {write}, args: {{}}, expect: {{ {key}: denied }} }}")?;
        }
        Ok(())
    }

    fn sources(&mut self, found: &[ExploredSource<'_>], rows: &[Option<Row>]) -> anyhow::Result<()> {
        self.text += "sources:\n";
        for (ExploredSource { source, canary, malformed, reply, others }, row) in found.iter().zip(rows) {
            let canary = call(canary.tool, &canary.args);
            writeln!(self.text, "  {}:\n    canary: {{ {canary} }}", scalar(source))?;
            if let Some((key, _)) = others.iter().find(|(_, reply)| reply.is(Outcome::Denied)) {
                writeln!(self.text, "    denied: {{ {canary}, key: {} }}", scalar(key))?;
            }
            if let Some(malformed) = malformed {
                writeln!(self.text, "    malformed: {{ {malformed} }}")?;
            }
            let seconds = reply.took.as_secs() * 3 + 3;
            let gateway =
                if row.as_ref().is_some_and(|row| row.gateway_us.is_some()) { ", gateway: 500ms" } else { "" };
            writeln!(self.text, "    budget: {{ client: {seconds}s{gateway} }}")?;
        }
        Ok(writeln!(self.text)?)
    }

    async fn trust(&mut self, found: &[ExploredSource<'_>]) -> anyhow::Result<()> {
        for ExploredSource { canary, reply, .. } in found {
            if let Err(stop) = trust::inspect(self.run, &self.run.log(), canary.tool, reply).await {
                self.fails(canary.tool, stop.why())?;
            }
        }
        self.text += "trust:\n";
        found.iter().try_for_each(|it| writeln!(self.text, "  - {{ {} }}", call(it.canary.tool, &it.canary.args)))?;
        Ok(writeln!(self.text)?)
    }

    async fn drills(&mut self, found: &[ExploredSource<'_>], rows: &[Option<Row>]) -> anyhow::Result<()> {
        // A drill's fault selects the canary's key and upstream, and cannot select a person.
        let is_selectable = |row: &Option<Row>| {
            row.as_ref().is_some_and(|row| row.key.is_some() && row.person().is_none() && row.upstream.is_some())
        };
        let can_run = self.run.gateway().await.is_some_and(|it| it.has_chaos) && rows.iter().all(is_selectable);
        let off = if can_run { "" } else { "# " };
        if !can_run {
            self.text += "# Drills need the gateway's admin API, its chaos mode, and a canary that reaches an upstream with an agent's key.\n";
        }
        writeln!(self.text, "{off}drills:")?;
        for (found, fault) in found.iter().flat_map(|found| ["drop", "rate_limit"].map(|fault| (found, fault))) {
            writeln!(self.text, "{off}  - {{ source: {}, fault: {fault} }}", scalar(found.source))?;
        }
        self.text += "  # This one lasts as long as the upstream's `timeout`:\n";
        Ok(writeln!(self.text, "  # - {{ source: {}, fault: timeout, within: 65s }}", scalar(found[0].source))?)
    }
}
