//! What a bad file is told.

use std::os::unix::fs::symlink;

use toolweir_config::Error;

use crate::{Folder, key_entry, load, report};

#[test]
fn every_mistake_is_reported_at_its_place() {
    let Err(Error::Invalid(found)) =
        Folder::with("[log]\nlevel = 'inof'\n\n[server]\n  lisen = 'x'\nthreads = 0\n").load()
    else {
        panic!()
    };
    let places: Vec<_> = found.iter().map(|one| one.place.as_ref().map(|at| (at.line, at.column)).unwrap()).collect();
    assert_eq!(places, [(2, 9), (5, 3), (6, 11)]);
    assert!(found[0].to_string().ends_with("| level = 'inof'\n   |         ^^^^^^\n  help: did you mean `info`?"));
    assert_eq!(found[1].help.as_deref(), Some("did you mean `listen`?"));
}

#[test]
fn each_mistake_names_its_cause() {
    let web = |setting: &str| format!("[upstreams.a]\nurl = 'http://a'\n{setting}");
    let when = |source: String| format!("[grants.g]\nupstreams = '*'\nwhen = '{source}'");
    for (text, cause) in [
        ("[upstream.a]".into(), "did you mean `upstreams`?"),
        ("[[upstreams]]".into(), "use single brackets"),
        ("{\"mcpServers\": {}}".into(), "looks like JSON"),
        ("upstreams.a = {}".into(), "either a `url` or a `command`"),
        ("upstreams.a__b.url = 'http://a'".into(), "cannot hold `__`"),
        ("upstreams.a.url = 'a.example/mcp'".into(), "starts with http://"),
        ("upstreams.a.url = 'http://a:99999'".into(), "the port"),
        ("upstreams.a.command = 'npx -y server'".into(), "put its arguments in `args`"),
        (web("[upstreams.A]\nurl = 'http://a'"), "only in letter case"),
        (web("args = []"), "only for an upstream with a `command`"),
        (web("headers.MCP-Session-Id = 'x'"), "the gateway sets this header"),
        (web("headers = { X = 'a', x = 'b' }"), "already set"),
        (web("headers.X = \"a\\r\\nY: b\""), "line break"),
        (web("timeout = 30"), "\"30s\""),
        (web("timeout = '-1s'"), "negative"),
        (web("aliases = { x = 'z', y = 'z' }"), "also the alias of `x`"),
        (web("tls.ca = 'missing.pem'"), "cannot be read"),
        (web("[grants.g]\nupstreams = 'a'\nexcept = ['a__delete']"), "would except nothing"),
        (web("write_tools = 'put, delete'"), "several patterns in one string"),
        (web("capture.redact = ['ssn,iban']"), "several patterns in one string"),
        (format!("grants.g = {{ upstreams = '*', message = '{}' }}", "a".repeat(501)), "at most 500"),
        (r#"grants.g = { upstreams = '*', message = "a\u001b" }"#.into(), "control character"),
        (when(r#"within(args.path, "/a")"#.into()), "takes one folder"),
        (when(r#"args.path.within(["/a", "/b"])"#.into()), "must be one path"),
        (when(r#"args.path.within("/a/*")"#.into()), "must be one path"),
        (when(r#"args.path.within("../a")"#.into()), "must be one path"),
        ("grants.g.tools = ['*']".into(), "needs `upstreams`"),
        ("grants.g.upstreams = ['[a']".into(), "not a valid pattern"),
        (when("args.a >".into()), "CEL"),
        (when("repo == 1".into()), "no variable `repo`"),
        (when("args.ids.all(id, id > 0) && id > 0".into()), "no variable `id`"),
        (when(r#"args.a.startswith("b")"#.into()), "no function `startswith`"),
        (when("len(args) > 0".into()), "no function `len`"),
        (when("strings.upper(key) == key".into()), "no function `upper`"),
        (when(r#"args.list.all(a, a.matches("(b"))"#.into()), "unclosed group"),
        (when("1+".repeat(50) + "1 > 0"), "at most 40 deep"),
        (when("1+".repeat(8000) + "1"), "limit of 96"),
        (when("(".repeat(8000) + &")".repeat(8000)), "limit of 96"),
        (when("[".repeat(8000) + &"]".repeat(8000)), "limit of 96"),
        (when("args".to_owned() + &".a".repeat(8000)), "limit of 96"),
        (format!("grants.read.upstreams = '*'\n{}grants = ['raed']", key_entry("k")), "did you mean `read`?"),
        (key_entry("k") + &key_entry("k").replace("keys.k", "keys.j"), "also the hash of the key `k`"),
        (key_entry("k") + "expires = '01/02/2027'", "year first"),
        (key_entry("k") + "rate_limit = '0/s'", "above zero"),
        ("admin.listen = '0.0.0.0:8800'".into(), "the same port"),
        ("admin.token = ''".into(), "printable"),
        ("admin = { token = 'same', viewer_token = 'same' }".into(), "the same as `token`"),
        ("audit.clickhouse = { url = 'http://a', table = 'a; b' }".into(), "letters, digits"),
        ("[cluster]".into(), "needs `secret`"),
        ("cluster = { url = 'redis://a', secret = '0123456789abcdef' }".into(), "needs `admin.token`"),
        ("cluster.secret = 'short'".into(), "short enough to guess"),
        ("cluster.url = 'valkey:6379'".into(), "such as redis://"),
        ("cluster.url = 'rediss://a#insecure'".into(), "such as redis://"),
        ("cluster.url = 'redis://:p@a:99999'".into(), "the port"),
        ("cluster.url = 'redis://a/zero'".into(), "a database's number"),
        ((0..500).map(|n| format!("k{n} = 1\n")).collect(), "more than the 100 shown"),
    ] {
        let report = report(&text);
        assert!(report.contains(cause), "{text}\n{report}");
    }
}

#[test]
fn no_report_shows_a_secret() {
    for text in [
        "admin.tokn = 'Mark3r'",
        "admin.token = 'Mark3r",
        "admin.token = Mark3r",
        "admin.token = ['Mark3r']",
        "admin.token = 'Mark3r x'",
        "admin.token = { env = 'Mark3r' }",
        "admin.token = { secret = 'Mark3r' }",
        "admin.token = { file = 'Mark3r' }",
        "admin = { token = 'Mark3r', listen = 'x', viewer_token = 'Mark3r2' }",
        "admin.listen = 'x' # was Mark3r",
        "admin.token = '''\nMark3r''' x",
        "Mark3r==",
        "keys.k.hash = 'tw_Mark3r'",
        "server.tls = { cert = '-----BEGIN Mark3r', key = '-----BEGIN Mark3r' }",
        "upstreams.a = 'http://a?Mark3r'",
        "upstreams.a.url = 'http://u:Mark3r@a'",
        "upstreams.a = { url = 'http://a', headers = ['X: Mark3r'], args = ['Mark3r'] }",
        "upstreams.a = { command = 'run --token Mark3r', args = ['Mark3r', '.'] }",
        "audit.clickhouse.url = 'tcp://u:Mark3r@a'",
        "cluster = { url = 'redis://:Mark3r/x@a', secret = 'Mark3r' }",
    ] {
        let report = report(text);
        assert!(!report.contains("Mark3r"), "{report}");
    }
}

#[test]
fn what_is_legal_but_odd_is_a_warning() {
    for (text, warning) in [
        ("upstreams.github.url = 'http://a'\ngrants.g.upstreams = ['gihtub']", "did you mean `github`?"),
        ("upstreams.a = { url = 'http://a', headers.X = 'Bearer ${TOKEN}' }", "not expanded"),
        ("audit.retention = '6m'", "means minutes"),
    ] {
        let warnings = load(text).warnings;
        assert!(matches!(&warnings[..], [only] if only.to_string().contains(warning)), "{warnings:?}");
    }
    assert_eq!(load("grants.g = { upstreams = '*', when = 'args.ids.all(id, type(id) == string)' }").warnings, []);
}

#[test]
fn a_child_is_not_handed_the_folder_with_our_secrets() {
    let folder = Folder::with("");
    folder.write("conf/work/file", "");
    symlink(folder.path("conf"), folder.path("conf/work/link")).unwrap();
    let root = folder.0.path().display();
    let conf = folder.path("conf").display().to_string();
    let refused = |command: &str, arg: &str| {
        let text = format!(
            "server.data_dir = '../state/data'\n[upstreams.a]\ncommand = '{command}'\ncwd = 'work'\nenv.HOME = '{root}'\nargs = ['{arg}']"
        );
        folder.write("conf/toolweir.toml", &text);
        let error = toolweir_config::Config::load(folder.path("conf/toolweir.toml")).err();
        error.inspect(|error| assert!(error.to_string().contains("name a narrower folder"), "{error}")).is_some()
    };
    let mount = format!("{conf}:/data:ro");
    let uri = format!("file://{conf}");
    for arg in ["..", "../", "/", &conf, "~", "~/conf", "link", "--root=..", "new/../..", "../../state", &mount, &uri] {
        assert!(refused("server", arg), "{arg}");
    }
    for arg in [".", "", "-y", "@scope/server", "~/other", "--root=.", "https://example.com/", "print(1 / 2)"] {
        assert!(!refused("server", arg), "{arg}");
    }
    assert!(refused("/bin/sh", "exec server \"$HOME\""));
}

#[test]
fn a_list_in_one_string_is_a_mistake() {
    let grant = |setting: &str, pattern: &str| format!("[grants.g]\nupstreams = '*'\n{setting} = ['{pattern}']");
    for list in ["a, b", "a,b", "a b", "a;b", "a|b", "{a, b}", "{a,b},c", "x://a, x://b", "x://a,x://b", "x://a x://b"]
    {
        for setting in ["except", "tools"] {
            assert!(report(&grant(setting, list)).contains("several patterns"), "{list}");
        }
    }
    for (setting, pattern) in [
        ("except", "{a,b}_*"),
        ("except", "a[,]b"),
        ("except", "a[ ]b"),
        ("except", "file:///my notes/*"),
        ("resources", "geo:1,2"),
        ("prompts", "Code review"),
    ] {
        assert_eq!(load(&grant(setting, pattern)).warnings, [], "{pattern}");
    }
}
