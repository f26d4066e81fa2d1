//! `/me`: what one person may use and holds.

use std::time::Duration;

use askama::Template;
use audit::Row;
use axum::{
    Extension,
    response::{IntoResponse, Redirect},
};
use config::{
    Name,
    clients::{self, Client, GatewayTransport},
};
use gateway::{ListedTool, Reach, View};
use people::{Error, Holdings, NewKey, Site};

use super::{
    accounts::Account,
    trouble::{Message, Page, page},
    visit::{Cookie, Visit},
};
use crate::{
    Problem,
    console::logs::{plain, tone},
    form::{Mistakes, Notice},
    human, row_text,
};

const TOOLS_SHOWN: usize = 300;
const DAY: Duration = Duration::from_hours(24);

#[derive(Template)]
#[template(path = "portal/me.html")]
struct Me<'a> {
    v: &'a Visit,
    site: &'a Site,
    view: &'a View,
    /// `None` while the store is down.
    holdings: Option<Holdings>,
    /// `None` while the audit log cannot be read.
    calls: Option<Vec<Row>>,
    /// Those that wait for a decision.
    approvals: Vec<crate::inbox::ApprovalRequest>,
    /// It may hold a key that was just made.
    notice: Option<Notice>,
    /// What was wrong with the form for a key.
    mistakes: &'a Mistakes,
}

/// One upstream, with the tools that the person may call, each with what that depends on.
struct Usable<'a> {
    name: &'a str,
    is_personal: bool,
    tools: Vec<(ListedTool<'a>, &'static str)>,
}

impl Me<'_> {
    fn usable(&self) -> Vec<Usable<'_>> {
        let Some(holder) = self.view.person(&self.v.person) else { return Vec::new() };
        let reached = self.view.config().enabled_upstreams().filter(|upstream| holder.reaches(&upstream.name));
        let mut usable: Vec<_> = reached
            .map(|upstream| Usable { name: &upstream.name, is_personal: upstream.lists_by_caller(), tools: Vec::new() })
            .collect();
        for tool in self.view.tools() {
            let Ok(at) = usable.binary_search_by_key(&tool.upstream, |upstream| upstream.name) else { continue };
            match holder.reach(tool) {
                Reach::Denied(_) => {}
                Reach::Allowed(_) => usable[at].tools.push((tool, "")),
                Reach::Conditional(_) => usable[at].tools.push((tool, "for some arguments")),
                Reach::OnApproval(_) => usable[at].tools.push((tool, "once each call is approved")),
            }
        }
        usable
    }

    fn accounts(&self) -> Vec<Account<'_>> {
        Account::all(self.v, self.view)
    }

    fn grants(&self) -> Vec<&Name> {
        self.v.people().grants_of(&self.v.person).into_iter().collect()
    }

    /// What goes into each client's list of servers. Claude Desktop takes a URL only in its settings.
    fn entries(&self) -> Vec<(&'static str, String)> {
        let entry = |client| {
            let entry = GatewayTransport::SignIn.entry(client, "toolweir", self.site.endpoint());
            Some((client.name(), entry.and_then(|entry| clients::print(client, &[entry])).ok()?))
        };
        Client::ALL.into_iter().filter(|client| *client != Client::ClaudeDesktop).filter_map(entry).collect()
    }

    /// The lifetimes to choose from, as the form sends them.
    fn key_lifetimes(&self) -> Vec<String> {
        let longest = self.v.people().settings().key_lifetime;
        let usual = [30, 1, 7, 90].map(|days| days * DAY).into_iter().filter(|lifetime| *lifetime < longest);
        usual.chain([longest]).map(config::format_duration).collect()
    }
}

pub(super) async fn show(v: Visit) -> Page {
    let notice = v.admin.forms.notices.take(&v.admin.gateway.store, &v.as_sender()).await;
    render(&v, notice, &Mistakes::default()).await
}

async fn render(v: &Visit, notice: Option<Notice>, mistakes: &Mistakes) -> Page {
    let (holdings, mut calls) = tokio::join!(v.people().holdings(&v.person), v.admin.recent_calls(&v.person.subject));
    // Before that, the subject may have been someone else's.
    calls.iter_mut().for_each(|calls| calls.retain(|row| row.time >= v.person.first_sign_in));
    let approvals = super::approvals::pending(v).await.unwrap_or_default();
    Ok(mistakes.page(&Me {
        v,
        approvals,
        site: v.site(),
        view: &v.admin.gateway.view(),
        holdings: holdings.ok(),
        calls,
        notice,
        mistakes,
    })?)
}

pub(super) async fn create_key(v: Visit) -> Page {
    let name = v.form.get("name");
    let lifetime = config::parse_duration(v.form.get("lifetime")).map_err(Problem::bad_request)?;
    match v.people().create_key(&v.person, NewKey { name, lifetime, grants: v.form.all("grants").collect() }).await {
        Ok(key) => {
            let detail = format!("made the personal key {name}, for {}", config::format_duration(lifetime));
            v.record("person/create-key", "", &detail).await;
            let key = Some((name.into(), key.expose().into()));
            let notice = Notice { key, ..Notice::new(format!("Made the personal key {name}.")) };
            Ok((Extension(notice), Redirect::to(&v.site().url("/me"))).into_response())
        }
        Err(error @ Error::Invalid { .. }) => {
            let problem = Problem::from(error);
            let mistakes = match &problem.detail {
                detail if detail.contains("name") => Mistakes::at("name", detail),
                detail if detail.contains("expire") => Mistakes::at("lifetime", detail),
                _ => problem.into(),
            };
            render(&v, None, &mistakes).await
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn revoke_key(v: Visit) -> Page {
    if let Some(key) = v.people().revoke_key(&v.person, v.form.get("id")).await? {
        v.record("person/revoke-key", "", &format!("revoked the personal key {}", key.name)).await;
    }
    v.back_to("keys")
}

pub(super) async fn end_session(v: Visit) -> Page {
    if let Some(session) = v.people().end_session(&v.person, v.form.get("id")).await? {
        v.record("person/end-session", "", &format!("signed {} out", session.client.name)).await;
    }
    v.back_to("clients")
}

pub(super) async fn sign_out(v: Visit) -> Page {
    v.people().close_browser(&v.cookie).await?;
    let (site, me) = (v.site(), v.site().url("/me"));
    let text = "This browser is signed out of the gateway. Your clients and keys go on working.";
    let html = page(&Message { site, title: "Signed out", text, link: Some(("Sign in again", &me)) })?;
    Ok((Cookie::Session.set(site, None), html).into_response())
}
