//! Reading one entry of a client's list. No message here quotes a value.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::{
    ServerList,
    disabled::limits_tools,
    expand::{Expander, Place},
    list::ListedServer,
    oauth::{self, OAuthClient},
};
use crate::{
    clients::{
        Client,
        sensitive::ValueContext,
        template::{Server, Template},
    },
    files, is_confidential, parse, paths,
};

/// The members that list the only tools that are on. An empty one turns all of them off.
const ALLOW_LISTS: [&str; 3] = ["includeTools", "enabled_tools", "tools"];
const DENY_LISTS: [&str; 3] = ["excludeTools", "disabled_tools", "disabledTools"];
/// Programs that take a script as an argument.
const INTERPRETERS: [&str; 7] = ["sh", "bash", "dash", "zsh", "node", "python", "python3"];

/// An entry in toolweir's terms.
#[derive(PartialEq)]
pub(super) struct Candidate {
    pub server: Server,
    pub oauth: Option<OAuthClient>,
    pub timeouts: Vec<(&'static str, Duration)>,
    /// Why it must be imported as disabled, if it must.
    pub disabled_reason: Option<String>,
    /// The file that its variables were copied from.
    pub env_file: Option<PathBuf>,
}

struct Reader<'a> {
    expander: Expander<'a>,
    /// The members that nothing has read yet.
    rest: Map<String, Value>,
    notes: &'a mut Vec<String>,
    /// The first reason found why the server could not work as it is written.
    unusable: Option<String>,
    env_file: Option<PathBuf>,
}

pub(super) fn read(list: &ServerList, server: &ListedServer, notes: &mut Vec<String>) -> Result<Candidate, String> {
    let mut rest = server.entry.as_object().ok_or("it is not an object")?.clone();
    rest.retain(|_, value| !value.is_null());
    let mut reader = Reader { expander: Expander { list, server }, rest, notes, unusable: None, env_file: None };
    let server = reader.server()?;
    let oauth = reader.oauth(&server);
    let timeouts = reader.timeouts();
    let disabled_reason = reader.disabled_reason().or(reader.unusable.take());
    let is_blank = |value: &Value| {
        value == false || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
    };
    let lost: Vec<_> =
        reader.rest.iter().filter(|(_, value)| !is_blank(value)).map(|(key, _)| format!("`{key}`")).collect();
    if !lost.is_empty() {
        reader.notes.push(format!("not carried over: {}", lost.join(", ")));
    }
    Ok(Candidate { server, oauth, timeouts, disabled_reason, env_file: reader.env_file })
}

