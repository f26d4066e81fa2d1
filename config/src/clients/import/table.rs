//! A candidate as an `[upstreams.*]` table.

use std::collections::BTreeMap;

use toml_edit::{Array, InlineTable, Item, Table, Value, value};

use super::{entry::Candidate, oauth::OAuthClient};
use crate::{
    Secret,
    clients::{
        sensitive::{ValueContext, public_prefix},
        template::{Part, Server, Template},
    },
    format_duration, legal_name,
};

/// Leaves room in a secret's name for a number.
const LONGEST_STEM: usize = 58;

pub(super) struct Writer<'a> {
    upstream: &'a str,
    /// `None` leaves tokens in the table, which can then be checked before anything is stored.
    stored: Option<&'a BTreeMap<String, Secret>>,
    /// What the table needs in the store.
    pub secrets: BTreeMap<String, Secret>,
}

impl<'a> Writer<'a> {
    pub fn new(upstream: &'a str, stored: Option<&'a BTreeMap<String, Secret>>) -> Self {
        Self { upstream, stored, secrets: BTreeMap::new() }
    }

    pub fn table(&mut self, candidate: &Candidate, enabled: bool) -> Table {
        let mut table = Table::new();
        match &candidate.server {
            Server::Http { url, headers, sse } => {
                table["url"] = value(self.value(url, ValueContext::Url, "url"));
                if *sse {
                    table["transport"] = value("sse");
                }
                self.pairs(&mut table, "headers", headers);
                table.extend(candidate.oauth.iter().map(|client| ("oauth", Item::Table(self.oauth(client)))));
            }
            Server::Stdio { command, args, env, cwd } => {
                table["command"] = value(command);
                let mut list = Array::new();
                let mut before = String::new();
                for (index, arg) in args.iter().enumerate() {
                    list.push(self.value(arg, ValueContext::ArgumentAfter(&before), &format!("arg{}", index + 1)));
                    before = arg.literal_text();
                }
                table.extend((!list.is_empty()).then_some(("args", list)));
                table.extend(cwd.iter().map(|cwd| ("cwd", cwd.to_string_lossy().into_owned())));
                self.pairs(&mut table, "env", env);
            }
        }
        table.extend(candidate.timeouts.iter().map(|(setting, limit)| (*setting, format_duration(*limit))));
        table.extend((!enabled).then_some(("enabled", false)));
        table
    }

    fn oauth(&mut self, client: &OAuthClient) -> Table {
        let mut table = Table::new();
        table.set_dotted(true);
        if let Some(id) = &client.id {
            table["client_id"] = value(self.value(id, ValueContext::Public, "client-id"));
        }
        if let Some(secret) = &client.secret {
            table["client_secret"] = value(self.value(secret, ValueContext::Named("secret"), "client-secret"));
            // A secret alone would select client credentials.
            table["flow"] = value("authorization_code");
        }
        table.extend(client.issuer.iter().map(|issuer| ("issuer", issuer)));
        table.extend((!client.scopes.is_empty()).then(|| ("scopes", client.scopes.iter().collect::<Array>())));
        table.extend(client.resource.iter().map(|resource| ("resource", resource)));
        table.extend(client.redirect_uri.iter().map(|uri| ("redirect_uri", uri)));
        table
    }

    fn pairs(&mut self, table: &mut Table, setting: &str, pairs: &[(String, Template)]) {
        let mut members = Table::new();
        members.set_dotted(true);
        for (name, template) in pairs {
            members[name] = if setting == "env" && template.as_variable() == Some(("", name)) {
                value(source("inherit", true))
            } else {
                value(self.value(template, ValueContext::Named(name), name))
            };
        }
        table.extend((!members.is_empty()).then_some((setting, Item::Table(members))));
    }

    fn value(&mut self, template: &Template, context: ValueContext<'_>, label: &str) -> Value {
        let is_hidden = context.hides(template);
        let mut pieces: Vec<Value> = Vec::new();
        for (index, part) in template.parts().iter().enumerate() {
            match part {
                Part::Text(text) if is_hidden => {
                    let (shown, hidden) = text.split_at(if index == 0 { public_prefix(text) } else { 0 });
                    pieces.extend((!shown.is_empty()).then(|| shown.into()));
                    pieces.extend((!hidden.is_empty()).then(|| self.hide(hidden, label)));
                }
                Part::Text(text) => pieces.push(text.into()),
                Part::Variable { name, default } => {
                    let mut table = source("env", name);
                    if let Some(default) = default {
                        // In its place in the value it may be a password, whatever it looks like alone.
                        let placed =
                            template.parts()[..index].last().into_iter().cloned().chain([Part::Text(default.clone())]);
                        let placed = placed.chain(template.parts().get(index + 1).cloned()).collect();
                        let is_secret = !default.is_empty()
                            && (context.hides(&placed) || ValueContext::Named(name).hides(&Template::text(default)));
                        table.insert("default", if is_secret { self.hide(default, label) } else { default.into() });
                    }
                    pieces.push(table.into());
                }
                Part::File(path) => pieces.push(source("file", &*path.to_string_lossy()).into()),
                Part::Input(id) => pieces.push(source("secret", self.stem(id)).into()),
            }
        }
        match pieces.as_slice() {
            [] => "".into(),
            [only] => only.clone(),
            [prefix @ Value::String(_), Value::InlineTable(table)] => {
                let mut table = table.clone();
                table.insert("prefix", prefix.clone());
                table.into()
            }
            _ => source("join", pieces.into_iter().collect::<Array>()).into(),
        }
    }

    /// Moves `text` to a secret, and returns the reference to it. A name that already has another value gets a number.
    fn hide(&mut self, text: &str, label: &str) -> Value {
        let Some(stored) = self.stored else { return text.into() };
        let stem = self.stem(label);
        let secret = Secret::new(text);
        let is_free = |name: &String| stored.get(name).or(self.secrets.get(name)).is_none_or(|held| *held == secret);
        let name = super::numbered(&stem).find(is_free).unwrap_or_default();
        self.secrets.insert(name.clone(), secret);
        source("secret", name).into()
    }

    fn stem(&self, label: &str) -> String {
        legal_name(&format!("{}-{}", self.upstream, label.to_lowercase()), LONGEST_STEM)
    }
}

fn source(kind: &str, name: impl Into<Value>) -> InlineTable {
    [(kind, name.into())].into_iter().collect()
}
