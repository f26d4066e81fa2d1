//! Turns the statements above the tests into the checklist's settings.

use std::{collections::HashSet, mem::discriminant, path::Path};

use config::{Secret, clients::KEY_VARIABLE};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::{
    Mistake,
    grammar::{self, Setting},
    placed, unknown,
    values::{self, Members},
};
use crate::check::file::{
    Answers, Checklist, DEFAULT_TIMEOUT, KeySource, NO_KEY, Name, OrShorthand, OrderedMap, Time,
    diagnostics::{Diagnostics, suggest},
    steps::{Root, Sample},
    variables::as_text,
};

/// What MCP Rigor's client answers to sampling unless it is told. Files rely on it.
const USUAL_SAMPLE: &str = "deterministic response";
/// The checklist whose keys the files in its folder may use.
const CHECKLIST: &str = "rollout.yaml";

/// What each test starts with.
pub struct Defaults {
    pub answers: Answers,
    pub client: Option<Name>,
    /// The size of these two, of which each row of each test has a copy.
    pub bytes: usize,
}

pub fn apply(list: &mut Checklist, settings: &[Spanned<Setting>], diagnostics: &Diagnostics<'_>) -> Defaults {
    let answers = answers(ClientBehavior::default(), Location::UNKNOWN).unwrap_or_default();
    let mut defaults = Defaults { answers, client: None, bytes: 0 };
    list.name = diagnostics.path.file_name().map(|name| name.to_string_lossy().into());
    let mut seen = HashSet::new();
    for Spanned { value: setting, referenced: at, .. } in settings {
        let is_repeated = !seen.insert(discriminant(setting)) && !matches!(setting, Setting::Redact(_));
        let applied = if is_repeated {
            Err(Mistake::new("the file says this twice", "keep one of the two"))
        } else {
            apply_one(list, &mut defaults, setting, *at)
        };
        applied.unwrap_or_else(|mistake| mistake.report(diagnostics, *at));
    }
    let start = starting_folder(list, diagnostics.path);
    let cwd = list.cwd.get_or_insert_with(|| placed(String::new(), Location::UNKNOWN));
    // A folder that begins with a variable may turn out to be absolute, so nothing can be put before it.
    if !cwd.value.starts_with("${") {
        cwd.value = start.join(&cwd.value).to_string_lossy().into();
    }
    defaults
}

fn apply_one(list: &mut Checklist, defaults: &mut Defaults, setting: &Setting, at: Location) -> Result<(), Mistake> {
    match setting {
        Setting::Version => {}
        Setting::Suite(name) => list.name = Some(name.clone()),
        Setting::Command(_) | Setting::Url(_) if list.command.is_some() || list.url.is_some() => {
            return Err(Mistake::new("the file already has a server", "keep one of `Server:` and `MCP URL:`"));
        }
        Setting::Command(words) => list.command = Some(placed(words.clone(), at)),
        Setting::Url(url) => list.url = Some(placed(url.clone(), at)),
        Setting::ServerOptions(options) => {
            options.iter().try_for_each(|(name, value)| server_option(list, name, value, at))?
        }
        Setting::Timeout(time) => {
            list.timeout = Some(*time);
            // A short deadline is meant for the calls, and not for the server's start.
            list.start_timeout = Some(Time(time.0.max(DEFAULT_TIMEOUT)));
        }
        Setting::Redact(texts) => list.redact.extend_from_slice(texts),
        Setting::ClientBehavior(block) => {
            let block = Value::from(block.clone());
            defaults.bytes += block.to_string().len();
            let behavior = ClientBehavior::deserialize(block).map_err(|error| error.to_string())?;
            defaults.answers = answers(behavior, at)?;
        }
        Setting::Keys(block) => {
            for (name, source) in block {
                let source = OrShorthand::deserialize(source);
                let unfit =
                    |_| format!("give the key `{name}` as {{ env: VARIABLE }} or {{ file: PATH }}, never itself");
                list.keys.0.push((placed(name.clone(), at), source.map_err(unfit)?));
            }
        }
        Setting::Key(name) => list.key = Some(placed(name.clone(), at)),
        Setting::Client(name) => {
            defaults.bytes += name.len();
            defaults.client = Some(placed(name.clone(), at));
        }
    }
    Ok(())
}

