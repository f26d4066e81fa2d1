//! `/keys`.

use std::{path::Path, time::Duration};

use askama::Template;
use config::{
    Config, Grant, Key, KeyHash, Rate,
    clients::{self, Client, GatewayTransport, KEY_VARIABLE},
};
use gateway::{Reach, View};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    editor::{self, Editor, Form, references},
    figures::Uses,
    grants,
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::{Pager, is_found},
};
use crate::{
    Problem,
    auth::Administrator,
    extract::Segment,
    form::Mistakes,
    registry::{Change, DEFAULT_OVERLAP, Kind, Settings},
};

const PAGE: usize = 50;
const FORM: Form =
    Form { kind: Kind::Key, fields: &["actor", "expires", "rate_limit", "grants"], shown: editor::setting };

/// A key's state, and the class that colours it.
fn state(view: &View, name: &str) -> (&'static str, &'static str) {
    let refusal = view.key(name).and_then(|holder| holder.refusal);
    refusal.map_or(("active", "good"), |reason| (reason.trim_end_matches("_key"), "bad"))
}

#[derive(Template)]
#[template(path = "keys.html")]
struct Keys<'a> {
    v: &'a PageRequest,
    view: &'a View,
    keys: Vec<&'a Key>,
    uses: Uses,
    pager: Pager,
}

pub(super) async fn list(v: SignedIn) -> PageResult {
    let uses = v.admin.console.figures.last_used(&v.admin.store).await;
    let view = v.admin.gateway.view();
    let typed = v.query.get("q");
    let is_wanted = |key: &&Key| {
        is_found(typed, &[&key.name, key.actor.as_deref().unwrap_or_default()])
            || key.grants.iter().any(|grant| **grant == *typed)
    };
    let mut keys: Vec<_> = view.config().keys.values().map(|key| &**key).filter(is_wanted).collect();
    let pager = Pager::cut(&mut keys, PAGE, &v.path, &v.query, "page");
    page(&Keys { v: &v, view: &view, keys, uses, pager })
}

#[derive(Template)]
#[template(path = "key.html")]
struct KeyPage<'a> {
    v: &'a PageRequest,
    view: &'a View,
    key: &'a Key,
    uses: Uses,
    /// Those of the form that rotates it.
    mistakes: &'a Mistakes,
}

impl KeyPage<'_> {
    /// The key itself, which only the first page after its creation or rotation shows.
    fn secret(&self) -> Option<&str> {
        let (name, secret) = self.v.notice.as_ref()?.key.as_ref()?;
        (**name == *self.key.name).then_some(secret)
    }

    /// How many tools it may call, of how many.
    fn reach(&self) -> (usize, usize) {
        let holder = self.view.key(&self.key.name);
        let may_call = |tool: &_| holder.as_ref().is_some_and(|it| !matches!(it.reach(*tool), Reach::Denied(_)));
        (self.view.tools().filter(may_call).count(), self.view.tools().count())
    }

    /// What goes into each client's list of servers.
    fn snippets(&self) -> Vec<(&'static str, String)> {
        let url = self.v.admin.status().url;
        // Claude Desktop speaks only stdio, and passes on neither variables nor its user's PATH.
        let bridge = GatewayTransport::Bridge {
            program: Path::new("/path/to/toolweir"),
            key_file: Some(Path::new("/path/to/agent.key")),
        };
        let snippet = |client| {
            let link = if client == Client::ClaudeDesktop { &bridge } else { &GatewayTransport::Http };
            let text = link.entry(client, "toolweir", &url).and_then(|entry| clients::print(client, &[entry]));
            (client.name(), text.unwrap_or_else(|error| error.to_string()))
        };
        Client::ALL.map(snippet).into()
    }
}

pub(super) async fn show(v: SignedIn, Segment(name): Segment) -> PageResult {
    render(&v, &name, &Mistakes::default()).await
}

async fn render(v: &PageRequest, name: &str, mistakes: &Mistakes) -> PageResult {
    let uses = v.admin.console.figures.last_used(&v.admin.store).await;
    let view = v.admin.gateway.view();
    mistakes.page(&KeyPage { v, view: &view, key: find(&view, name)?, uses, mistakes })
}

fn find<'a>(view: &'a View, name: &str) -> Result<&'a Key, Problem> {
    Ok(view.config().keys.get(name).ok_or_else(|| Problem::not_found("no key has that name"))?)
}

#[derive(Template)]
#[template(path = "key_form.html")]
struct KeyForm<'a> {
    v: &'a PageRequest,
    config: &'a Config,
    form: &'a Editor,
}

impl KeyForm<'_> {
    /// All grants. Those that the key holds come first and in its order, so that a browser sends them back unchanged.
    fn grants(&self) -> Vec<&Grant> {
        let held = self.form.lines("grants");
        let mut grants: Vec<_> = self.config.grants.values().map(|grant| &**grant).collect();
        grants.sort_by_cached_key(|grant| held.iter().position(|name| **name == *grant.name).unwrap_or(usize::MAX));
        grants
    }
}

pub(super) async fn add(v: SignedIn, by: Administrator) -> PageResult {
    respond(&v, &by, None).await
}

pub(super) async fn edit(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    respond(&v, &by, Some(name)).await
}

