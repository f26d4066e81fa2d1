//! Makes what an upstream says fit for a log.

use config::{Secret, Transport, clients::credentials_in_argument};
use redact::Masker;

const HIDDEN: &str = "[hidden]";
/// Anything shorter is a setting such as `debug`, and hiding it would garble the text.
const SHORTEST_SECRET: usize = 6;
/// Characters that a log line keeps, and bytes that are searched for it.
const LONGEST_TEXT: usize = 1000;
const SEARCHED: usize = 16 << 10;

/// The start of `text`, without `secrets`.
pub(crate) fn hide(text: &str, secrets: &Masker) -> String {
    secrets.mask(&text[..text.floor_char_boundary(SEARCHED)], HIDDEN).into_owned()
}

/// Finds those of `secrets` that are long enough to hide.
pub(crate) fn masker<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Masker {
    Masker::new(secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET))
}

/// Hides the secrets that we gave an upstream, should it repeat them.
#[derive(Default)]
pub(crate) struct Redactor {
    secrets: Masker,
}

impl Redactor {
    pub fn new(transport: &Transport, sourced: &[Secret]) -> Self {
        let mut secrets: Vec<&str> = sourced.iter().flat_map(|secret| secret.expose().lines()).map(str::trim).collect();
        match transport {
            Transport::Http(http) => {
                secrets.extend(http.headers.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next()));
                for url in &http.urls {
                    secrets.extend(url.path().split('/').filter(|segment| segment.len() >= 16));
                    secrets.extend(url.query().into_iter().flat_map(|query| query.split('&')).map(value_of));
                }
            }
            Transport::Stdio(stdio) => {
                let variables = stdio.env.iter().map(|(name, value)| (name, value.expose()));
                for (_, value) in variables.filter(|(name, value)| !config::is_inherited(name, value)) {
                    secrets.extend(value.lines().chain(credentials_in_argument("", value)));
                }
                let before = std::iter::once("").chain(stdio.args.iter().map(String::as_str));
                secrets.extend(before.zip(&stdio.args).flat_map(|(before, arg)| credentials_in_argument(before, arg)));
            }
        }
        Self { secrets: masker(secrets) }
    }

    /// One short line with no secret and no control character.
    pub fn clean(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(&text[..text.len().min(SEARCHED)]);
        let text = self.secrets.mask(&text, HIDDEN);
        text.trim_end().chars().take(LONGEST_TEXT).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

fn value_of(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_what_a_child_was_given() {
        let args = ["server-files", "--token", "first-secret", "--api-key=second-secret", "pg://me:third-secret@db/x"];
        let env = [("TOKEN", "fourth-secret"), ("HOME", "/home/someone"), ("LOG", "debug")];
        let redactor = Redactor::new(
            &Transport::Stdio(config::Stdio {
                args: args.map(String::from).into(),
                env: env.map(|(name, value)| (name.to_owned(), config::Secret::new(value))).into(),
                ..Default::default()
            }),
            &[],
        );
        let said = b"server-files debug /home/someone first-secret second-secret third-secret\x1bfourth-secret\n";
        assert_eq!(redactor.clean(said), "server-files debug /home/someone [hidden] [hidden] [hidden] [hidden]");
    }
}
