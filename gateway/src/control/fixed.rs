//! The settings whose change must wait for a restart.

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