impl Reader<'_> {
    fn take(&mut self, keys: &[&str]) -> Option<Value> {
        keys.iter().find_map(|key| self.rest.remove(*key))
    }

    fn text(&mut self, keys: &[&str]) -> Result<Option<String>, String> {
        let text = self.take(keys).map(|value| scalar(&value, keys[0])).transpose()?;
        Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    fn words(&mut self, key: &str) -> Result<Vec<String>, String> {
        match self.take(&[key]) {
            None => Ok(Vec::new()),
            Some(Value::Array(items)) => {
                items.iter().map(|item| scalar(item.get("name").unwrap_or(item), key)).collect()
            }
            Some(_) => Err(format!("`{key}` is not a list")),
        }
    }

    fn pairs(&mut self, keys: &[&str]) -> Result<BTreeMap<String, Template>, String> {
        let Some(value) = self.take(keys) else { return Ok(BTreeMap::new()) };
        let members = value.as_object().ok_or_else(|| format!("`{}` is not an object", keys[0]))?;
        let mut pairs = BTreeMap::new();
        for (name, value) in members.iter().filter(|(_, value)| !value.is_null()) {
            pairs.insert(name.clone(), self.expander.template(&scalar(value, keys[0])?, Place::Value, self.notes));
        }
        Ok(pairs)
    }

    /// `text` with its references expanded now. `None` if one cannot be, which disables the entry.
    fn fixed(&mut self, text: &str, setting: &str) -> Option<String> {
        self.expander.fixed(text, setting).map_err(|reason| self.unusable.get_or_insert(reason)).ok()
    }

    fn server(&mut self) -> Result<Server, String> {
        let kind = self.text(&["type", "transport", "transportType"])?.unwrap_or_default().to_lowercase();
        let is_local = matches!(&*kind, "stdio" | "local") || kind.is_empty() && self.rest.contains_key("command");
        if matches!(&*kind, "ws" | "websocket" | "sdk") {
            return Err(format!("toolweir does not speak the `{kind}` transport"));
        }
        match if is_local { None } else { self.text(&["httpUrl", "url", "serverUrl"])? } {
            Some(url) => self.http(&url, kind == "sse"),
            None => self.stdio(),
        }
    }

    fn http(&mut self, url: &str, sse: bool) -> Result<Server, String> {
        let mut url = self.expander.template(url, Place::Value, self.notes);
        let mut headers = self.pairs(&["headers", "http_headers"])?;
        for (name, variable) in self.pairs(&["env_http_headers"])? {
            headers.insert(name, Template::variable("", &variable.literal_text()));
        }
        let from_variable = self.text(&["bearer_token_env_var"])?.map(|name| Template::variable("Bearer ", &name));
        let mut credential =
            from_variable.or(self.text(&["bearer_token"])?.map(|token| Template::text(format!("Bearer {token}"))));
        if let Some((bare, basic)) = url.literal().and_then(split_user) {
            url = Template::text(bare);
            credential = credential.or(Some(Template::text(basic)));
        }
        if !headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
            headers.extend(credential.map(|value| ("Authorization".into(), value)));
        }
        let (own, headers): (Vec<_>, _) =
            headers.into_iter().partition(|(name, _)| parse::is_owned_header(&name.to_lowercase()));
        self.notes
            .extend(own.iter().map(|(name, _)| format!("left out the header `{name}`, which the gateway sets itself")));
        Ok(Server::Http { url, headers, sse })
    }

    fn stdio(&mut self) -> Result<Server, String> {
        let workspace = &self.expander.server.workspace;
        let cwd = match self.text(&["cwd"])? {
            Some(cwd) => paths::resolve(workspace, Path::new(&self.fixed(&cwd, "cwd").unwrap_or(cwd))),
            None => workspace.clone(),
        };
        let mut words = self.command(&cwd)?;
        words.extend(self.words("args")?);
        let (command, args) = words.split_first().ok_or("it has neither a `command` nor a `url`")?;
        let expanded = self.fixed(command, "command");
        let is_path = expanded.as_ref().is_some_and(|command| command.contains('/'));
        let mut command = expanded.unwrap_or_else(|| command.clone());
        if command.contains(char::is_whitespace) && ValueContext::ArgumentAfter("").hides(&Template::text(&command)) {
            return Err("`command` holds more than a program's name; put the rest in `args`".into());
        }
        if is_path {
            command = paths::resolve(&cwd, Path::new(&command)).to_string_lossy().into();
        }
        let mut env = self.env_file(workspace)?;
        env.extend(self.words("env_vars")?.into_iter().map(|name| (name.clone(), Template::variable("", &name))));
        env.extend(self.pairs(&["env", "environment"])?);
        let mut templates = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            let place = if takes_script(&words[..=index]) { Place::Script } else { Place::Argument };
            let template = self.expander.template(arg, place, self.notes);
            if place == Place::Script {
                for name in self.expander.inherited_by(&template.literal_text()) {
                    env.entry(name.into()).or_insert_with(|| Template::variable("", name));
                }
            }
            templates.push(template);
        }
        Ok(Server::Stdio { command, args: templates, env: env.into_iter().collect(), cwd: Some(cwd) })
    }

    /// An `Authorization` header wins over OAuth, as in the clients. No token is sent over plain HTTP.
    fn oauth(&mut self, server: &Server) -> Option<OAuthClient> {
        let Server::Http { url, headers, .. } = server else { return None };
        let is_authorized = headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let url = url.literal().and_then(|url| parse::parse_url(url).ok());
        if is_authorized || url.as_ref().is_some_and(|url| !is_confidential(url)) {
            return None;
        }
        oauth::take(&mut self.rest, url.as_ref(), &self.expander, self.notes)
    }

    /// The program and any arguments in `command`. OpenCode writes a list, and Cursor lets a whole command line stand
    /// in one string.
    fn command(&mut self, cwd: &Path) -> Result<Vec<String>, String> {
        if self.rest.get("command").is_some_and(Value::is_array) {
            return self.words("command");
        }
        let Some(line) = self.text(&["command"])? else { return Ok(Vec::new()) };
        let first = line.split_whitespace().next().unwrap_or_default();
        let is_line = !line.contains(['"', '\'', '\\']) && (!first.contains('/') || cwd.join(first).is_file());
        Ok(if is_line { line.split_whitespace().map(Into::into).collect() } else { vec![line] })
    }

    fn env_file(&mut self, workspace: &Path) -> Result<BTreeMap<String, Template>, String> {
        let Some(name) = self.text(&["envFile"])? else { return Ok(BTreeMap::new()) };
        let Some(name) = self.fixed(&name, "envFile") else { return Ok(BTreeMap::new()) };
        let path = paths::resolve(workspace, Path::new(&name));
        let text = files::read_text(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        self.notes.push(format!("copied the variables in {}; later changes there are not followed", path.display()));
        self.env_file = Some(path);
        let lines = text.lines().filter_map(env_line);
        Ok(lines.map(|(name, value)| (name.into(), Template::text(value))).collect())
    }

    fn timeouts(&mut self) -> Vec<(&'static str, Duration)> {
        // OpenCode's `timeout` is for connecting and listing.
        let general = if self.expander.list.client == Client::OpenCode { "start_timeout" } else { "timeout" };
        let known = [
            ("timeout", general, 1e-3),
            ("tool_timeout_sec", "timeout", 1.0),
            ("startup_timeout_ms", "start_timeout", 1e-3),
            ("startup_timeout_sec", "start_timeout", 1.0),
        ];
        let read = |(key, setting, unit): (&str, _, f64)| {
            let amount: f64 = scalar(self.rest.get(key)?, key).ok()?.trim().parse().ok()?;
            let seconds = Some(amount * unit).filter(|seconds| (1.0..1e6).contains(seconds))?;
            self.rest.remove(key);
            Some((setting, Duration::from_secs(seconds.ceil() as u64)))
        };
        known.into_iter().filter_map(read).collect()
    }

    fn disabled_reason(&mut self) -> Option<String> {
        let disabled = self.take(&["disabled"]);
        let enabled = self.take(&["enabled"]);
        let is = |value: Option<Value>, word: &str| {
            value.and_then(|value| scalar(&value, "").ok()).is_some_and(|text| text.eq_ignore_ascii_case(word))
        };
        if is(disabled, "true") || is(enabled, "false") {
            return Some("it is disabled in the client".into());
        }
        let list = |key: &str| self.rest.get(key).and_then(Value::as_array);
        let allows_some =
            ALLOW_LISTS.into_iter().find(|key| list(key).is_some_and(|tools| !tools.contains(&"*".into())));
        let denies_some = DENY_LISTS.into_iter().find(|key| list(key).is_some_and(|tools| !tools.is_empty()));
        let filter = allows_some.or(denies_some).map(|key| limits_tools(&format!("`{key}`")));
        self.expander.server.disabled_reason.clone().or(filter)
    }
}

