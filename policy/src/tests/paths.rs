use proptest::prelude::*;
use serde_json::json;

use super::*;

fn allows(source: &str, path: &str) -> bool {
    denial(source, None, &json!({"path": path, "paths": [path]}).to_string()).is_none()
}

const PREFIX_TESTS: [&str; 14] = [
    "args.path.within('/srv/dev')",
    "args.path.startsWith('/srv/dev/')",
    "args.path.lowerAscii().startsWith('/srv/dev/')",
    "args.paths.all(p, p.startsWith('/srv/dev/'))",
    "args.paths.filter(p, !p.startsWith('/srv/dev/')).size() == 0",
    "args.path.matches('^/srv/dev/')",
    r"matches(args.path, '(?s)\\A/srv/dev/.*$')",
    "args.path.matches('^/srv/' + 'dev/')",
    "args.path.indexOf('/srv/dev/') == 0",
    "0 == args.path.lastIndexOf('/srv/dev/', 0)",
    "args.path.substring(0, 9) == '/srv/dev/'",
    "args.path.split('/')[2] == 'dev'",
    "!args.path.startsWith('/srv/hr/')",
    "!args.path.within('/srv/hr')",
];

#[test]
fn no_prefix_test_passes_a_parent_segment() {
    let escapes = [
        "../hr/x",
        "a/../../hr",
        "..",
        "..\\hr",
        "%2e%2E/hr",
        ".%2e%2fhr",
        "%25252525252e./hr",
        "%%32%65./hr",
        "%u002e%u002e/hr",
        "%c0%ae%c0%ae%c0%afhr",
        ".\t./hr",
        ".. /hr",
        "..\u{a0}",
        "..;/hr",
        "..\0.txt",
        "\u{ff0e}\u{ff0e}\u{ff0f}hr",
        "\u{2025}/hr",
        ".\u{200c}./hr",
    ];
    for source in PREFIX_TESTS {
        let bot = caller([when("g", source)]);
        let decide = |rest: &str| {
            let path = format!("/srv/dev/{rest}");
            let arguments = json!({"path": path, "paths": [path]}).to_string();
            match bot.decide(Action { arguments: Some(Arguments::Raw(&arguments)), ..action(READ, "t") }) {
                Decision::Allow(_) | Decision::Hold(_) => None,
                Decision::Deny(denial) => Some(denial.detail.unwrap_or_default()),
            }
        };
        for rest in ["x", "a..b", "..a/b..", "...", "./x", "100%", "é 世", "%20"] {
            assert_eq!(decide(rest), None, "{source} on {rest}");
        }
        for rest in escapes {
            assert_eq!(decide(rest).as_deref(), Some("an argument has a `..` segment"), "{source} on {rest:?}");
        }
    }
}

#[test]
fn no_spelling_of_a_folder_passes_a_test_that_excludes_it() {
    for source in [
        "!args.path.startsWith('/srv/hr')",
        "args.paths.filter(p, p.startsWith('/srv/' + 'hr')).size() == 0",
        "!args.path.matches('^/srv/hr')",
        "args.path.indexOf('/srv/hr') != 0",
        "args.path.substring(0, 7) != '/srv/hr'",
        "args.path.split('/')[2] != 'hr'",
    ] {
        for path in ["/srv/hr/x", "/srv//hr/x", "/srv/./hr", "//srv/hr", "/././/srv/hr"] {
            assert!(!allows(source, path), "{source} on {path}");
        }
        assert!(allows(source, "/srv//dev/./x"), "{source}");
    }
    for path in ["/srv/HR/x", "/srv/%68r", r"/srv\hr", " /srv/hr", "hr/x", "~/x", "file:///srv/hr"] {
        assert!(!allows("!args.path.startsWith('/srv/hr')", path), "{path}");
    }
    assert!(!allows("!args.path.startsWith('secrets/')", ".//secrets/x"));
    for (source, text) in [
        ("args.path.startsWith('./docs/')", "./docs//a"),
        ("args.path.startsWith('// note')", "// note"),
        ("args.path.startsWith('https://a.test/')", "https://a.test/?next=https://b.test"),
        ("args.path.matches('^[A-Za-z0-9/]+$')", "/9j//4A"),
        ("!args.path.startsWith('/giphy')", "hello"),
    ] {
        assert!(allows(source, text), "{source}");
    }
}

