//! The server that a checklist names, with its options, and what in the file is secret.

use std::{path::PathBuf, process::Stdio, time::Duration};

use config::format_duration;
use redact::names::holds_credential;
use serde_json::Value;

use super::{
    Checklist,
    load::as_key,
    variables::{ENVIRONMENT, has_reference},
};
use crate::check::{Endpoint, connection::possible_secrets, redact::credentials_in};

/// The name of the key that `token_from` or an `Authorization` header gives.
const TOKEN_KEY: &str = "token";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
/// An environment variable that is shorter, such as `1` or `qa`, is a secret only if its name says so.
const MIN_HIDDEN_VARIABLE: usize = 4;

impl Checklist {
    /// The endpoint that the file names, if it names one.
    pub fn endpoint(&self) -> Option<Endpoint> {
        let command = self.command.as_ref().map(|it| Endpoint::Command { words: it.value.clone(), cwd: self.cwd() });
        command.or_else(|| Endpoint::url(&self.url.as_ref()?.value).ok())
    }

    fn cwd(&self) -> PathBuf {
        self.path(self.cwd.as_ref().map_or("", |cwd| &cwd.value))
    }

    /// Drops the file's own endpoint, with the options that are meant for it alone and may hold its credentials.
    pub fn forget_endpoint(&mut self) {
        if self.url.take().is_some() | self.command.take().is_some() {
            (self.env, self.headers, self.token_from) = Default::default();
        }
    }

    /// Makes the file's own bearer token the default key, so that a test with another key, or with none, does not send
    /// it too. This runs the command in `token_from`.
    pub async fn take_token(&mut self) -> Result<(), String> {
        let header =
            self.headers.remove(|name, value| name.eq_ignore_ascii_case("authorization") && bearer(value).is_some());
        let token = match &self.token_from {
            Some(words) => Some(self.run_token_command(&words.value).await?),
            None => header.as_deref().and_then(bearer).map(String::from),
        };
        if let Some(token) = token {
            let name = if self.secret(TOKEN_KEY).is_some() { "the file's token" } else { TOKEN_KEY };
            self.secrets.insert(0, (name.into(), as_key(&token)?));
        }
        Ok(())
    }

    /// What the command says on stderr is left out, since it may hold a credential.
    async fn run_token_command(&self, words: &[String]) -> Result<String, String> {
        let (program, args) = words.split_first().ok_or("its command is empty")?;
        let mut command = tokio::process::Command::new(program);
        command.args(args).current_dir(self.cwd()).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(TOKEN_TIMEOUT, command.output()).await;
        let output =
            output.map_err(|_| format!("its command did not end within {}", format_duration(TOKEN_TIMEOUT)))?;
        let output = output.map_err(|error| format!("its command could not be started: {error}"))?;
        if !output.status.success() {
            return Err(format!("its command ended with {}", output.status));
        }
        String::from_utf8(output.stdout).map_err(|_| "it is not text".into())
    }

    /// The values that no report may show, besides the keys.
    pub(in crate::check) fn hidden_values(&self) -> Vec<String> {
        // One that still has a `${name}` in it stands for a value that is hidden by other means, or is not there.
        let mut hidden: Vec<_> = self.redact.iter().filter(|text| !has_reference(text)).cloned().collect();
        for (name, value) in &self.environment {
            let value = value.expose().trim();
            if value.len() >= MIN_HIDDEN_VARIABLE || holds_credential(name.trim_start_matches(ENVIRONMENT)) {
                hidden.push(value.into());
            }
        }
        for (name, value) in self.env.iter().chain(self.headers.iter()) {
            // The last word is the credential of `Basic …`.
            let last_word = value.split_whitespace().next_back().map(Value::from).unwrap_or_default();
            hidden.extend(credentials_in(&name.value, &last_word));
            hidden.extend(credentials_in(&name.value, &value.as_str().into()));
        }
        let header_words = self.headers.iter().flat_map(|(_, value)| value.split_whitespace());
        hidden.extend(possible_secrets(header_words).map(String::from));
        let variables = self.behaviour.iter().flat_map(|test| &test.variables);
        hidden.extend(variables.flat_map(|(name, value)| credentials_in(name, value)));
        hidden
    }
}

fn bearer(header: &str) -> Option<&str> {
    header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token)
}
