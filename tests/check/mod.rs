//! `toolweir check`. Every kind of check is seen to fail here, as well as to pass.

mod agents;
mod behaviour;
mod drafts;
mod drills;
mod false_passes;
mod file;
mod gateway;
mod people;
mod plain;
mod reports;
mod servers;

use std::{path::Path, process::Command};

use crate::{lab::Lab, rig::*};

const BINARY: &str = env!("CARGO_BIN_EXE_toolweir");
const KEYS: &str = "keys: { writer: { env: WRITER }, reader: { env: READER } }\n";

/// `toolweir check` on a checklist in `dir`, with the rig's keys, and a deadline that a loaded machine can meet.
fn command(dir: &Path, checklist: &str, args: &[&str]) -> Command {
    std::fs::write(dir.join("rollout.yaml"), checklist).unwrap();
    let patience: &[&str] = if args.contains(&"--timeout") { &[] } else { &["--timeout", "40s"] };
    let mut command = toolweir(dir, &[&["check", "rollout.yaml"], patience, args].concat());
    command.env("WRITER", secret("writer")).env("READER", secret("reader"));
    command
}

async fn check(dir: &Path, checklist: &str, args: &[&str]) -> Report {
    Report::of(run(command(dir, checklist, &[&["--json"], args].concat())).await)
}

/// Checks a server without a gateway or a file.
async fn check_url(url: &str) -> Report {
    let dir = tempfile::tempdir().unwrap();
    Report::of(run(toolweir(dir.path(), &["check", "--json", "--timeout", "40s", "--url", url])).await)
}

/// A gateway with the standard keys in front of the lab's `shop` and `store`.
fn in_front_of(lab: &Lab) -> Setup {
    let upstreams = Rig::builder().upstream_url("shop", &lab.url("/mcp")).upstream_url("store", &lab.url("/mcp-b"));
    upstreams.standard_keys()
}

struct Report {
    code: i32,
    json: Value,
    /// Each check's status, and `group: name: detail`.
    checks: Vec<(String, String)>,
}

impl Report {
    fn of(output: Output) -> Report {
        let json = output.json();
        let mut checks = Vec::new();
        let items = |value: &Value| value.as_array().unwrap().clone();
        for group in items(&json["sections"]).iter().flat_map(|section| items(&section["groups"])) {
            for check in items(&group["checks"]) {
                let parts = [&group["name"], &check["name"], &check["detail"]].map(|part| part.as_str().unwrap());
                checks.push((check["status"].as_str().unwrap().to_owned(), parts.join(": ")));
            }
        }
        Report { code: output.code, json, checks }
    }

    fn with_status(&self, status: &str) -> Vec<&str> {
        self.checks.iter().filter(|(its, _)| its == status).map(|(_, line)| &**line).collect()
    }

    /// The checks with this status are exactly these, in this order, each known by a part of its line.
    #[track_caller]
    fn assert(&self, status: &str, parts: &[&str]) -> &Self {
        let lines = self.with_status(status);
        let fits = lines.len() == parts.len() && lines.iter().zip(parts).all(|(line, part)| line.contains(part));
        assert!(fits, "{status}: expected {parts:#?}\nin {:#?}", self.checks);
        self
    }

    #[track_caller]
    fn assert_fails(&self, parts: &[&str]) -> &Self {
        self.assert("failed", parts);
        assert_eq!((self.code, &self.json["passed"]), (1, &json!(false)));
        self
    }

    #[track_caller]
    fn assert_passes(&self) -> &Self {
        self.assert("failed", &[]).assert("not_run", &[]);
        assert_eq!((self.code, &self.json["passed"]), (0, &json!(true)));
        self
    }

    #[track_caller]
    fn assert_passed(&self, part: &str) -> &Self {
        assert!(self.with_status("passed").iter().any(|line| line.contains(part)), "{part}: {:#?}", self.checks);
        self
    }
}