async fn respond(v: &PageRequest, by: &Administrator, name: Option<String>) -> PageResult {
    let mut form = Editor::open(v, &FORM, name).await?;
    if form.is_ready() {
        match async { form.save(v, by, patch(v, &form)?).await }.await {
            Ok(saved) => return Ok(saved),
            Err(mistakes) => form.mistakes = mistakes,
        }
    }
    form.mistakes.page(&KeyForm { v, config: &v.admin.gateway.config(), form: &form })
}

fn patch(v: &PageRequest, form: &Editor) -> Result<Settings, Mistakes> {
    let mut mistakes = form.check_name(v);
    let mut patch = form.patch(&["actor", "expires", "rate_limit"], &["grants"], &mut mistakes);
    if let Some(typed) = patch.get("expires").and_then(Value::as_str) {
        patch.insert("expires".into(), mistakes.check("expires", expiry(typed)).unwrap_or_default());
    }
    mistakes.check("rate_limit", form.values.find("rate_limit").map(str::parse::<Rate>).transpose());
    mistakes.or(patch)
}

/// The setting for an expiry that was typed, which must be yet to come.
fn expiry(typed: &str) -> Result<Value, String> {
    if typed.eq_ignore_ascii_case("never") {
        return Ok(Value::Null);
    }
    let now = Timestamp::now();
    match config::parse_expiry(typed, now)? {
        time if time > now => Ok(typed.into()),
        time => Err(format!("{} UTC has passed, so the key would not work", time.strftime("%F %R"))),
    }
}

/// What rotating a key would do. Its page says so beforehand.
struct Rotation {
    /// Whether there is a working key, to overlap with the new one.
    can_overlap: bool,
    /// Whether the new key would be expired, unless it is given a new expiry.
    needs_expiry: bool,
    /// Until when the key from before the last rotation works. Another rotation ends it.
    earlier_overlap: Option<Timestamp>,
    /// Changes with all of this, so that a page which is out of date rotates nothing.
    digest: String,
}

impl Rotation {
    fn of(view: &View, key: &Key) -> Self {
        let now = Timestamp::now();
        let can_overlap = state(view, &key.name).0 == "active";
        let previous = key.previous.filter(|(hash, _)| !view.config().revoked.contains(hash));
        let until = previous.map(|(_, until)| key.expires.map_or(until, |expires| expires.min(until)));
        let digest = KeyHash::of(format!("{} {can_overlap} {:?}", key.hash, key.expires)).to_string();
        Self {
            can_overlap,
            needs_expiry: key.expires.is_some_and(|expires| expires <= now),
            earlier_overlap: until.filter(|until| now < *until),
            digest: digest.replace("sha256:", ""),
        }
    }

    /// What it does that its button does not suggest.
    fn effects(&self, key: &Key) -> String {
        let at = |time: Timestamp| time.strftime("%F %R UTC").to_string();
        let old = match (self.can_overlap, self.needs_expiry) {
            (true, _) => None,
            (false, true) => {
                Some("This key does not work, so there is no overlap. The new one needs a new expiry.".into())
            }
            (false, false) => Some("This key stays revoked, so there is no overlap. The new one works at once.".into()),
        };
        let earlier = self.earlier_overlap.map(|until| {
            format!("The key from before the last rotation works until {}. Rotating again ends it at once.", at(until))
        });
        let expires = key.expires.filter(|_| !self.needs_expiry);
        let expires = expires.map(|time| format!("The new key expires at {}, and no overlap outlasts that.", at(time)));
        Vec::from_iter([old, earlier, expires].into_iter().flatten()).join(" ")
    }

    /// The overlap that the form asks for, and the new key's expiry if it needs one.
    fn read(&self, v: &PageRequest) -> Result<(Duration, Option<Value>), Mistakes> {
        if v.form.find("seen").is_some_and(|seen| seen != self.digest) {
            let detail =
                "this key changed after you opened its page, so it was not rotated. Read what a rotation does now";
            return Err(Problem::conflict(detail).into());
        }
        let mut mistakes = Mistakes::default();
        let overlap =
            mistakes.check("overlap", v.form.find("overlap").map_or(Ok(DEFAULT_OVERLAP), config::parse_duration));
        let expires = self.needs_expiry.then(|| mistakes.check("expires", expiry(v.form.get("expires")))).flatten();
        mistakes.or((overlap.filter(|_| self.can_overlap).unwrap_or_default(), expires))
    }
}

pub(super) async fn rotate(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    let view = v.admin.gateway.view();
    let (overlap, expires) = match Rotation::of(&view, find(&view, &name)?).read(&v) {
        Ok(asked) => asked,
        Err(mistakes) => return render(&v, &name, &mistakes).await,
    };
    let mut notice = editor::make(&v, &by, Change::Rotate { name: name.clone(), overlap }).await?;
    // The expiry moves only now, so that the expired key does not work again for a moment.
    if let Some(expires) = expires {
        let patch = Settings::from_iter([("expires".into(), expires)]);
        let change = Change::Patch { kind: Kind::Key, name: name.clone(), patch, if_match: None };
        if let Err(problem) = editor::make(&v, &by, change).await {
            notice = notice.warn(format!("the new key is expired until you edit its expiry: {problem}"));
        }
    }
    v.finish_with(&format!("/keys/{name}"), notice)
}

pub(super) async fn revoke(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Revoke { name }).await
}

pub(super) async fn delete(v: SignedIn, by: Administrator, Segment(name): Segment) -> PageResult {
    editor::apply(&v, &by, Change::Delete { kind: Kind::Key, name, if_match: None }).await
}
