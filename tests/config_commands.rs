//! `init`, `validate`, `key` and `secret`.
#![allow(clippy::unwrap_used)]

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use config::KeyHash;
use serde_json::json;

use crate::rig::{Output, run, toolweir};

/// A user's home and working folder.
struct Home(tempfile::TempDir);

impl Home {
    fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn with(config: &str) -> Self {
        let home = Self::empty();
        home.write(&format!("grants.read.upstreams = ['*']\n{config}"));
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self) -> String {
        fs::read_to_string(self.path("toolweir.toml")).unwrap()
    }

    fn write(&self, config: &str) {
        fs::write(self.path("toolweir.toml"), config).unwrap();
    }

    fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    fn command(&self, line: &str) -> Command {
        toolweir(self.0.path(), &line.split(' ').collect::<Vec<_>>())
    }

    async fn run(&self, line: &str) -> Output {
        run(self.command(line)).await
    }

    async fn refuses(&self, line: &str, cause: &str) -> String {
        let output = self.run(line).await;
        assert!(output.code == 2 && output.stdout.is_empty() && output.stderr.contains(cause), "{line}: {output:#?}");
        output.stderr
    }

    async fn status_of_first_key(&self) -> serde_json::Value {
        self.run("key list --json").await.json()["items"][0]["status"].take()
    }
}

