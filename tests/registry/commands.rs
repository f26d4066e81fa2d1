//! `toolweir upstream`, `grant` and `key`.

use super::*;

#[tokio::test]
async fn commands_edit_a_stopped_a_running_and_a_remote_gateway() {
    for place in ["stopped", "running", "remote"] {
        let crm = crm();
        let mut rig = Rig::builder().env("TOOLWEIR_ADMIN_TOKEN", ADMIN_TOKEN).stopped();
        if place != "stopped" {
            rig.restart().await;
        }
        let cli = async |line: &str| {
            let mut command = rig.command(&line.split(' ').collect::<Vec<_>>());
            command.envs((place == "remote").then(|| ("TOOLWEIR_ADMIN_URL", rig.admin_url(""))));
            run(command).await
        };
        let edits = [
            &*format!("upstream add crm --url {} -H X-Api-Key:its-key --set timeout=5s --disabled", crm.url()),
            "upstream update crm --unset timeout --set breaker.failures=9 -H X-Team:blue",
            "upstream enable crm",
            "upstream add child --disabled -e LOG=debug -- server --flag",
            "upstream update child -- other",
            "upstream add argued --disabled -- server --token its-token",
            "upstream add queried --disabled --url http://127.0.0.1:9/mcp?api_key=its-token",
            "grant create read --upstream crm --tool nothing",
            "grant update read --tool find,get_*",
            "grant create spare --upstream *",
            "key create bot --grant spare",
            "key update bot --grant read --rate-limit 600/m",
            "grant remove spare",
        ];
        for edit in edits {
            cli(edit).await.success();
        }
        assert!(!rig.config_text().contains("its-token"));
        let key = cli("key rotate bot --overlap 1h").await.success().trim().to_owned();
        let headers = json!({"X-Api-Key": {"secret": "crm-x-api-key", "configured": true}, "X-Team": "blue"});
        let expected = json!({"name": "crm", "url": crm.url(), "headers": headers, "breaker": {"failures": 9}});
        assert_eq!(cli("upstream show crm --json").await.json(), expected);
        let shown = [
            ("upstream list", "child    disabled  stdio  other\n"),
            ("upstream list", "server --token …\n"),
            ("upstream show child", "[upstreams.child]\ncommand = \"other\"\n"),
            ("upstream test crm", "find"),
            ("grant list", "find,get_*"),
            ("grant show read", "upstreams = [\"crm\"]"),
            ("key show bot", "previous_expires"),
        ];
        for (command, text) in shown {
            let output = cli(command).await;
            assert!(output.success().contains(text), "{output:?}");
        }
        let mistakes = [
            ("grant remove read", "in use"),
            ("upstream add crm -- server", "already exists"),
            ("upstream disable cmr", "did you mean"),
            ("upstream update crm --set headers.A.secret=missing", "not in the secret store"),
            ("key update bot", "nothing to change"),
        ];
        for (command, complaint) in mistakes {
            let output = cli(command).await;
            assert!(output.code == 2 && output.stderr.contains(complaint), "{output:?}");
        }
        cli("upstream remove child").await.success();

        if place == "stopped" {
            rig.restart().await;
        } else {
            let actor = if place == "remote" { "admin" } else { "configuration*" };
            rig.audit_rows(&format!("kind=admin&actor={actor}"), 1).await;
        }
        until("the key to work", async || find(&rig, &key).await.json()["result"].is_object()).await;
        assert_eq!(crm.calls()[0].header("x-api-key"), Some("its-key"));
        rig.cli(&["key", "remove", "bot"]).await.success();
        until("the key to end", async || find(&rig, &key).await.status == 401).await;
    }
}

#[tokio::test]
async fn discovery_reads_the_well_known_document() {
    let rig = Rig::builder().stopped();
    let lab = Process::spawn(rig.command(&["lab", "--listen", "127.0.0.1:0"]));
    let port: String = lab.wait_for_log("http://127.0.0.1:").await.chars().take_while(char::is_ascii_digit).collect();
    let site = format!("http://127.0.0.1:{port}");
    let added = rig.cli(&["upstream", "add", "--discover", &site, "--json"]).await;
    assert_eq!(added.json(), json!({"name": "toolweir-lab", "url": format!("{site}/mcp")}));
    assert!(rig.cli(&["upstream", "test", "toolweir-lab"]).await.success().contains("get_forecast"));
    rig.cli(&["upstream", "add", "mine", "--discover", &format!("{site}/mcp")]).await.success();
    for (url, complaint) in [(site.clone(), "already exists"), (format!("{site}/other.json"), "404")] {
        let output = rig.cli(&["upstream", "add", "--discover", &url]).await;
        assert!(output.code == 2 && output.stderr.contains(complaint), "{output:?}");
    }
}
