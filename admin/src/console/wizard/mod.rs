//! The form that adds a source or edits one, and tests it before it is saved.

mod credential;

use askama::Template;
use config::{OpenApi, clients::ValueContext};
use policy::manifest::visible;
use serde_json::Value;

use super::{
    editor::{self, Editor, Form, shown},
    page_request::{PageRequest, PageResult, SignedIn},
};
use crate::{
    auth::Administrator,
    extract::Segment,
    form::Mistakes,
    human,
    registry::{self, Kind, Probe, Settings, Stage, literal_or_stored, patched},
};

const FORM: Form = Form {
    kind: Kind::Upstream,
    fields: &["timeout", "url", "openapi", "operations", "command", "cwd", "args", "header"],
    shown: |entry, field| match field {
        "header" => credential::saved_header(entry).unwrap_or_default().into(),
        _ => editor::setting(entry, field),
    },
};

#[derive(Template)]
#[template(path = "wizard.html")]
struct Wizard<'a> {
    v: &'a PageRequest,
    form: &'a Editor,
    probe: Option<&'a Probe>,
}

impl Wizard<'_> {
    /// What stands in the empty fields for a secret and for its header.
    fn examples(&self) -> (&'static str, &'static str) {
        if self.credentials().is_empty() {
            ("None", "Authorization")
        } else {
            ("Leave empty to keep what is configured", "")
        }
    }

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
    let mut form = Editor::open(v, &FORM, name).await?;
    let mut probe = None;
    if form.is_ready() {
        form.mistakes = match patch(v, &form) {
            Ok(patch) if v.form.has("action", "test") => {
                test(v, by, &form, patch).await.map(|tested| probe = Some(tested)).err().unwrap_or_default()
            }
            Ok(patch) => match form.save(v, by, patch).await {
                Ok(saved) => return Ok(saved),
                Err(mistakes) => mistakes,
            },
            Err(mistakes) => mistakes,
        };
    }
    form.mistakes.page(&Wizard { v, form: &form, probe: probe.as_ref() })
}

async fn test(v: &PageRequest, by: &Administrator, form: &Editor, patch: Settings) -> Result<Probe, Mistakes> {
    let unsaved = patched(form.saved.clone().unwrap_or_default().0, patch);
    let tested = registry::test(&v.admin.gateway, by.operator(), form.name(), Some(unsaved)).await;
    tested.map_err(|problem| form.explain(problem))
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

fn patch(v: &PageRequest, form: &Editor) -> Result<Settings, Mistakes> {
    let mut mistakes = form.check_name(v);
    let (texts, lists): (&[_], &[_]) = match (is_stdio(form), form.before("url").is_array()) {
        (true, _) => (&["command", "cwd", "timeout"], &["args"]),
        (false, true) => (&["timeout"], &["url"]),
        (false, false) => (&["url", "timeout"], &[]),
    };
    let mut patch = form.patch(texts, lists, &mut mistakes);
    if is_rest(form) {
        patch.extend(form.patch(&["openapi"], &["operations"], &mut mistakes));
    }
    let required = [
        (is_stdio(form), "command", "give the command that starts the server"),
        (!is_stdio(form), "url", "give the server's URL"),
        (is_rest(form), "openapi", "give the description's file or URL"),
    ];
    for (_, field, request) in required.into_iter().filter(|(is_required, ..)| *is_required) {
        mistakes.check(field, form.values.find(field).ok_or(request));
    }
    mistakes.check("timeout", form.values.find("timeout").map(config::parse_duration).transpose());
    store_credentials(form, &mut patch);
    let mut table: Settings = form.values.all("remove").map(|name| (name.into(), Value::Null)).collect();
    table.extend(if is_stdio(form) { credential::variable } else { credential::header }(form, &mut mistakes));
    patch.extend((!table.is_empty()).then(|| (table_of(form).into(), table.into())));
    mistakes.or(patch)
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