fn server_option(list: &mut Checklist, name: &str, value: &Value, at: Location) -> Result<(), Mistake> {
    let text = || value.as_str().ok_or_else(|| format!("`{name}` takes a text"));
    let pairs = || {
        let is_scalar = |value: &Value| value.is_string() || value.is_number() || value.is_boolean();
        let members = value.as_object().filter(|members| members.values().all(is_scalar));
        let members = members.ok_or_else(|| format!("`{name}` takes indented lines of `name: value`"))?;
        Ok::<_, String>(OrderedMap(
            members.iter().map(|(name, value)| (placed(name.clone(), at), as_text(value))).collect(),
        ))
    };
    match &*name.to_ascii_lowercase() {
        "cwd" => list.cwd = Some(placed(text()?.into(), at)),
        "env" => list.env = pairs()?,
        "headers" => list.headers = pairs()?,
        "token from" => list.token_from = Some(placed(values::command(text()?)?, at)),
        "oauth" | "auth" => {
            return Err(unknown::refusal(
                "OAuth",
                "a test opens no browser: use `Token from`, or an Authorization header",
            ));
        }
        _ => {
            let help = suggest(name, ["cwd", "env", "headers", "Token from"].into_iter());
            return Err(Mistake { message: format!("a server has no option `{name}`"), help });
        }
    }
    Ok(())
}

/// MCP Rigor starts a command in the current folder, and a checklist in its own. The first holds unless the command
/// names a file that only the second has.
fn starting_folder(list: &Checklist, file: &Path) -> std::path::PathBuf {
    let words = list.command.iter().chain(&list.token_from).flat_map(|words| &words.value);
    let named: Vec<_> = list.cwd.as_ref().map_or_else(|| words.collect(), |cwd| vec![&cwd.value]);
    let has_one = |folder: &Path| named.iter().any(|word| Path::new(word).is_relative() && folder.join(word).exists());
    let beside = file.parent().filter(|folder| has_one(folder) && !has_one(Path::new(".")));
    std::path::absolute(beside.unwrap_or(Path::new("."))).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ClientBehavior {
    roots: Vec<OrShorthand<Root>>,
    sampling: Sampling,
    elicitation: Elicitation,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sampling {
    model: Option<String>,
    text: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Elicitation {
    action: Option<String>,
    content: Option<Members>,
}

/// The client of these files can always answer, whether or not the file says how.
fn answers(ClientBehavior { roots, sampling, elicitation }: ClientBehavior, at: Location) -> Result<Answers, Mistake> {
    let sample = Sample { text: sampling.text.unwrap_or_else(|| USUAL_SAMPLE.into()), model: sampling.model };
    let form = grammar::elicitation(elicitation.action.as_deref().unwrap_or("decline"), elicitation.content)?;
    Ok(Answers { roots: Some(roots), sampling: Some(OrShorthand(sample)), elicitation: Some(placed(form, at)) })
}

/// Reads each key that the file uses, in the order of its first use.
pub fn find_keys(list: &mut Checklist, diagnostics: &Diagnostics<'_>) {
    let folder = diagnostics.path.parent().unwrap_or(Path::new(""));
    let tests = list.behaviour.iter();
    let used = tests.flat_map(|test| test.key.iter().chain(test.all_steps().flat_map(|step| &step.value.key)));
    let mut seen = HashSet::from([NO_KEY]);
    let mut shared = None;
    for name in list.key.iter().chain(used).filter(|name| seen.insert(&name.value)) {
        let variable = format!(
            "{KEY_VARIABLE}_{}",
            name.value.to_ascii_uppercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_")
        );
        let from_variable = std::env::var_os(&variable).map(|_| OrShorthand(KeySource::Env(variable.clone())));
        let source = list.keys.get(&name.value).or(from_variable.as_ref());
        let source = source.or_else(|| shared.get_or_insert_with(|| checklist_keys(folder)).get(&name.value));
        let secret = source.ok_or_else(|| "nothing says where it is".to_owned()).and_then(|source| source.read(folder));
        let secret = secret.unwrap_or_else(|why| {
            let help = format!(
                "name its place under `Keys:` or in the `keys` of {CHECKLIST} in this folder, or set {variable}"
            );
            diagnostics.add(name, format_args!("the key `{}` is missing: {why}", name.value), Some(help));
            Secret::default()
        });
        list.named_secrets.push((name.value.clone(), secret));
    }
    // Listed keys would be read again, and the first would become the default.
    list.keys = OrderedMap::default();
}

fn checklist_keys(folder: &Path) -> OrderedMap<OrShorthand<KeySource>> {
    #[derive(Deserialize)]
    struct Keys {
        keys: OrderedMap<OrShorthand<KeySource>>,
    }
    let text = config::read_text(&folder.join(CHECKLIST)).unwrap_or_default();
    values::yaml(&text).map(|Keys { keys }| keys).unwrap_or_default()
}
