//! The form that adds a source or edits one, and tests it before it is saved.

use askama::Template;
use config::{OpenApi, clients::ValueContext};
use policy::manifest::visible;
use serde_json::Value;

use super::{
    editor::{self, Editor, shown},
    page_request::{PageRequest, PageResult, SignedIn, page_with_problem},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    human,
    registry::{self, Kind, Probe, Settings, Stage, literal_or_stored, patched, stored},
};

const AUTHORIZATION: &str = "Authorization";

#[derive(Template)]
#[template(path = "wizard.html")]
struct Wizard<'a> {
    v: &'a PageRequest,
    form: &'a Editor,
    probe: Option<&'a Probe>,
    problem: Option<&'a Problem>,
}

impl Wizard<'_> {
    /// The saved headers or variables, each with where its value comes from.
    fn credentials(&self) -> Vec<(&str, String)> {
        let origin = |value: &Value| match (value["secret"].as_str(), value["configured"].as_bool()) {
            (Some(name), Some(true)) => format!("configured, as the secret {name}"),
            (Some(name), _) => format!("the secret {name}, which has no value"),
            (None, Some(_)) => "configured, and hidden".into(),
            (None, None) => shown(value),
        };
        let saved = self.form.before(table_of(self.form)).as_object().into_iter().flatten();
        saved.map(|(name, value)| (name.as_str(), origin(value))).collect()
    }
}

/// Each stage's label, the class that colours it, and how it went.
fn stages(probe: &Probe, form: &Editor) -> [(&'static str, &'static str, String); 3] {
    let timings = probe.timings;
    let stages = [
        (Stage::Connect, "Connect", timings.connect_ms),
        (Stage::Initialize, if is_rest(form) { "Read description" } else { "Handshake" }, timings.initialize_ms),
        (Stage::Tools, "List tools", timings.tools_ms),
    ];
    stages.map(|(stage, label, ms)| match () {
        () if probe.ok || stage < probe.stage => (label, "good", human::micros((ms.unwrap_or(0.0) * 1e3) as u64)),
        () if stage == probe.stage => (label, "bad", "failed".into()),
        () => (label, "quiet", "not tried".into()),
    })
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    respond(&v, &by, None).await
}

pub(super) async fn edit(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    respond(&v, &by, Some(name)).await
}

async fn respond(v: &PageRequest, by: &Administrator, name: Option<String>) -> PageResult {
    let form = Editor::open(v, Kind::Upstream, name).await?;
    let outcome = match v.form.get("action") {
        "" => Ok(None),
        "test" => test(v, by, &form).await.map(Some),
        _ => match async { editor::apply(v, by, form.change(patch(&form)?)).await }.await {
            Ok(saved) => return Ok(saved),
            Err(problem) => Err(problem),
        },
    };
    let probe = outcome.as_ref().ok().and_then(Option::as_ref);
    let problem = outcome.as_ref().err();
    page_with_problem(problem, &Wizard { v, form: &form, probe, problem })
}

async fn test(v: &PageRequest, by: &Administrator, form: &Editor) -> Result<Probe, Problem> {
    let saved = form.saved.clone().unwrap_or_default().0;
    registry::test(&v.admin.gateway, by.operator(), form.name(), Some(patched(saved, patch(form)?))).await
}

fn is_stdio(form: &Editor) -> bool {
    form.values.has("kind", "stdio") || !form.before("command").is_null()
}

fn is_rest(form: &Editor) -> bool {
    form.values.has("kind", "rest") || !form.before("openapi").is_null()
}

/// The setting that holds the source's credentials.
fn table_of(form: &Editor) -> &'static str {
    if is_stdio(form) { "env" } else { "headers" }
}

fn patch(form: &Editor) -> Result<Settings, Problem> {
    let mut patch = match (is_stdio(form), form.before("url").is_array()) {
        (true, _) => form.patch(&["command", "cwd", "timeout"], &["args"]),
        (false, true) => form.patch(&["timeout"], &["url"]),
        (false, false) => form.patch(&["url", "timeout"], &[]),
    }?;
    if is_rest(form) {
        form.values.find("openapi").ok_or_else(|| Problem::bad_request("give the description's file or URL"))?;
        patch.extend(form.patch(&["openapi"], &["operations"])?);
    }
    store_credentials(form, &mut patch);
    let mut table: Settings = form.values.all("remove").map(|name| (name.into(), Value::Null)).collect();
    table.extend(if is_stdio(form) { variable(form)? } else { header(form) });
    patch.extend((!table.is_empty()).then(|| (table_of(form).into(), table.into())));
    Ok(patch)
}

/// Sends what looks like a credential in a URL or an argument to the secret store, as `toolweir upstream add` does.
fn store_credentials(form: &Editor, patch: &mut Settings) {
    for (setting, stem) in [("url", "url"), ("openapi", "openapi"), ("args", "arg")] {
        let is_file = |typed: &Value| setting == "openapi" && !typed.as_str().is_some_and(OpenApi::is_url);
        let Some(typed) = patch.get_mut(setting).filter(|typed| !is_file(typed)) else { continue };
        let mut taken = registry::secrets_named_in(typed);
        let is_list = typed.is_array();
        let values = match typed {
            Value::Array(list) => list.as_mut_slice(),
            one => std::slice::from_mut(one),
        };
        let mut before = String::new();
        for (value, place) in values.iter_mut().zip(1..) {
            let text = value.as_str().map(String::from);
            if let Some(text) = &text {
                let context = if setting == "args" { ValueContext::ArgumentAfter(&before) } else { ValueContext::Url };
                let labels = (place..).map(|number| if is_list { format!("{stem}{number}") } else { stem.into() });
                let mut sources = labels.map(|label| literal_or_stored(form.name(), &label, context, text));
                // A stored value that has moved to another line keeps its name.
                let is_free = |source: &Value| source["secret"].as_str().is_none_or(|name| taken.insert(name.into()));
                *value = sources.find(is_free).unwrap_or_default();
            }
            before = text.unwrap_or_default();
        }
    }
}

fn header(form: &Editor) -> Option<(String, Value)> {
    let token = form.values.find("token")?;
    let typed = form.values.find("header").unwrap_or(AUTHORIZATION);
    let mut saved = form.before("headers").as_object().into_iter().flat_map(Settings::keys);
    let name = saved.find(|name| name.eq_ignore_ascii_case(typed)).map_or(typed, String::as_str);
    // With a space in it, it was pasted together with its scheme.
    let prefix = if name.eq_ignore_ascii_case(AUTHORIZATION) && !token.contains(' ') { "Bearer " } else { "" };
    Some((name.into(), stored(form.name(), name, prefix, token)))
}

fn variable(form: &Editor) -> Result<Option<(String, Value)>, Problem> {
    let Some(value) = form.values.find("value") else { return Ok(None) };
    let name = form.values.find("variable").ok_or_else(|| Problem::bad_request("name the secret's variable"))?;
    Ok(Some((name.into(), stored(form.name(), name, "", value))))
}
