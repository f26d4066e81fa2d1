//! The commands that are timed. Left out are those that wait for others: `audit tail`, `demo`, `fault run`, `lab`
//! and `upstream login`.

/// Each group is repeated as a whole, and undoes its own edits. Those that make the gateway reload come last.
///
/// `{n}` is the repetition, `{id}` the first id that the previous command printed, and `!` expects exit code 1.
pub const GROUPS: &[&[&str]] = &[
    &["init -c init-{n}/toolweir.toml", "init -c import-{n}/toolweir.toml --import servers.json"],
    &["validate", "status", "client claude-code", "bridge --self-test"],
    &["tools list", "tools call up000__search_0000 --args @arguments.json"],
    &["audit query", "audit query --key k7 --tool search_0007", "audit query --detail *nothing*"],
    &["audit query -n 1 --json", "audit show {id}"],
    &["audit query --format csv"],
    &["audit stats", "audit stats --by key", "audit stats --by tool --bucket 1h", "audit ddl"],
    &["audit what-if toolweir.toml", "audit unused", "audit timeline --key k7"],
    &["fault add timeout --tool never_* --json", "fault remove {id}", "fault list", "fault clear"],
    &["check --url {url}", "check --init rollout-{n}.yaml", "check rollout-{n}.yaml"],
    &["upstream list", "upstream show up000", "upstream test up000", "grant list", "grant show bench"],
    &["key list", "key show k7", "key explain k7 up000__search_0000 --args @arguments.json"],
    &["!manifest diff old.json new.json", "!manifest scan new.json"],
    &[
        "key create remote-{n} --grant bench --admin-url {admin}",
        "key list --admin-url {admin}",
        "key remove remote-{n} --admin-url {admin}",
    ],
    &["secret set new", "secret list", "secret remove new"],
    &[
        "key create new-{n} --grant bench",
        "key update new-{n} --rate-limit 600/m",
        "key rotate new-{n}",
        "key revoke new-{n}",
        "key remove new-{n}",
    ],
    &["grant create new --upstream up000", "grant update new --access write", "grant remove new"],
    &[
        "upstream add new --url {mock}",
        "upstream update new --set timeout=30s",
        "upstream disable new",
        "upstream enable new",
        "upstream remove new",
    ],
    &["upstream import servers.json", "upstream remove imported"],
    &["manifest approve --yes", "manifest diff", "manifest scan"],
];
