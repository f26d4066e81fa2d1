//! What a child does beside the gateway's files works as it does without a sandbox.

use super::*;

#[tokio::test]
async fn files_beside_the_configuration_behave_as_without_a_sandbox() {
    let script = "
        umask 027
        echo one > a; echo two >> a; cp a b; mv b c; ln c d; ln -s d e; cat e
        mkdir -p x/y/z; mv c x/y/; mv x w; cp -a w v; tar cf t.tar v; rm -r v; tar xf t.tar
        truncate -s 2 a; chmod 604 d; touch -d @1 a; sed -i s/o/0/ w/y/c
        stat -c '%n %a %s %h' a d w w/y/c v/y/c; ls w/y/
        (set -C; echo > a) || rmdir w || mkdir a || cat missing || rm a/ || cat a/ || mv w w/y || true
        mv w/y/c old/; rm -r w v; ls old; ./program";
    let mut outputs = Vec::new();
    for sandbox in [true, false] {
        let mut rig = setup().set("upstreams.shell", &format!("sandbox = {sandbox}")).stopped();
        write(&rig, "old/file", "");
        write(&rig, "program", "#!/bin/sh\necho ran");
        fs::set_permissions(rig.dir().join("program"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        rig.restart().await;
        outputs.push(Shell::of(&rig, "shell").await.succeeds(script).await);
        assert_eq!(read(&rig, "old/c"), "0ne\ntw0\n");
    }
    assert_eq!(outputs[0], outputs[1]);
}

#[tokio::test]
async fn a_database_can_be_made_beside_the_configuration() {
    let rig = setup().start().await;
    Shell::of(&rig, "shell").await.succeeds(&helper("still_works::write_databases")).await;
    for name in ["delete.db", "wal.db"] {
        let database = rusqlite::Connection::open(rig.dir().join(name)).unwrap();
        assert_eq!(database.query_row("SELECT count(*) FROM notes", [], |row| row.get(0)), Ok(2));
    }
}

#[test]
#[ignore = "not a test: runs inside a sandbox"]
fn write_databases() {
    if !is_helper() {
        return;
    }
    for mode in ["delete", "wal"] {
        let database = rusqlite::Connection::open(format!("{mode}.db")).unwrap();
        database.pragma_update(None, "journal_mode", mode).unwrap();
        database
            .execute_batch("CREATE TABLE notes(n); INSERT INTO notes VALUES (1); INSERT INTO notes VALUES (2)")
            .unwrap();
    }
}

#[tokio::test]
async fn git_works_in_the_configurations_folder() {
    let rig = setup().start().await;
    let script = "git init -q; git config --global user.name Ada; git config --global user.email ada@example.com
        echo text > note; git add note; git commit -qm First; git clone -q . copy; git -C copy log --format=%s";
    assert_eq!(Shell::of(&rig, "shell").await.succeeds(script).await, "First");
}

#[tokio::test]
async fn programs_run_from_the_caches_of_a_fresh_home_and_from_the_temporary_folder() {
    let rig = setup().start().await;
    let script = "for cache in ~/.npm/_npx ~/.cache/uv ~/.local/share/uv $(mktemp -d); do
        mkdir -p $cache; printf '#!/bin/sh\\necho ran' > $cache/program; chmod +x $cache/program; $cache/program
        mkfifo $cache/pipe; rm -r $cache
    done";
    assert_eq!(Shell::of(&rig, "shell").await.succeeds(script).await, "ran\nran\nran\nran");
}
