//! What a valid file resolves to.

use std::time::Duration;

use toolweir_config::{Access, Config, Secret, SecretStore, Transport};

use crate::{Folder, key_entry, load};

#[test]
fn the_reference_lists_the_real_defaults() {
    let manual = include_str!("../../../docs/configuration.md");
    let mut spelled_out = String::new();
    for (heading, extra) in [
        ("server", ""),
        ("limits", ""),
        ("log", ""),
        ("admin", ""),
        ("audit", ""),
        ("upstreams.NAME", "url = 'http://a'"),
    ] {
        let section = manual.split(&format!("## `[{heading}]`")).nth(1).unwrap().split("\n#").next().unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("` | `"));
        let settings: Vec<_> =
            rows.filter_map(|(key, rest)| Some(format!("{key} = {}", rest.split_once("` |")?.0))).collect();
        assert!(!settings.is_empty(), "{heading}");
        spelled_out += &format!("[{heading}]\n{extra}\n{}\n", settings.join("\n"));
    }
    let folder = Folder::with(&spelled_out);
    let documented = folder.load().unwrap_or_else(|report| panic!("{report}"));
    folder.write("toolweir.toml", "upstreams.NAME.url = 'http://a'");
    assert_eq!(Config { digest: documented.digest.clone(), ..folder.load().unwrap() }, documented);
}

#[test]
fn sources_resolve_and_stay_out_of_debug() {
    let folder = Folder::with(
        r#"
        [upstreams.web]
        url = ["https://a.example/mcp?key=MARK1", "http://b.example"]
        headers = { Authorization = { secret = "web", prefix = "Bearer " }, X-File = { file = "token" }, X-Plain = "MARK4" }
        [upstreams.child]
        command = "bin/server"
        args = ["--token", "MARK5", { secret = "web" }]
        env = { PORT = 8080, FROM = { env = "CARGO_PKG_NAME" }, CARGO = { inherit = true }, TOOLWEIR_UNSET = { inherit = true } }
        "#,
    );
    SecretStore::new(&folder.path(".toolweir")).set("web", &Secret::new("MARK2")).unwrap();
    folder.write("token", "\u{feff}MARK3\r\n");
    let config = folder.load().unwrap();
    assert!(!format!("{config:?}").contains("MARK"));

    let Transport::Http(http) = &config.upstreams["web"].transport else { panic!() };
    assert_eq!(http.urls.len(), 2);
    assert_eq!([&http.headers["authorization"], &http.headers["x-file"]], ["Bearer MARK2", "MARK3"]);
    let Transport::Stdio(child) = &config.upstreams["child"].transport else { panic!() };
    assert_eq!(child.command, folder.path("bin/server"));
    assert_eq!(child.args, ["--token", "MARK5", "MARK2"]);
    assert_eq!([child.env["PORT"].expose(), child.env["FROM"].expose()], ["8080", "toolweir-config"]);
    assert!(child.env.contains_key("PATH") && child.env.contains_key("CARGO"));
    assert!(!child.env.contains_key("CARGO_PKG_NAME") && !child.env.contains_key("TOOLWEIR_UNSET"));
}

#[test]
fn secrets_need_not_resolve_when_nothing_will_use_them() {
    let upstream = "[upstreams.a]\nurl = 'http://a'\nheaders.X = { env = 'TOOLWEIR_UNSET' }\n";
    assert_eq!(load(&format!("{upstream}enabled = false")).enabled_upstreams().count(), 0);

    let folder = Folder::with(&format!("admin.token = {{ env = 'TOOLWEIR_UNSET' }}\n{upstream}"));
    assert!(folder.load().is_err());
    let config = Config::load_without_upstream_secrets(folder.file()).unwrap();
    assert!(config.admin_token().unwrap_err().to_string().contains("`TOOLWEIR_UNSET`, which is not set"));
}

#[test]
fn a_grant_covers_everything_or_only_what_it_names() {
    let config = load(
        "[grants]\nall.upstreams = '*'\nnone = { upstreams = '*', tools = [] }\n\
         some = { upstreams = '*', resources = ['file:///docs/*'], access = 'WRITE' }",
    );
    let covers = |name: &str| {
        let grant = &config.grants[name];
        [grant.tools.matches("t"), grant.prompts.matches("p"), grant.resources.matches("file:///docs/a/b.md")]
    };
    assert_eq!([covers("all"), covers("none"), covers("some")], [[true; 3], [false; 3], [false, false, true]]);
    assert_eq!([config.grants["all"].access, config.grants["some"].access], [Access::Read, Access::Write]);
}

