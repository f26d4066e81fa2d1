//! The settings of `[oauth]` by which people sign in.

use std::{collections::BTreeMap, time::Duration};

use super::{
    field::{Field, Section},
    oauth::{params, scope},
};
use crate::{Config, Members, Name, SignIn, format_duration, is_confidential};

const DAY: Duration = Duration::from_hours(24);
const NEED_A_CLIENT: [&str; 10] = [
    "client_secret",
    "provider_scopes",
    "params",
    "admins",
    "viewers",
    "token_lifetime",
    "refresh_lifetime",
    "refresh_grace",
    "key_lifetime",
    "private_client_hosts",
];

/// `groups` is `oauth.groups`.
pub(super) fn sign_in(table: &Section, groups: &BTreeMap<String, Vec<Name>>, config: &Config) -> Option<SignIn> {
    let Some(client_id) = table.get("client_id") else {
        for field in NEED_A_CLIENT.into_iter().filter_map(|key| table.get(key)) {
            field.hidden().error_with("needs `oauth.client_id`", || {
                "register one OpenID client at the provider, and set its `client_id` and `client_secret`".into()
            });
        }
        return None;
    };
    check_address(&client_id, config);
    let secret = table.require("client_secret", "{ env = \"TOOLWEIR_CLIENT_SECRET\" }");
    let members = |key| {
        let names = table.read(key, |list| list.list(Field::word)).unwrap_or_default();
        members(names, |name| groups.contains_key(name))
    };
    let named = || config.approval_grants().map(|(_, approvers)| &approvers.members);
    Some(SignIn {
        client_id: client_id.sourced().map(|id| id.expose().to_owned()).unwrap_or_default(),
        client_secret: secret.and_then(|field| field.secret()).unwrap_or_default(),
        provider_scopes: table.read("provider_scopes", provider_scopes),
        params: table.read("params", params).unwrap_or_default(),
        private_client_hosts: table
            .read("private_client_hosts", |list| list.list(|host| Some(host.word()?.to_ascii_lowercase())))
            .unwrap_or_default(),
        admins: members("admins"),
        viewers: members("viewers"),
        approvers: Members {
            groups: named().flat_map(|members| &members.groups).cloned().collect(),
            subjects: named().flat_map(|members| &members.subjects).cloned().collect(),
        },
        token_lifetime: table
            .read("token_lifetime", |field| at_most(field, field.duration()?, DAY))
            .unwrap_or(Duration::from_mins(15)),
        refresh_lifetime: table
            .read("refresh_lifetime", |field| at_most(field, field.duration()?, 365 * DAY))
            .unwrap_or(30 * DAY),
        refresh_grace: table
            .read("refresh_grace", |field| at_most(field, field.duration_or_zero()?, Duration::from_mins(5)))
            .unwrap_or(Duration::from_secs(30)),
        key_lifetime: table
            .read("key_lifetime", |field| at_most(field, field.duration_or_zero()?, 365 * DAY))
            .unwrap_or(90 * DAY),
    })
}

/// Browsers must be sent back to an address that no request can choose, and cookies must not travel in the clear.
fn check_address(client_id: &Field, config: &Config) {
    let problem = match &config.server.public_url {
        Some(url) if !is_confidential(url) => {
            "needs an https `server.public_url`, since people's tokens pass through it"
        }
        None if !config.server.listen.ip().is_loopback() => {
            "needs `server.public_url`, to know where browsers come back"
        }
        _ => return,
    };
    client_id
        .hidden()
        .error_with(problem, || "set it to the URL that clients use, such as \"https://mcp.example.com/mcp\"".into());
}

fn provider_scopes(list: &Field) -> Option<Vec<String>> {
    let lines: Vec<Vec<String>> =
        list.list(|field| field.check(field.text()?.split_whitespace().map(scope).collect()))?;
    let scopes = lines.concat();
    let has_openid = scopes.iter().any(|scope| scope == "openid");
    list.check(has_openid.then_some(scopes).ok_or("it must hold `openid`, or the provider says of nobody who they are"))
}

/// A name is a group's or a subject's. Where people pick their own subject, one could pick a group's name, so a name
/// that is known to be a group's counts as nothing else.
pub(super) fn members(names: Vec<&str>, is_group: impl Fn(&str) -> bool) -> Members {
    let mut members = Members::default();
    for name in names {
        if let Some(subject) = name.strip_prefix("subject:") {
            members.subjects.insert(subject.into());
        } else if let Some(group) = name.strip_prefix("group:") {
            members.groups.insert(group.into());
        } else {
            members.groups.insert(name.into());
            members.subjects.extend((!is_group(name)).then(|| name.into()));
        }
    }
    members
}

pub(super) fn at_most(field: &Field, value: Duration, longest: Duration) -> Option<Duration> {
    field.check(if value > longest {
        Err(format!("it can be at most {}", format_duration(longest)))
    } else {
        Ok(value)
    })
}
