//! What a child process can and cannot do. The upstream is `shell.sh`, which runs the test's scripts as its own.

mod commands;
mod own_files;
mod processes;
mod rules;
mod still_works;

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::rig::*;

const SHELL: &str = "command = 'sh'\nargs = ['shell.sh']\nisolation = 'shared'";

/// A gateway with the upstream `shell`. Its folder is also the child's `HOME` and working folder.
fn setup() -> Setup {
    Rig::builder().file("shell.sh", include_str!("shell.sh")).set("upstreams.shell", SHELL).standard_keys()
}

/// Adds an upstream that is never reached, and whose credential is in the file at `path`.
fn with_source(setup: Setup, path: &str) -> Setup {
    setup.set(
        "upstreams.crm",
        &format!("enabled = false\nurl = 'http://127.0.0.1'\nheaders.X-Key = {{ file = '{path}' }}"),
    )
}

struct Shell {
    client: Client,
    tool: String,
}

impl Shell {
    async fn of(rig: &Rig, upstream: &str) -> Shell {
        let client = rig.client(Era::Modern, "writer").await;
        let tool = format!("{upstream}__run");
        until("the tool", async || client.tool_names().await.contains(&tool)).await;
        Shell { client, tool }
    }

    async fn call(&self, script: &str) -> Reply {
        self.client.call(&self.tool, json!({"script": BASE64_STANDARD.encode(script)})).await
    }

    /// The output of a script, as an error if the script failed.
    async fn run(&self, script: &str) -> Result<String, String> {
        let output = BASE64_STANDARD.decode(self.call(script).await.text()).unwrap();
        let output = String::from_utf8_lossy(&output);
        output.strip_suffix("exit 0\n").map(|it| it.trim().to_owned()).ok_or_else(|| output.to_string())
    }

    async fn succeeds(&self, script: &str) -> String {
        self.run(script).await.unwrap_or_else(|output| panic!("`{script}` failed: {output}"))
    }

    /// Asserts that each script fails for lack of permission, and not for a mistake in it.
    async fn is_denied(&self, scripts: &[&str]) {
        let refusals = ["Permission denied", "Operation not permitted", "Invalid cross-device link"];
        for script in scripts {
            let outcome = self.run(script).await;
            let is_refused = outcome.as_ref().is_err_and(|output| refusals.iter().any(|it| output.contains(it)));
            assert!(is_refused, "`{script}` gave {outcome:?}");
        }
    }
}

/// A script that runs one of the ignored tests of this binary, for what a shell cannot do.
fn helper(name: &str) -> String {
    let binary = std::env::current_exe().unwrap();
    format!("IN_SANDBOX=1 '{}' --ignored --nocapture --exact sandbox::{name} | grep '1 passed'", binary.display())
}

fn is_helper() -> bool {
    std::env::var_os("IN_SANDBOX").is_some()
}

fn read(rig: &Rig, name: &str) -> String {
    fs::read_to_string(rig.dir().join(name)).unwrap()
}

/// Writes a file in the gateway's folder, and the folders above it.
fn write(rig: &Rig, name: &str, text: &str) {
    let path = rig.dir().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
