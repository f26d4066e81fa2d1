//! A child sees its own processes, and no others.

use super::*;

#[tokio::test]
async fn a_child_cannot_inspect_the_gateway_or_another_child() {
    let rig = setup().set("upstreams.other", SHELL).start().await;
    let shell = Shell::of(&rig, "shell").await;
    let other = Shell::of(&rig, "other").await.succeeds("echo $SERVER").await;
    for process in [rig.pid().to_string(), other] {
        let attempts = [
            "cat /proc/ID/environ",
            "cat /proc/ID/cmdline",
            "cat /proc/ID/task/ID/cmdline",
            "cat /proc/self/../ID/environ",
            "cd /proc/ID; cat environ",
            "cat /proc/ID/maps",
            "exec 3< /proc/ID/mem",
            "exec 3> /proc/ID/fd/1",
            "cat /proc/ID/cwd/shell.sh",
            "prlimit --pid ID --core=0",
        ];
        for attempt in attempts {
            shell.is_denied(&[&attempt.replace("ID", &process)]).await;
        }
        // Older kernels cannot confine signals, and status then says so.
        let signalled = shell.run(&format!("kill -0 {process}")).await;
        let is_admitted = rig.upstream().await["sandbox"].as_str().unwrap().contains("signals not confined");
        assert_eq!(signalled.is_ok(), is_admitted, "{signalled:?}");
    }
}

#[tokio::test]
async fn a_child_sees_the_system_and_its_own_processes() {
    let rig = setup().start().await;
    let shell = Shell::of(&rig, "shell").await;
    assert_eq!(shell.succeeds("cat /proc/self/comm /proc/thread-self/comm").await, "cat\ncat");
    assert_eq!(shell.succeeds("tr '\\0' ' ' < /proc/$SERVER/cmdline").await, "sh shell.sh");
    assert_eq!(shell.succeeds("echo piped | cat /dev/stdin > /dev/stdout").await, "piped");
    shell.succeeds("grep MemTotal /proc/meminfo; grep proc /proc/mounts; sleep 60 & kill $!").await;
    shell.succeeds("grep 'NoNewPrivs:.1' /proc/self/status").await;
}

#[tokio::test]
async fn a_childs_supervision_ends_with_it() {
    let rig = setup().start().await;
    Shell::of(&rig, "shell").await;
    let brokers = || {
        let threads = fs::read_dir(format!("/proc/{}/task", rig.pid())).unwrap().flatten();
        threads.filter(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|name| name == "sandbox\n")).count()
    };
    assert_eq!(brokers(), 1);
    rig.reconfigure(|setup| setup.set("upstreams.shell", "command = 'no-such-program'"));
    rig.upstream_becomes("unreachable").await;
    until("the threads to end", async || brokers() == 0).await;
}