/// Whether the argument after `words` is a script, as after `sh -c` or `docker run image node -e`.
fn takes_script(words: &[String]) -> bool {
    let Some((option, earlier)) = words.split_last() else { return false };
    let is_interpreter = |word: &String| INTERPRETERS.iter().any(|name| Path::new(word).ends_with(name));
    matches!(&**option, "-c" | "-lc" | "-ic" | "-ec" | "-e" | "--eval") && earlier.iter().any(is_interpreter)
}

fn scalar(value: &Value, key: &str) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(format!("`{key}` holds something other than text")),
    }
}

/// `NAME=value` as editors read it: quotes and a comment go, and a `$` stays a `$`.
fn env_line(line: &str) -> Option<(&str, String)> {
    let (name, value) =
        line.trim().trim_start_matches("export ").split_once('=').filter(|(name, _)| !name.starts_with('#'))?;
    let quoted = |mark: char| Some(value.trim().strip_prefix(mark)?.rsplit_once(mark)?.0);
    let bare = || value.split(" #").next().unwrap_or_default().trim();
    let value =
        quoted('"').map(|text| text.replace("\\n", "\n")).unwrap_or_else(|| quoted('\'').unwrap_or_else(bare).into());
    Some((name.trim(), value))
}

/// A URL without its `user:password@`, and the header that says the same.
fn split_user(url: &str) -> Option<(String, String)> {
    let (scheme, rest) = url.split_once("://")?;
    let (user, _) = rest.split(['/', '?', '#']).next()?.rsplit_once('@')?;
    let pair: Vec<u8> = percent_decode_str(user).chain((!user.contains(':')).then_some(b':')).collect();
    Some((format!("{scheme}://{}", &rest[user.len() + 1..]), format!("Basic {}", STANDARD.encode(pair))))
}
