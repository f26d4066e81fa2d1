//! The detectors alone: what they find, what they leave, and what holds for any input.

use std::{fs, path::Path, process::Command, time::Instant};

use fastrand::Rng;
use redact::{Counts, Detector, Form, Pattern, Rules};

use super::{samples::*, *};

fn all() -> Rules {
    Rules::new(&Detector::ALL, Vec::new())
}

fn with_patterns(sources: &[&str]) -> Rules {
    Rules::new(&Detector::ALL, sources.iter().map(|source| Pattern::new("own", source).unwrap()).collect())
}

#[test]
fn a_match_is_found_in_its_usual_surroundings() {
    let rng = &mut Rng::with_seed(2);
    let [token, number, email] = ["secrets", "cards", "email"].map(one);
    let (password, aws) = (alphanumeric(rng, 14), alphanumeric(rng, 40));
    let (ssn, rare_card) = (one("ssn").replace('-', ""), card(rng, "4", 13));
    for (around, sample, kind) in [
        ("GITHUB_TOKEN=…\n", &token, "secrets"),
        ("\x1b[32m…\x1b[0m", &token, "secrets"),
        ("?auth=Bearer%20…&page=2", &token, "secrets"),
        ("トークンは…です", &token, "secrets"),
        ("https://…@github.com/acme", &token, "secrets"),
        ("postgres://app:…@db.internal:5432/shop", &password, "secrets"),
        ("aws_secret_access_key = …", &aws, "secrets"),
        (r#"{"SecretAccessKey": "…"}"#, &aws, "secrets"),
        ("7,Ann,…,12/29", &number, "cards"),
        ("Paid with ….", &number, "cards"),
        ("Card no. …", &rare_card, "cards"),
        ("SSN: …", &ssn, "ssn"),
        ("Ann <…>, mailto", &email, "email"),
        ("Write to ….", &email, "email"),
    ] {
        let [text, expected] = [sample, &marker(kind)].map(|it| around.replace('…', it));
        assert_eq!(all().scrub(text.clone(), Form::Text), expected);
        assert_eq!(all().scrub(json!(text).to_string(), Form::Json), json!(expected).to_string());
    }
}

#[test]
fn ids_times_versions_and_placeholders_are_left() {
    let rng = &mut Rng::with_seed(3);
    let mut texts = [
        "postgres://user:password@localhost/db redis://:${REDIS_PASSWORD}@cache https://host:8443/@scope/name",
        "git@github.com:acme/web.git react@18.2.0 next@15.0.0-canary.rc logo@2x.png @acme/ui node@sha256:0a1b",
        "2027-01-04T21:30:13Z 2027-01-04 555-867-5309 192.168.100.200 000-12-3456 task-management-for-large-teams",
        "-----BEGIN PUBLIC KEY----- sk-learn-is-a-library-for-machine-learning",
    ]
    .map(String::from)
    .to_vec();
    texts.extend([format!("ghp_{}", "x".repeat(36)), format!("AKIA{}EXAMPLE", "IOSFODNN7")]);
    for _ in 0..2000 {
        let [hash, a, b, c, d, e] = [40, 8, 4, 3, 3, 12].map(|length| from(rng, "0123456789abcdef", length));
        let nanoseconds = rng.u64(1_500_000_000_000_000_000..2_000_000_000_000_000_000);
        let times = json!([nanoseconds, nanoseconds / 1000, nanoseconds / 1_000_000, rng.f64(), rng.f64() * 1e4]);
        texts.push(format!("{hash} {a}-{b}-4{c}-9{d}-{e} {times} {}", alphanumeric(rng, 60)));
    }
    for text in texts {
        assert_eq!(all().scrub(text.clone(), Form::Text), text);
    }
}

/// Samples for the manifest's scan, and the keys of a gateway that an earlier release made.
const WITH_CREDENTIALS: [&str; 2] = ["tests/manifest/samples.txt", "tests/upgrade/"];

#[test]
fn this_repository_and_its_history_raise_no_alarm() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let git = |args: &[&str]| {
        let output = Command::new("git").args(args).current_dir(root).output().unwrap();
        assert!(output.status.success(), "this test needs a git checkout: {output:?}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    };
    let files = git(&["ls-files"]);
    assert!(files.contains("Cargo.lock") && files.contains("package-lock.json"));
    let files = files.lines().filter(|name| !WITH_CREDENTIALS.iter().any(|it| name.starts_with(it)));
    let texts = files.filter_map(|name| Some((name, fs::read_to_string(root.join(name)).ok()?)));
    let rules = Rules::new(&[Detector::Secrets, Detector::Cards], Vec::new());
    // Tests give URLs passwords on purpose, and those are no false alarm.
    let login = regex::Regex::new(r"(://[\w.%-]*:)\[redacted:secrets\]@").unwrap();
    let mut alarms = Vec::new();
    for (name, text) in texts.chain([("git log", git(&["log"]))]) {
        let Some(redacted) = rules.redact(&json!(text).to_string(), Form::Json, &mut Counts::default()) else {
            continue;
        };
        let mut is_test = name.contains("tests/") || name.starts_with("bench/");
        for line in serde_json::from_str::<String>(&redacted).unwrap().lines() {
            is_test |= line == "#[cfg(test)]";
            let rest = if is_test { login.replace_all(line, "$1") } else { line.into() };
            if rest.contains("[redacted:") && !text.contains(line) {
                alarms.push(format!("{name}: {line}"));
            }
        }
    }
    assert!(alarms.is_empty(), "Make a sample at run time, or mend the detector:\n{}", alarms.join("\n"));
}

/// What stands between samples. Each starts and ends with something that ends a word.
const FILLERS: [&str; 9] =
    [", and ", "\n", "\r\n\t", " \"quoted\" ", " C:\\dir\\ ", " é 東京 🚚 ", "; a/b; ", " (2027-01-04) ", "\" | \""];

#[test]
fn escapes_hide_nothing_and_every_other_byte_stays() {
    let rules = with_patterns(&[r"\bEMP/\d{6}\b"]);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (layers, rarity) = (rng.usize(1..=3), [1, 3, 20, u32::MAX][rng.usize(..4)]);
        let spell = |rng: &mut Rng, text: &str| {
            // Only the innermost layer is written at random: no encoder escapes the letters of an escape.
            (1..layers).fold(spelled(rng, text, rarity), |text, _| spelled(rng, &text, u32::MAX))
        };
        let (mut given, mut expected) = (" ".repeat(rng.usize(..64)), String::new());
        expected.clone_from(&given);
        let mut kinds = Vec::new();
        for _ in 0..rng.usize(1..6) {
            let kind = *KINDS.get(rng.usize(..6)).unwrap_or(&"own");
            let sample = if kind == "own" { format!("EMP/{}", rng.u32(100_000..999_999)) } else { any(rng, kind) };
            let filler = FILLERS[rng.usize(..FILLERS.len())];
            let (sample, filler) = (spell(rng, &sample), spell(rng, filler));
            given.extend([sample, filler.clone()]);
            expected.extend([marker(kind), filler]);
            kinds.push(kind);
        }
        let [given, expected] = [given, expected].map(|inside| format!(r#"{{ "n":1.50e0, "text" : "{inside}"}}"#));
        let mut counts = Counts::default();
        assert_eq!(rules.redact(&given, Form::Json, &mut counts), Some(expected), "seed {seed}: {given}");
        for (kind, count) in counts.iter() {
            assert_eq!(count, kinds.iter().filter(|it| **it == kind).count() as u64, "seed {seed}");
        }
    }
}

/// Samples and pieces of syntax, cut anywhere and run together.
fn scraps(rng: &mut Rng) -> String {
    const PIECES: &str = r#"\ \\ " \" \n \u \u00 \u0040 n u0041 @ %40 % :// : , { [ ] } - . é 東 🚚 ssn 1 e5 x.io a"#;
    let pieces: Vec<_> = PIECES.split(' ').chain([" ", "\n", "\u{a0}"]).collect();
    let mut text = String::new();
    for _ in 0..rng.usize(..10) {
        let kind = KINDS[rng.usize(..KINDS.len())];
        let sample = any(rng, kind);
        match rng.u8(..6) {
            0 => text += &sample,
            1 => text.extend(sample.chars().skip(rng.usize(..3)).take(rng.usize(..120))),
            _ => text += pieces[rng.usize(..pieces.len())],
        }
    }
    text
}

fn random_json(rng: &mut Rng, depth: u8) -> String {
    let string = |rng: &mut Rng, text: &str| format!("\"{}\"", spelled(rng, text, 12));
    let several = |rng: &mut Rng, one: &dyn Fn(&mut Rng) -> String| {
        (0..rng.usize(..4)).map(|_| one(rng)).collect::<Vec<_>>().join(", ")
    };
    let text = scraps(rng);
    match rng.u8(..if depth == 0 { 3 } else { 6 }) {
        0 | 1 => string(rng, &text),
        2 => ["…", "-…", "….0", "….5", "0.…", "…e2", "1e-1", "true"][rng.usize(..8)].replace('…', &card(rng, "4", 16)),
        3 => {
            let inner = random_json(rng, depth - 1);
            string(rng, &inner)
        }
        4 => format!("[{}]", several(rng, &|rng| random_json(rng, depth - 1))),
        _ => format!("{{{}}}", several(rng, &|rng| format!("{}:{}", string(rng, &text), random_json(rng, depth - 1)))),
    }
}

#[test]
fn json_stays_valid_whatever_it_holds() {
    let rules = [all(), with_patterns(&[r"\d{3}", "n.?.?", r#"["\\]+"#, r"[^ -~]"])];
    let mut changed = 0;
    for seed in 0..4000 {
        let rng = &mut Rng::with_seed(seed);
        let (json, rules) = (random_json(rng, 3), &rules[usize::from(seed % 4 == 0)]);
        let redacted = rules.scrub(json.clone(), Form::Json);
        assert!(redacted.parse::<Value>().is_ok(), "seed {seed}:\n{json}\n{redacted}");
        changed += usize::from(redacted != json);
        for form in [Form::Text, Form::Uri] {
            rules.scrub(scraps(rng), form);
        }
    }
    assert!(changed > 1000, "{changed}");
}

#[test]
fn json_within_a_string_stays_valid_and_keeps_its_members() {
    let number: u64 = one("cards").parse().unwrap();
    let mut given = json!({"card": number, "ann@corp.test": 1, "bob@corp.test": [number, 2]}).to_string();
    let redacted = r#"{"[redacted:email#1]":1,"[redacted:email#2]":["[redacted:cards]",2],"card":"[redacted:cards]"}"#;
    for layers in 0..4 {
        let mut value: Value = all().scrub(given.clone(), Form::Json).parse().unwrap();
        for _ in 0..layers {
            value = value.as_str().unwrap().parse().unwrap();
        }
        assert_eq!(value, redacted.parse::<Value>().unwrap());
        given = json!(given).to_string();
    }
}

#[test]
fn the_work_grows_no_faster_than_hostile_input() {
    const GROWTH: usize = 16;
    let rules = with_patterns(&["q.*z|q"]);
    let begin = format!("-----BEGIN {}-----", "PRIVATE KEY");
    let units =
        r"\\ \\\\u005c \u0041 @ a@ a.@a. %40 a://a: ://:@ eyJa. eyJa- sk- ghp_ dapi0- 4 4111- DE11 123-45- ssn q é@";
    for unit in units.split(' ').chain([&*begin, &format!("{},", one("cards"))]) {
        let time = |bytes: usize, rounds| {
            let json = format!("\"{}\"", unit.repeat(bytes / unit.len()));
            let start = Instant::now();
            (0..rounds).for_each(|_| drop(rules.scrub(json.clone(), Form::Json)));
            start.elapsed()
        };
        // Both sides read as many bytes, so a busy machine slows them alike.
        assert!((0..5).any(|_| time(2048 * GROWTH, 1) < 4 * time(2048, GROWTH)), "{unit}");
    }
}
