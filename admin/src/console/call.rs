//! `/logs/{id}`: one row of the audit log.

use std::time::Duration;

use askama::Template;
use audit::{Row, without_controls};
use config::{Config, Grant, Key};

use super::{
    grants,
    logs::tone,
    page_request::{PageRequest, PageResult, SignedIn, page},
    params::Params,
    running,
};
use crate::{extract::Segment, human, row_text};

#[derive(Template)]
#[template(path = "call.html")]
struct Call<'a> {
    v: &'a PageRequest,
    row: &'a Row,
    config: &'a Config,
}

impl Call<'_> {
    fn facts(&self) -> impl Iterator<Item = (&'static str, String)> {
        row_text::facts(self.row).into_iter().filter(|(_, text)| !text.is_empty())
    }

    /// The microseconds spent upstream and in the gateway, and the first as a percentage. `None` if nothing was sent.
    fn split(&self) -> Option<(u64, u64, f64)> {
        let total = self.row.total_us.filter(|_| self.row.kind != "admin")?;
        let upstream = self.row.upstream_us?;
        Some((upstream, self.row.gateway_us.unwrap_or(total), upstream as f64 / total.max(1) as f64 * 100.0))
    }

    /// The caller's key, if there still is one of that name.
    fn key(&self) -> Option<&Key> {
        self.config.keys.get(self.row.key.as_deref()?).map(|key| &**key)
    }

    /// The caller's subject, if it is someone who signed in here.
    fn person(&self) -> Option<&str> {
        let is_person = self.row.key.as_ref().is_none_or(|key| key.starts_with("personal:"));
        let has_people = self.v.admin.gateway.people().is_some();
        self.row.actor.as_deref().filter(|_| is_person && has_people && self.row.kind != "admin")
    }

    /// The grant that decided, and for a denial the key's other grants too.
    fn grants(&self) -> Vec<&Grant> {
        let decided = self.row.grant.as_deref();
        let held = self.key().filter(|_| self.row.decision == "deny").into_iter().flat_map(|key| &key.grants);
        let names = decided.into_iter().chain(held.map(|name| &**name).filter(|name| Some(*name) != decided));
        names.filter_map(|name| self.config.grants.get(name)).map(|grant| &**grant).collect()
    }

    /// A viewer cannot open a grant's form.
    fn grant_link(&self, grant: &Grant) -> String {
        match self.v.is_admin() {
            true => format!("/grants/{}", grant.name),
            false => Params::default().with("q", &grant.name).at("/grants"),
        }
    }

    /// The page that decides the same call under today's grants.
    fn why_link(&self) -> Option<String> {
        let Row { method, upstream, tool, .. } = self.row;
        let caller = self.key().map(|key| ("key", &*key.name)).or(self.person().map(|subject| ("person", subject)));
        let (field, name) = caller.filter(|_| method.as_deref() == Some("tools/call"))?;
        let tool = format!("{}__{}", upstream.as_ref()?, tool.as_ref()?);
        Some(Params::default().with(field, name).with("tool", tool).at("/matrix/why"))
    }

    fn related(&self) -> Vec<(&'static str, String)> {
        let Row { approval, key, upstream, tool, trace_id, session, args_digest, .. } = self.row;
        let links: [(_, &[(_, _)]); 6] = [
            ("This approval's request, decision and calls", &[("approval", approval)]),
            ("This key's requests", &[("key", key)]),
            ("Calls to this tool", &[("upstream", upstream), ("tool", tool)]),
            ("Calls with the same arguments", &[("tool", tool), ("args_digest", args_digest)]),
            ("This trace", &[("trace_id", trace_id)]),
            ("This session", &[("session", session)]),
        ];
        let link = |fields: &[(&str, &Option<String>)]| {
            fields.iter().try_fold(Params::default(), |link, (name, value)| Some(link.with(name, value.as_ref()?)))
        };
        let rows = links.into_iter().filter_map(|(label, fields)| Some((label, link(fields)?.at("/logs"))));
        self.timeline_link()
            .map(|link| ("What this caller did before and after", link))
            .into_iter()
            .chain(rows)
            .collect()
    }

    fn timeline_link(&self) -> Option<String> {
        const AROUND: Duration = Duration::from_mins(15);
        let Row { key, actor, time, kind, .. } = self.row;
        let [since, until] =
            [time.checked_sub(AROUND), time.checked_add(AROUND)].map(|it| it.ok().map(|it| format!("{it:.0}")));
        // Personal keys of different people can have one name.
        let key = key.as_ref().filter(|key| !key.starts_with("personal:")).map(|key| ("key", key));
        let (field, name) = key.or(actor.as_ref().map(|actor| ("actor", actor))).filter(|_| kind != "admin")?;
        Some(Params::default().with(field, name).with("since", since?).with("until", until?).at("/timeline"))
    }
}

pub(super) async fn show(v: SignedIn, Segment(id): Segment) -> PageResult {
    let row = v.admin.audit_row(v.user.role, &id).await.or_else(|problem| running::find(&v, &id).ok_or(problem))?;
    page(&Call { v: &v, row: &row, config: &v.admin.gateway.config() })
}