#[test]
fn usual_spellings_mean_the_same() {
    for expires in
        ["2027-06-01", "'2027-06-01'", "2027-06-01T00:00:00Z", "2027-06-01 02:00:00+02:00", "'2027/06/01 00:00 UTC'"]
    {
        let config = load(&format!("{}expires = {expires}", key_entry("k")));
        assert_eq!(config.keys["k"].expires.unwrap().to_string(), "2027-06-01T00:00:00Z", "{expires}");
    }
    for timeout in ["90s", "90 Seconds", "1m30s", "1m 30s", "1.5m", "90000ms", "PT90S"] {
        assert_eq!(load(&format!("limits.body_timeout = '{timeout}'")).limits.body_timeout, Duration::from_secs(90));
    }
    for size in ["1572864", "'1.5MiB'", "'1536 kib'", "'1536Ki'", "'1572.864kB'"] {
        assert_eq!(load(&format!("limits.max_request = {size}")).limits.max_request, 1_572_864, "{size}");
    }
    for rate in ["600/m", "600 / min", "600 per Minute", "600/60s"] {
        assert_eq!(load(&format!("audit.fold_above = '{rate}'")).audit.fold_above.to_string(), "600/m");
    }
    let plain = key_entry("k");
    let windows =
        format!("\u{feff}[keys.k]\r\n{}\r\n", plain.lines().nth(1).unwrap().to_uppercase().replace("HASH", "hash"));
    assert_eq!(load(&windows).keys, load(&plain).keys);
    assert_eq!(
        load("server.allowed_origins = 'HTTPS://App.example:443/'").server.allowed_origins,
        ["https://app.example"]
    );
}

#[test]
fn the_digest_follows_settings_but_not_layout_or_secrets() {
    let digest = |timeout: &str, secret: &str| {
        load(&format!(
            "admin.token = '{secret}'\n[upstreams.a]\nurl = 'http://a?k={secret}'\nheaders.X = '{secret}'\ntimeout = '{timeout}'\n\
             [upstreams.b]\ncommand = 'b'\nargs = ['--password', '{secret}', 'pg://u:{secret}@h']\nenv.X = '{secret}'"
        ))
        .digest
    };
    assert_eq!(digest("1s", "one"), digest("1s", "two"));
    assert_ne!(digest("1s", "one"), digest("2s", "one"));
    assert_eq!(
        load("[log]\nlevel = 'warn' # quiet\nformat = 'json'").digest,
        load("log = { format = \"json\", level = 'warn' }").digest
    );
}

#[test]
fn the_admin_api_runs_commands_by_default_only_on_loopback_with_no_proxy() {
    assert!(load("").admin.allow_exec);
    for exposed in [
        "admin.listen = '0.0.0.0:8801'",
        "server.public_url = 'https://mcp.example.com/mcp'",
        "server.trusted_proxies = ['127.0.0.1']\nadmin.listen = '127.0.0.1:9000'",
    ] {
        assert!(!load(exposed).admin.allow_exec, "{exposed}");
        assert!(load(&format!("{exposed}\nadmin.allow_exec = true")).admin.allow_exec, "{exposed}");
    }
}

#[test]
fn replicas_have_one_digest_whatever_their_addresses_and_secrets() {
    let replica = |port: u16, url: &str, token: &str| {
        load(&format!(
            "server = {{ listen = '127.0.0.1:{port}', data_dir = 'd{port}' }}\naudit.node = 'n{port}'\n\
             admin.token = '{token}-0123456789abcdef'\ncluster = {{ url = '{url}', secret = '0123456789abcdef' }}"
        ))
    };
    let one = replica(1, "redis://a", "x");
    let two = replica(2, "redis://a", "x");
    assert_eq!((&one.digest, &one.secrets_digest), (&two.digest, &two.secrets_digest));
    assert_eq!(one.sealing_secret().unwrap(), two.sealing_secret().unwrap());
    assert!(matches!(&one.warnings[..], [only] if only.message.contains("SQLite")), "{:?}", one.warnings);
    for (url, token) in [("redis://a", "y"), ("rediss://u:p%2F@[::1]:1/2", "x"), ("Valkey://:p@a/", "x")] {
        let other = replica(1, url, token);
        assert!(other.digest == one.digest && other.secrets_digest != one.secrets_digest, "{url}");
    }
}

#[test]
fn a_grants_message_becomes_one_line() {
    let config = load("[grants.g]\nupstreams = '*'\nmessage = \"\"\"\n  Write under\n  /srv/dev.\n\"\"\"");
    assert_eq!(config.grants["g"].message.as_deref(), Some("Write under /srv/dev."));
}

#[test]
fn write_tools_ignores_case_and_separators_and_read_tools_does_not() {
    let config = load("upstreams.a = { url = 'http://a', write_tools = 'get_env', read_tools = 'get_env' }");
    assert!(config.upstreams["a"].write_tools.matches("Get-Env"));
    assert!(!config.upstreams["a"].read_tools.matches("Get-Env"));
}
