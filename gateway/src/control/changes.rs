//! What differs between two configurations, and which of it must wait for a restart.

use std::collections::BTreeMap;

use config::Config;

/// Keeps the settings that only a restart can change, and returns the names of those that differed.
pub(super) fn keep_fixed(config: &mut Config, running: &Config) -> Vec<&'static str> {
    fn keep<T: PartialEq + Clone>(name: &'static str, wanted: &mut T, running: &T) -> Option<&'static str> {
        (std::mem::replace(wanted, running.clone()) != *running).then_some(name)
    }
    // The default of `allow_exec` follows the address in the file, which may not be the one that is listened on.
    config.admin.allow_exec &= running.admin.allow_exec || config.admin.listen == running.admin.listen;
    // It is `cluster.secret`, and a change to that is no change to [audit].
    config.audit.digest_secret.clone_from(&running.audit.digest_secret);
    let kept = [
        keep("server.listen", &mut config.server.listen, &running.server.listen),
        keep("server.threads", &mut config.server.threads, &running.server.threads),
        keep("server.data_dir", &mut config.server.data_dir, &running.server.data_dir),
        keep("admin.listen", &mut config.admin.listen, &running.admin.listen),
        keep("[log]", &mut config.log, &running.log),
        keep("[audit]", &mut config.audit, &running.audit),
        keep("[cluster]", &mut config.cluster, &running.cluster),
        keep("[store]", &mut config.store, &running.store),
    ];
    kept.into_iter().flatten().collect()
}

/// Names only: a value could be a secret.
pub(super) fn describe_changes(before: &Config, after: &Config) -> Option<String> {
    fn entries<N: Ord + std::fmt::Display, T: PartialEq>(
        what: &str,
        before: &BTreeMap<N, T>,
        after: &BTreeMap<N, T>,
    ) -> Vec<String> {
        let removed =
            before.keys().filter(|name| !after.contains_key(*name)).map(|name| format!("removed {what} {name}"));
        let others = after
            .iter()
            .filter(|(name, entry)| before.get(*name) != Some(entry))
            .map(|(name, _)| format!("{} {what} {name}", if before.contains_key(name) { "changed" } else { "added" }));
        others.chain(removed).collect()
    }
    let revoked =
        after.keys.values().filter(|key| after.revoked.contains(&key.hash) && !before.revoked.contains(&key.hash));
    let sections = [
        ("server", before.server != after.server),
        ("limits", before.limits != after.limits),
        ("admin", before.admin != after.admin),
        ("anonymous", before.anonymous != after.anonymous),
        ("oauth", before.oauth != after.oauth),
        ("chaos", before.chaos != after.chaos),
        ("manifest", before.manifest != after.manifest),
    ];
    let changes = [
        revoked.map(|key| format!("revoked key {}", key.name)).collect(),
        entries("upstream", &before.upstreams, &after.upstreams),
        entries("secret", &before.caller_secrets, &after.caller_secrets),
        entries("grant", &before.grants, &after.grants),
        entries("key", &before.keys, &after.keys),
        sections.iter().filter(|(_, changed)| *changed).map(|(name, _)| format!("changed [{name}]")).collect(),
    ];
    let changes = changes.concat();
    let more = changes.len().checked_sub(20).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    (!changes.is_empty()).then(|| changes[..changes.len().min(20)].join(", ") + &more.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_to_loopback_allows_no_commands_before_it_takes_effect() {
        let mut public = Config::default();
        public.admin.listen = ([0, 0, 0, 0], 8801).into();
        public.admin.allow_exec = false;
        let mut moved = Config::default();
        assert!(keep_fixed(&mut moved, &public).contains(&"admin.listen"));
        assert_eq!(moved.admin, public.admin);
        let mut allowed = public.clone();
        allowed.admin.allow_exec = true;
        keep_fixed(&mut allowed, &public);
        assert!(allowed.admin.allow_exec);
    }
}