#[test]
fn other_tests_still_read_a_text_with_a_parent_segment() {
    for source in [
        "args.path.contains('..') && args.path.endsWith('b')",
        "args.path.matches('[^x]/b')",
        "args.path.split('/').size() == 3",
        "args.path.indexOf('b') > 2",
        "args.path.replace('..', '').startsWith('a/')",
        "args.path.startsWith('a/') || key == 'bot'",
    ] {
        assert!(allows(source, "a/../b"), "{source}");
    }
}

#[test]
fn a_prefix_test_on_a_resources_uri_is_guarded_too() {
    let bot = caller([when("g", "tool.startsWith('file:///docs/')")]);
    let read = |uri| outcome(&bot.decide(action(Kind::Resource, uri))).0;
    assert_eq!([read("file:///docs/a"), read("file:///docs/%2e%2e/a")], ["allow", "condition_failed"]);
}

#[test]
fn within_answers_only_when_every_reading_agrees() {
    for (folder, path, expected) in [
        ("/srv/dev", "/srv/dev", Some(true)),
        ("/srv/dev/", "/srv/dev", Some(true)),
        ("/srv/dev", "/srv/./dev//a b/", Some(true)),
        ("/", "/etc", Some(true)),
        ("docs", "./docs/a", Some(true)),
        ("~/work", "~/work/a", Some(true)),
        ("https://a.example/docs", "https://a.example/docs/a?b", Some(true)),
        (r"C:\dev", r"C:\dev/a\b", Some(true)),
        ("/srv/dev", "/srv/develop", Some(false)),
        ("/srv/dev", "/srv", Some(false)),
        ("https://a.example", "https://a.example.test/", Some(false)),
        ("https://a.example", "https://a.example@b.test/", Some(false)),
        ("/srv/dev", "srv/dev/a", None),
        ("/srv/dev", "", None),
        ("/srv/dev", "~/a", None),
        ("/srv/dev", "//srv/dev/a", None),
        ("/srv/dev", "file:///srv/dev/a", None),
        ("/srv/dev", "/srv/DEV/a", None),
        ("/srv/dev", "/srv/%64ev/a", None),
        ("/srv/dev", r"/srv/dev\a", None),
        ("/srv/dev", "/srv/dev ", None),
        ("/srv/dev", "/srv/dev/a\0", None),
        ("/caf\u{e9}", "/cafe\u{301}/a", None),
        (".", "/etc", None),
        (".", "%2fetc", None),
        (".", "~root/a", None),
    ] {
        let test = format!("args.path.within({})", json!(folder));
        let answers = [allows(&test, path), allows(&format!("!{test}"), path)];
        assert_eq!(answers, [expected == Some(true), expected == Some(false)], "{path:?} in {folder}");
    }
    assert!(allows("args.path.within('/home/' + key)", "/home/bot/a"));
    assert!(!allows("args.path.within(key.substring(3))", "a"), "an empty folder holds nothing");
    assert!(!allows("!args.paths.within('/a')", "/b"), "a list is no path");
}

/// Where an upstream that decodes `decodings` times and then resolves the path ends up.
fn resolved(path: &str, decodings: usize) -> Vec<String> {
    let decode = |text: String, _| percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into_owned();
    let mut segments = Vec::new();
    for segment in (0..decodings).fold(path.to_owned(), decode).split(['/', '\\']) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_allowed_path_resolves_inside_the_folder(
        source in prop::sample::select(&PREFIX_TESTS[..12]),
        rests in prop::collection::vec(r"(\.|\.\.|%2e|%252E|%|2e|/|/|%2f|\\|hr){0,8}", 16),
    ) {
        let bot = caller([when("g", source)]);
        for rest in rests {
            let path = format!("/srv/dev/{rest}");
            let arguments = json!({"path": path, "paths": [path]}).to_string();
            let allowed = outcome(&bot.decide(Action { arguments: Some(Arguments::Raw(&arguments)), ..action(READ, "t") })).0 == "allow";
            let stays = (0..4).all(|decodings| resolved(&path, decodings).starts_with(&["srv".into(), "dev".into()]));
            prop_assert!(!allowed || stays, "{}", path);
            prop_assert!(allowed || rest.contains(['.', '%']), "{}", path);
        }
    }

    #[test]
    fn a_path_that_is_not_within_a_folder_resolves_outside_it(path in r"/?(\.|\.\.|/|/|%2f|\\|hr|%68r|a){0,6}") {
        if crate::path::is_within(&path, "/hr") == Ok(false) {
            prop_assert!((0..3).all(|decodings| !resolved(&path, decodings).starts_with(&["hr".into()])));
        }
    }
}