#[tokio::test]
async fn a_file_that_requires_a_lock_is_valid_once_it_has_one() {
    let home = Home::with("manifest.required = true");
    home.refuses("validate --no-secrets", "toolweir manifest approve").await;
    fs::write(home.path("toolweir.lock"), r#"{"version": 1, "upstreams": {}}"#).unwrap();
    assert!(home.run("validate --no-secrets").await.success().contains("is valid"));
}

#[tokio::test]
async fn init_writes_a_valid_file_where_commands_find_it_and_never_overwrites() {
    let home = Home::empty();
    home.refuses("validate", "toolweir init").await;
    assert!(home.run("init").await.success().ends_with(".config/toolweir/toolweir.toml\n"));
    let validated = home.run("validate").await;
    assert!(validated.success().contains(".config/toolweir/toolweir.toml is valid") && validated.stderr.is_empty());
    home.refuses("init", "already exists").await;

    home.write("# mine\n");
    home.refuses("init -c toolweir.toml", "already exists").await;
    assert_eq!(home.read(), "# mine\n");
    assert!(home.run("validate -c toolweir.toml").await.success().contains("0 grants"));
    // A child of the gateway could have put this one here.
    for command in ["serve", "validate", "key list"] {
        home.refuses(command, "name one with -c").await;
    }
}

#[tokio::test]
async fn validate_names_file_line_and_fix() {
    let home = Home::with("[server]\nlisen = '127.0.0.1:1'\n[chaos]\nenabled = 'yes'\n");
    let report = home.refuses("validate", "toolweir.toml:3:1").await;
    assert!(report.contains("did you mean `listen`?") && report.contains("toolweir.toml:5:1"), "{report}");

    let output = home.run("validate --json").await;
    assert_eq!((output.code, &output.json()["errors"][1]["line"]), (2, &json!(5)));

    fs::write(home.path("toolweir.toml"), b"\xff\xfe#\0").unwrap();
    home.refuses("validate", "save it as UTF-8").await;
}

#[tokio::test]
async fn a_key_is_shown_once_and_only_its_hash_is_kept() {
    let home = Home::with("# Ours.\n");
    let before = home.read();
    let created =
        home.run("key create bot --grant read --actor a@example.com --expires 2999-01-01 --rate-limit 600/min").await;
    let key = created.success().strip_suffix('\n').unwrap();
    assert!(key.starts_with("tw_") && key.len() == 67, "{key}");
    assert!(home.read().starts_with(&before) && !home.read().contains(key) && !created.stderr.contains(key));

    let expected = json!({
        "name": "bot", "status": "active", "hash": KeyHash::of(key).to_string(), "actor": "a@example.com",
        "grants": ["read"], "expires": "2999-01-01T00:00:00Z", "rate_limit": "600/m", "last_used": null,
    });
    assert_eq!(home.run("key list --json").await.json()["items"], json!([expected]));

    let other = home.run("key create a --grant read --expires 2001-01-01 --json").await.json();
    assert_eq!(other["hash"], KeyHash::of(other["key"].as_str().unwrap()).to_string());
    assert_eq!(home.status_of_first_key().await, "expired");
}

#[tokio::test]
async fn a_refused_key_leaves_the_file_alone() {
    let home = Home::with("");
    home.run("key create bot --grant read --expires 90d").await.success();
    let before = home.read();
    home.refuses("key create bot --grant read", "already exists").await;
    home.refuses("key create other --grant raed", "did you mean `read`?").await;
    home.refuses("key create a]b --grant read", "letters, digits").await;
    home.refuses("key create other --expires soon", "90d").await;
    assert_eq!(home.read(), before);
}

#[tokio::test]
async fn a_read_only_file_still_allows_printing_and_revoking() {
    let home = Home::with("# No final line break");
    let before = home.read();
    let printed = home.run("key create bot --grant read --print").await;
    assert_eq!(home.read(), before);
    assert!(printed.success().contains(&KeyHash::of(printed.stderr.lines().last().unwrap()).to_string()));
    home.write(&(before + printed.success()));

    fs::set_permissions(home.path("toolweir.toml"), PermissionsExt::from_mode(0o444)).unwrap();
    home.refuses("key create other --grant read", "read-only, so nothing was changed; --print").await;
    assert_eq!(home.status_of_first_key().await, "active");
    home.run("key revoke bot").await.success();
    assert_eq!(home.status_of_first_key().await, "revoked");
}

#[tokio::test]
async fn a_key_can_be_revoked_while_the_file_is_broken() {
    let home = Home::with("[server]\ndata_dir = 'state'\n");
    let key = home.run("key create bot --grant read").await.success().trim().to_owned();
    let good = home.read();
    home.write(&format!("<<<<<<< HEAD\n{good}actor = \"unfinished\n"));

    home.refuses("key revoke bto", "did you mean `bot`?").await;
    assert!(!home.refuses(&format!("key revoke {key}"), "not the key itself").await.contains(&key));
    home.run("key revoke bot").await.success();
    home.write(&good);
    assert_eq!(home.status_of_first_key().await, "revoked");
    assert_eq!(home.mode("state/revoked.json"), 0o600);
}

#[tokio::test]
async fn secrets_are_stored_privately_and_needed_only_to_serve() {
    let home = Home::with("[upstreams.a]\nurl = 'http://127.0.0.1:1'\nheaders.Authorization = { secret = 'crm' }\n");
    home.refuses("validate", "toolweir secret set crm").await;
    home.run("validate --no-secrets").await.success();
    home.run("key create bot --grant read").await.success();
    home.refuses("secret set crm", "cannot be empty").await;
    assert!(!home.refuses("secret set crm Mark3r", "standard input").await.contains("Mark3r"));

    fs::write(home.path("token"), "Mark3r\r\n").unwrap();
    let mut set = home.command("secret set crm");
    set.stdin(fs::File::open(home.path("token")).unwrap());
    run(set).await.success();
    home.run("validate").await.success();
    assert_eq!([home.mode(".toolweir"), home.mode(".toolweir/secrets.json")], [0o700, 0o600]);
    assert_eq!(home.run("secret list").await.success(), "crm\n");

    home.run("secret remove crm").await.success();
    home.refuses("secret remove crm", "no secret named").await;
    home.refuses("validate", "not in the secret store").await;
}

#[tokio::test]
async fn output_cannot_steer_the_terminal() {
    let home = Home::with("");
    let actor = "a\u{1b}[2J\nb\u{9b}c\u{202e}";
    home.run(&format!("key create bot --grant read --actor {actor}")).await.success();
    assert_eq!(
        home.run("key list").await.success(),
        "NAME  STATUS  GRANTS  ACTOR                       EXPIRES  RATE  LAST-USED\n\
         bot   active  read    a\\u001b[2J\\nb\\u009bc\\u202e  -        -     never\n"
    );
    let listed = home.run("key list --json").await;
    assert!(listed.stdout.is_ascii() && listed.json()["items"][0]["actor"] == actor);

    home.write("\"\\u001b[2J\" = 1");
    assert!(!home.refuses("validate", "is not a setting").await.contains('\u{1b}'));
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly_but_swallows_no_key_or_failure() {
    let home = Home::with("");
    let into_closed_pipe = |line| {
        // Another test's fork can hold the reading end for a moment, so wait until writing fails.
        let (reader, mut writer) = std::io::pipe().unwrap();
        drop(reader);
        while std::io::Write::write(&mut writer, b".").is_ok() {}
        home.command(line).stdout(writer).output().unwrap()
    };
    let listed = into_closed_pipe("key list");
    assert!(listed.status.success() && listed.stderr.is_empty(), "{listed:?}");
    assert_eq!(into_closed_pipe("key create bot --grant read").status.code(), Some(2));
    into_closed_pipe("upstream add none -- /no/such/program");
    for failing in ["key explain bot none__tool", "upstream test none"] {
        assert_eq!(into_closed_pipe(failing).status.code(), Some(1), "{failing}");
    }
}
