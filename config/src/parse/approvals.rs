//! `[approvals]`, and a grant's `approval`.

use std::time::Duration;

use super::{
    cluster::strong_secret,
    field::{Field, Section},
    people::{at_most, members},
};
use crate::{Approvals, Approvers, Config, Secret, is_confidential};

/// The word in `by` for the person whose call it is.
const CALLER: &str = "caller";

pub(super) fn approvals(root: &Section, config: &Config) -> Approvals {
    let mut approvals = Approvals::default();
    root.section("approvals", |table| {
        let day = Duration::from_hours(24);
        table.set("wait", &mut approvals.wait, |field| at_most(field, field.duration_or_zero()?, day));
        table.set("expires", &mut approvals.expires, |field| at_most(field, field.duration()?, 30 * day));
        table.set("max_pending", &mut approvals.max_pending, Field::count);
        table.set("max_held", &mut approvals.max_held, Field::count);
        table.set("admin_token", &mut approvals.admin_token, Field::boolean);
        approvals.webhook = table.read("webhook", webhook);
        approvals.webhook_secret = table.read("webhook_secret", strong_secret);
    });
    for (name, approvers) in config.approval_grants() {
        let field = ["grants", name, "approval"].into_iter().try_fold(root.field.clone(), |at, key| at.child(key));
        if let Some((field, (problem, help))) = field.zip(nobody_approves(approvers, &approvals, config)) {
            field.warn(format_args!("can be approved by nobody: {problem}"), || Some(help.into()));
        }
    }
    approvals
}

/// The cause and the remedy.
fn nobody_approves(by: &Approvers, approvals: &Approvals, config: &Config) -> Option<(&'static str, &'static str)> {
    let has_named_admins = config.sign_in().is_some_and(|sign_in| !sign_in.admins.is_empty());
    if by.administrators {
        (!approvals.admin_token && !has_named_admins)
            .then_some(("the admin token may not, and no administrator has a name", "set `oauth.admins`"))
    } else {
        let remedy = "set `oauth.client_id`, or write approval = true for whoever has the admin token";
        config.sign_in().is_none().then_some(("`by` names people, and nobody can sign in", remedy))
    }
}

fn webhook(field: &Field) -> Option<Secret> {
    let url = Secret::new(field.secret()?.expose().trim());
    let is_safe = is_confidential(&field.url(url.expose())?);
    field
        .hidden()
        .check(is_safe.then_some(url).ok_or("it must be https, or on this machine, since the URL is a secret"))
}

/// A grant's `approval`. `groups` is `oauth.groups`, which is read later since it names grants.
pub(super) fn approvers(field: &Field, groups: Option<&Field>) -> Option<Approvers> {
    if !field.is_table() {
        let is_on = field.value.and_then(toml_edit::Value::as_bool);
        let is_on = is_on.or_else(|| field.expected("true, false or { by = [\"group or subject\"] }"))?;
        return is_on.then(|| Approvers { administrators: true, ..Approvers::default() });
    }
    field.table(|table| {
        let list = table.require("by", "[\"group or subject\"], or write approval = true for any administrator")?;
        let (callers, others): (Vec<_>, _) =
            list.list(Field::word)?.into_iter().partition(|name| name.eq_ignore_ascii_case(CALLER));
        let members = members(others, |name| groups.is_some_and(|groups| groups.child(name).is_some()));
        let approvers = Approvers { administrators: false, caller: !callers.is_empty(), members };
        list.check((approvers != Approvers::default()).then_some(approvers).ok_or("it names nobody"))
    })?
}
