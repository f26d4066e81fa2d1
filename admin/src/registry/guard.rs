//! What a change may not do to the machine, or to secrets that its author cannot read.

use std::collections::{BTreeMap, BTreeSet};

use config::{Draft, OpenApi, Secret};
use http::StatusCode;
use serde_json::Value;

use super::{
    Kind, Settings,
    secrets::{IncomingSecrets, named_in, refers_to},
    shape::{dotted, each_part, each_value},
};
use crate::Problem;

/// An upstream's values by JSON pointer, grouped by what they give access to.
#[derive(Default)]
struct Privileges {
    child: BTreeMap<String, Value>,
    /// Variables and files of the gateway's machine.
    local: BTreeMap<String, Value>,
    addresses: BTreeMap<String, Value>,
    secrets: BTreeSet<String>,
}

impl Privileges {
    fn of(entry: &Settings) -> Self {
        let mut privileges = Self::default();
        each_value(&mut entry.clone(), &mut |place, value| {
            let is_file = |written| !OpenApi::is_url(written);
            let mut reads = place.is_path() || (place.setting == "openapi" && value.as_str().is_some_and(is_file));
            each_part("", value, &mut |_, part| {
                reads |= ["env", "file", "inherit", "ca", "cert"].iter().any(|it| part.get(it).is_some())
            });
            let classes = [
                (place.is_for_child(), &mut privileges.child),
                (reads, &mut privileges.local),
                (place.is_address(), &mut privileges.addresses),
            ];
            for (_, class) in classes.into_iter().filter(|(belongs, _)| *belongs) {
                class.insert(place.pointer.into(), value.clone());
            }
            privileges.secrets.append(&mut named_in(value));
        });
        privileges
    }
}

/// Refuses what `allow_exec = false` forbids. What the file already has may stay, for as long as it goes to the same
/// address.
pub(super) fn refuse_exec(
    name: &str,
    entry: &Settings,
    saved: &Settings,
    incoming: &IncomingSecrets,
    draft: &Draft,
) -> Result<(), Problem> {
    let forbidden = |what: String, remedy: &str| {
        Err(Problem::new(StatusCode::FORBIDDEN, format_args!("`admin.allow_exec` is false, so {what}: {remedy}")))
    };
    let new = Privileges::of(entry);
    let old = Privileges::of(saved);
    let is_rewritten = |values: &BTreeMap<String, Value>| {
        values.values().flat_map(named_in).any(|name| incoming.values.contains_key(&name))
    };
    // A variable such as LD_PRELOAD is as good as a command.
    if !new.child.is_empty() && (new.child != old.child || is_rewritten(&new.child)) {
        return forbidden("`command`, `args`, `cwd` and `env` cannot be set from here".into(), "edit the file");
    }
    // Compared whole, since an empty list is the strictest rule and holds no value to compare.
    if !new.child.is_empty() && entry.get("sandbox") != saved.get("sandbox") {
        return forbidden("`sandbox` cannot be changed from here".into(), "edit the file");
    }
    let mut others = draft.entries(Kind::Upstream.section()).filter(|(other, _)| *other != name);
    let is_redirected = |other: Privileges| is_rewritten(&other.addresses) || is_rewritten(&other.child);
    if let Some((other, _)) = others.find(|(_, other)| is_redirected(Privileges::of(other))) {
        let what = format!("a secret that is part of the address or command of `{other}` cannot be replaced");
        return forbidden(what, "choose another name for it");
    }
    let has_same_destination = |other: &Privileges| {
        (&other.addresses, &other.child) == (&new.addresses, &new.child) && !is_rewritten(&new.addresses)
    };
    let stays = has_same_destination(&old);
    if let Some((pointer, _)) = new.local.iter().find(|(at, value)| !stays || old.local.get(*at) != Some(value)) {
        let what = format!("`{}` cannot read a variable or a file of the gateway's machine", dotted(pointer));
        return forbidden(what, "give a secret with its value, or edit the file");
    }
    if let Some(pointer) = incoming.restored.first().filter(|_| !stays) {
        return forbidden(
            format!("the hidden `{}` cannot go to a new address", dotted(pointer)),
            "give its value again",
        );
    }
    let peers =
        draft.entries(Kind::Upstream.section()).map(|(_, other)| Privileges::of(&other)).filter(has_same_destination);
    let sent_there: BTreeSet<_> = peers.flat_map(|peer| peer.secrets).collect();
    match new.secrets.iter().find(|name| !incoming.values.contains_key(*name) && !sent_there.contains(*name)) {
        Some(name) if name.contains('{') => {
            forbidden("the callers' stored secrets cannot go to a new address".into(), "edit the file")
        }
        Some(_) => forbidden("a stored secret cannot go to a new address".into(), "give its `value` again"),
        None => Ok(()),
    }
}

/// Refuses a new value for a secret that something else uses, whose credential it would silently replace.
pub(super) fn protect_shared(
    saved: &Settings,
    incoming: &IncomingSecrets,
    stored: &BTreeMap<String, Secret>,
    draft: &Draft,
) -> Result<(), Problem> {
    let own = Privileges::of(saved).secrets;
    let is_foreign = |(name, value): &(&String, &Secret)| !own.contains(*name) && stored.get(*name) != Some(value);
    let foreign: Vec<_> = incoming.values.iter().filter(is_foreign).map(|(name, _)| name).collect();
    let used = if foreign.is_empty() { BTreeSet::new() } else { named_in(&draft.settings().into()) };
    match foreign.into_iter().find(|name| used.iter().any(|written| refers_to(written, name))) {
        Some(name) => Err(Problem::conflict(format_args!(
            "the secret `{name}` is in use elsewhere: choose another name, or leave out `value` to share it"
        ))),
        None => Ok(()),
    }
}
