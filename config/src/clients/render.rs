//! One server in the words of one client.

use serde_json::{Map, Value};

use super::{
    Client,
    template::{Part, Server, Template},
};

/// Runs a program in a folder, for clients that have no setting for it.
const IN_FOLDER: &str = r#"cd "$0" && exec "$@""#;

/// A member of a client's list of servers.
#[derive(Debug, Clone)]
pub struct ServerEntry {
    pub name: String,
    /// The entry's settings, in the order in which people write them.
    pub(super) members: Members,
}

type Members = Vec<(&'static str, Value)>;

impl ServerEntry {
    /// Writes `server` in the client's format. The error says what the client cannot express.
    pub(super) fn new(client: Client, name: &str, server: &Server) -> Result<Self, String> {
        let mut members = if client == Client::Codex { codex(server)? } else { json(client, server)? };
        members.retain(|(_, value)| {
            !value.as_object().is_some_and(Map::is_empty) && !value.as_array().is_some_and(Vec::is_empty)
        });
        Ok(Self { name: name.into(), members })
    }
}

fn json(client: Client, server: &Server) -> Result<Members, String> {
    let object = |pairs: &[(String, Template)]| -> Result<Value, String> {
        pairs.iter().map(|(name, value)| Ok((name.clone(), render_value(client, value)?))).collect()
    };
    match server {
        Server::Http { url, headers, sse } => {
            let mut members = match client {
                Client::Cursor => vec![],
                Client::OpenCode => vec![("type", "remote".into())],
                _ => vec![("type", if *sse { "sse" } else { "http" }.into())],
            };
            members.push(("url", render_value(client, url)?.into()));
            // Else OpenCode answers a wrong key by looking for a login page.
            if client == Client::OpenCode && !headers.is_empty() {
                members.push(("oauth", false.into()));
            }
            members.push(("headers", object(headers)?));
            Ok(members)
        }
        Server::Stdio { command, args, env, cwd } => {
            let wrapper =
                cwd.iter().flat_map(|cwd| ["sh".into(), "-c".into(), IN_FOLDER.into(), cwd.to_string_lossy().into()]);
            let mut words: Vec<String> = wrapper.chain([command.clone()]).collect();
            words.extend(args.iter().map(|arg| render_value(client, arg)).collect::<Result<Vec<_>, _>>()?);
            if client == Client::OpenCode {
                return Ok(vec![("type", "local".into()), ("command", words.into()), ("environment", object(env)?)]);
            }
            let is_typed = !matches!(client, Client::ClaudeDesktop | Client::Gemini);
            let kind = is_typed.then(|| ("type", "stdio".into()));
            let rest = [("command", words.remove(0).into()), ("args", words.into()), ("env", object(env)?)];
            Ok(kind.into_iter().chain(rest).collect())
        }
    }
}

/// Codex expands nothing. It can only pass on a whole variable, or put `Bearer ` before one.
fn codex(server: &Server) -> Result<Members, String> {
    let literals = |pairs: &[(String, Template)]| -> Value {
        pairs.iter().filter_map(|(name, value)| Some((name.clone(), value.literal()?))).collect()
    };
    match server {
        Server::Http { sse: true, .. } => Err("codex does not speak the old SSE transport".into()),
        Server::Http { url, headers, .. } => {
            let mut members = vec![("url", render_value(Client::Codex, url)?.into())];
            let mut from_variables = Map::new();
            for (name, value) in headers {
                match value.as_variable() {
                    Some(("", variable)) => _ = from_variables.insert(name.clone(), variable.into()),
                    Some((_, variable)) => members.push(("bearer_token_env_var", variable.into())),
                    None => {}
                }
            }
            members.extend([("http_headers", literals(headers)), ("env_http_headers", from_variables.into())]);
            Ok(members)
        }
        Server::Stdio { command, args, env, cwd } => {
            let args: Vec<_> = args.iter().map(|arg| render_value(Client::Codex, arg)).collect::<Result<_, _>>()?;
            let passed = env.iter().filter(|(_, value)| value.literal().is_none()).map(|(name, _)| name.as_str());
            let mut members = vec![("command", command.as_str().into()), ("args", args.into())];
            members.extend(cwd.iter().map(|cwd| ("cwd", cwd.to_string_lossy().into())));
            members.extend([("env", literals(env)), ("env_vars", passed.collect())]);
            Ok(members)
        }
    }
}

fn render_value(client: Client, value: &Template) -> Result<String, String> {
    let part = |part: &Part| match (part, client) {
        (Part::Text(text), _) => Ok(text.clone()),
        (Part::Variable { name, default: Some(default) }, Client::ClaudeCode) => Ok(format!("${{{name}:-{default}}}")),
        (Part::Variable { name, .. }, Client::ClaudeCode | Client::Gemini) => Ok(format!("${{{name}}}")),
        (Part::Variable { name, .. }, Client::Cursor | Client::VsCode) => Ok(format!("${{env:{name}}}")),
        (Part::Variable { name, .. }, Client::OpenCode) => Ok(format!("{{env:{name}}}")),
        _ => Err(format!("{} cannot fill a URL or an argument from a variable", client.name())),
    };
    value.parts().iter().map(part).collect()
}
