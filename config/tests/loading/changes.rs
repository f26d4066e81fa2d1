//! Editing the file, and noticing that it has changed.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::json;
use toolweir_config::{Config, DenyList, Error, KeyHash, PartialConfig, Secret, SecretStore, Secrets, Watch, edit};

use crate::{Folder, key_entry};

fn add_key(folder: &Folder, name: &str) -> Result<Config, Error> {
    let entry = json!({"hash": KeyHash::of(name).to_string(), "grants": []});
    edit(folder.file(), Secrets::Required, |draft| draft.set("keys", name, entry.as_object().unwrap()))
}

/// A write in place is reported one call late.
fn notices(watch: &mut Watch) -> bool {
    watch.changed() || watch.changed()
}

#[test]
fn an_edit_keeps_comments_line_endings_mode_and_symlink() {
    let folder = Folder::with("");
    let before = "\u{feff}# Top\r\n[log]\r\nlevel   = 'warn' # why\r\n# format = 'json'\r\n";
    folder.write("real/file.toml", before);
    fs::set_permissions(folder.path("real/file.toml"), PermissionsExt::from_mode(0o640)).unwrap();
    fs::remove_file(folder.file()).unwrap();
    symlink("real/file.toml", folder.file()).unwrap();

    add_key(&folder, "k").unwrap();
    let added = format!("\n{}grants = []\n", key_entry("k")).replace('\n', "\r\n");
    assert_eq!(fs::read_to_string(folder.path("real/file.toml")).unwrap(), before.to_owned() + &added);
    assert!(folder.file().is_symlink());
    assert_eq!(folder.file().metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn keys_can_be_added_however_the_others_are_written() {
    let hash = KeyHash::of("old");
    for text in [
        format!("keys = {{ old.hash = '{hash}' }}"),
        format!("keys.old.hash = '{hash}'"),
        format!("[keys]\nold = {{ hash = '{hash}' }}"),
    ] {
        assert_eq!(add_key(&Folder::with(&text), "new").unwrap().keys.len(), 2, "{text}");
    }
}

#[test]
fn concurrent_edits_lose_nothing_and_agree_on_one_admin_token() {
    let folder = &Folder::with("");
    let store = &SecretStore::new(&folder.path(".toolweir"));
    let tokens: Vec<_> = std::thread::scope(|scope| {
        let writer = |n| {
            scope.spawn(move || {
                let token = folder.load().unwrap().admin_token().unwrap();
                store.set(&format!("s{n}"), &Secret::new("value")).unwrap();
                add_key(folder, &format!("k{n}")).unwrap();
                token
            })
        };
        (0..12).map(writer).collect::<Vec<_>>().into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    assert_eq!((folder.load().unwrap().keys.len(), store.read().unwrap().len()), (12, 12));
    assert!(tokens.iter().all(|token| *token == tokens[0]));
}

#[test]
fn the_watch_sees_every_input() {
    let folder =
        Folder::with("upstreams.a = { url = 'http://a', headers = { A = { file = 'token' }, B = { secret = 's' } } }");
    let data_dir = folder.path(".toolweir");
    let mut watch = Watch::new(folder.file());
    let changes: [&dyn Fn(); 5] = [
        &|| folder.write("token", "first"),
        &|| SecretStore::new(&data_dir).set("s", &Secret::new("value")).unwrap(),
        &|| folder.write("token", "the second"),
        &|| drop(DenyList::new(&data_dir).revoke(KeyHash::of("k"), "k")),
        &|| folder.write("toolweir.toml", ""),
    ];
    for (step, change) in changes.iter().enumerate() {
        assert_eq!(watch.load().is_ok(), step >= 2);
        assert!(!notices(&mut watch), "{step}");
        change();
        assert!(notices(&mut watch), "{step}");
    }
}

#[test]
fn the_watch_follows_a_kubernetes_symlink_swap() {
    let folder = Folder::with("");
    folder.write("v1/toolweir.toml", "server.threads = 1");
    folder.write("v2/toolweir.toml", "server.threads = 2");
    fs::remove_file(folder.file()).unwrap();
    symlink("v1", folder.path("..data")).unwrap();
    symlink("..data/toolweir.toml", folder.file()).unwrap();
    let mut watch = Watch::new(folder.file());
    let first = watch.load().unwrap();

    symlink("v2", folder.path("..new")).unwrap();
    fs::rename(folder.path("..new"), folder.path("..data")).unwrap();
    assert!(watch.changed());
    let second = watch.load().unwrap();
    assert_eq!((first.server.threads, second.server.threads), (1, 2));
    assert_eq!(first.server.data_dir, second.server.data_dir);
}

#[test]
fn a_revocation_gets_through_a_broken_file_and_outlives_a_moved_data_dir() {
    let folder = Folder::with("");
    let mut watch = Watch::new(folder.file());
    watch.load().unwrap();
    folder.write("toolweir.toml", "[broken");
    assert!(watch.load().is_err());

    DenyList::new(&folder.path(".toolweir")).revoke(KeyHash::of("k"), "k").unwrap();
    assert!(notices(&mut watch));
    assert_eq!(watch.revoked().unwrap(), [KeyHash::of("k")].into());

    folder.write("toolweir.toml", "server.data_dir = 'elsewhere'");
    assert_eq!(watch.load().unwrap().revoked, [KeyHash::of("k")].into());
}

#[test]
fn a_deny_list_that_cannot_be_read_is_an_error() {
    for (text, cause) in [("{\"version\": 1, \"entr", "damaged"), ("{\"version\": 2}", "format 2")] {
        let folder = Folder::with("");
        folder.write(".toolweir/revoked.json", text);
        assert!(folder.load().unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn salvage_finds_the_data_dir_or_says_that_it_cannot() {
    for (text, expected) in [
        ("[server]\ndata_dir = 'state'\nthreads = ", Some("state")),
        ("server = { data_dir = 'state' }\n[oops", Some("state")),
        ("[server]\n# data_dir = 'state'\n[upstreams.a.env]\ndata_dir = 'x'", Some(".toolweir")),
        ("[server]\ndata_dir = 'state", None),
        ("[server]\ndata-dir = 'state'", None),
        ("[sever]\ndata_dir = 'state'", None),
    ] {
        let folder = Folder::with(text);
        assert_eq!(
            PartialConfig::read(folder.file()).unwrap().data_dir().ok(),
            expected.map(|name| folder.path(name)),
            "{text}"
        );
    }
}
