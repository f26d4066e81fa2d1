//! The upstreams themselves as a client's entries, with every secret as a reference to a variable.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Client, ServerEntry,
    sensitive::{ValueContext, public_prefix},
    template::{Part, Server, Template, is_variable_name},
};
use crate::{Config, Draft, Error, HttpTransport, Transport, Upstream, UpstreamTls};

/// The entries with which a client reaches the upstreams without the gateway.
#[derive(Debug, Default)]
pub struct DirectEntries {
    pub entries: Vec<ServerEntry>,
    /// The variables that the client needs, each with where the gateway gets its value.
    pub variables: BTreeMap<String, String>,
    /// Upstreams that the client cannot express, with the reason.
    pub left_out: Vec<(String, String)>,
}

/// Writes each enabled upstream as an entry for `client`, which must be Claude Code, Codex or OpenCode.
pub fn direct(config: &Config, client: Client) -> Result<DirectEntries, Error> {
    if !matches!(client, Client::ClaudeCode | Client::Codex | Client::OpenCode) {
        return Err(Error::Refused("--direct is for claude-code, codex and opencode".into()));
    }
    // From the text: a resolved configuration no longer tells a secret from a literal.
    let document = Value::from(Draft::read(&config.path)?.settings());
    let mut direct = DirectEntries::default();
    for upstream in config.upstreams.values().filter(|upstream| upstream.enabled) {
        let mut reader = Reader { client, upstream, variables: direct.variables.clone() };
        let server = reader.server(&document["upstreams"][&*upstream.name]);
        match server.and_then(|server| ServerEntry::new(client, &upstream.name, &server)) {
            Ok(entry) => {
                direct.entries.push(entry);
                direct.variables = reader.variables;
            }
            Err(reason) => direct.left_out.push((upstream.name.to_string(), reason)),
        }
    }
    Ok(direct)
}

struct Reader<'a> {
    client: Client,
    upstream: &'a Upstream,
    variables: BTreeMap<String, String>,
}

impl Reader<'_> {
    fn server(&mut self, table: &Value) -> Result<Server, String> {
        match &self.upstream.transport {
            Transport::Http(http) if http.rest.is_some() => Err("it is a REST API, and no MCP server".into()),
            Transport::Http(http) if http.tls != UpstreamTls::default() => Err("it needs its own TLS settings".into()),
            Transport::Http(http)
                if http.oauth.as_ref().is_some_and(|it| it.flow == crate::Flow::ClientCredentials) =>
            {
                Err("it uses the gateway's client credentials".into())
            }
            Transport::Stdio(stdio) if stdio.by_caller.is_some() => Err("its command differs by caller".into()),
            Transport::Http(http) => Ok(Server::Http {
                url: self.value(table["url"].get(0).unwrap_or(&table["url"]), ValueContext::Url, "url"),
                headers: self.pairs(table, "headers")?,
                sse: http.transport == HttpTransport::Sse,
            }),
            Transport::Stdio(stdio) => {
                let mut args: Vec<Template> = Vec::new();
                for (index, arg) in table["args"].as_array().into_iter().flatten().enumerate() {
                    let before = args.last().map(Template::literal_text).unwrap_or_default();
                    args.push(self.value(arg, ValueContext::ArgumentAfter(&before), &format!("args.{}", index + 1)));
                }
                let cwd = table.get("cwd").map(|_| stdio.cwd.clone());
                Ok(Server::Stdio {
                    command: stdio.command.to_string_lossy().into(),
                    args,
                    env: self.pairs(table, "env")?,
                    cwd,
                })
            }
        }
    }

    fn pairs(&mut self, table: &Value, setting: &str) -> Result<Vec<(String, Template)>, String> {
        let mut pairs = Vec::new();
        for (name, written) in table[setting].as_object().into_iter().flatten() {
            let label = format!("{setting}.{name}");
            let before = self.variables.clone();
            let mut value = match written["inherit"].as_bool() {
                Some(false) => continue,
                Some(true) => {
                    [Part::Variable { name: name.clone(), default: Some(String::new()) }].into_iter().collect()
                }
                None => self.value(written, ValueContext::Named(name), &label),
            };
            let suits_codex = match (setting, value.as_variable()) {
                ("env", variable) => variable == Some(("", name)) || written.get("inherit").is_some(),
                (_, Some((prefix, _))) => {
                    prefix.is_empty() || prefix == "Bearer " && name.eq_ignore_ascii_case("authorization")
                }
                _ => false,
            };
            if self.client == Client::Codex && value.literal().is_none() && !suits_codex {
                self.variables = before;
                let source = format!("the whole value of `upstreams.{}.{label}`", self.upstream.name);
                let variable = if setting == "env" { name.clone() } else { self.own_variable(&label, source.clone()) };
                if *self.variables.entry(variable.clone()).or_insert_with(|| source.clone()) != source {
                    return Err(format!("codex cannot give it a `{name}` apart from another server's"));
                }
                value = Template::variable("", &variable);
            }
            pairs.push((name.clone(), value));
        }
        Ok(pairs)
    }

    fn value(&mut self, written: &Value, context: ValueContext<'_>, label: &str) -> Template {
        let mut parts = Vec::new();
        self.collect(written, context, label, &mut parts);
        parts.into_iter().collect()
    }

    fn collect(&mut self, written: &Value, context: ValueContext<'_>, label: &str, parts: &mut Vec<Part>) {
        let reference = |name| Part::Variable { name, default: None };
        if !written.is_object() {
            let text = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
            let is_hidden = context.hides(&Template::text(&text));
            let (shown, _) = text.split_at(if is_hidden { public_prefix(&text) } else { text.len() });
            parts.push(Part::Text(shown.into()));
            if is_hidden {
                let after = if shown.is_empty() { String::new() } else { format!(", after `{shown}`") };
                parts.push(reference(
                    self.own_variable(label, format!("`upstreams.{}.{label}`{after}", self.upstream.name)),
                ));
            }
            return;
        }
        for (index, part) in
            [&written["prefix"]].into_iter().chain(written["join"].as_array().into_iter().flatten()).enumerate()
        {
            if !part.is_null() {
                self.collect(part, context, &format!("{label}.{index}"), parts);
            }
        }
        if let Some(name) = written["env"].as_str().filter(|name| is_variable_name(name)) {
            let is_shown = |default: &&str| {
                !context.hides(&Template::text(*default)) && !ValueContext::Named(name).hides(&Template::text(*default))
            };
            let default = written["default"].as_str().filter(is_shown).map(str::to_owned);
            self.variables.entry(name.into()).or_insert_with(|| "the gateway's variable of that name".into());
            parts.push(Part::Variable { name: name.into(), default });
        } else if let Some(name) = written["secret"].as_str() {
            parts.push(reference(self.variable(name, format!("the secret `{name}`"))));
        } else if written.get("join").is_none() {
            parts.push(reference(
                self.own_variable(label, format!("the source of `upstreams.{}.{label}`", self.upstream.name)),
            ));
        }
    }

    fn own_variable(&mut self, label: &str, source: String) -> String {
        self.variable(&format!("{}_{label}", self.upstream.name), source)
    }

    /// Registers a variable named after `words` that stands for `source` alone, and returns its name.
    fn variable(&mut self, words: &str, source: String) -> String {
        let mut name =
            format!("TOOLWEIR_SECRET_{}", words.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        while *self.variables.entry(name.clone()).or_insert_with(|| source.clone()) != source {
            name.push('_');
        }
        name
    }
}
