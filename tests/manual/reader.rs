//! Follows a page as its reader would, in a shell in a scratch folder.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use tempfile::TempDir;

use super::{
    page::{Block, Page, Step},
    transcript,
};
use crate::rig::*;

/// Commands that are run again until they print what is shown, as a row, a revocation or traffic may come a moment later.
const REPEATABLE: [&str; 4] = ["toolweir audit ", "toolweir status", "toolweir tools list", "toolweir fault run"];
/// Commands that keep their terminal.
const LONG_RUNNING: [&str; 3] = ["toolweir demo", "toolweir serve", "toolweir audit tail"];
const MCP: &str = "http://127.0.0.1:8800";
const ADMIN: &str = "http://127.0.0.1:8801";
const LAB: &str = "http://127.0.0.1:8810";

/// All that a test does otherwise than the page says, apart from using free ports on loopback.
#[derive(Default)]
pub struct Adaptations {
    /// A `console` block that sets up what the page takes its reader to have.
    pub before: &'static str,
    /// Text in commands and files, and what stands in for it.
    pub swaps: &'static [(&'static str, &'static str)],
    /// Commands, and why not.
    pub not_run: &'static [(&'static str, &'static str)],
    /// The starts of commands whose counts depend on timing.
    pub counts_vary: &'static [&'static str],
    /// A `console` block that checks what the page promises and does not show.
    pub after: &'static str,
}

impl Adaptations {
    pub async fn follow(self, name: &str) {
        let blocks = Page::read(name).blocks;
        for (text, _) in self.swaps.iter().chain(self.not_run) {
            assert!(blocks.iter().any(|block| block.text.contains(text)), "{name} no longer has {text:?}");
        }
        let [before, after] =
            [self.before, self.after].map(|text| Block { language: "console".into(), text: text.into() });
        let mut reader = Reader::new(self);
        for block in [before].into_iter().chain(blocks).chain([after]) {
            match (block.steps(), block.file_name()) {
                (None, Some(file)) => reader.save(file, &block.text).await,
                (None, None) => panic!("{name} has a block that is neither commands nor a named file:\n{}", block.text),
                (Some(steps), _) => {
                    for step in steps {
                        reader.take(&step).await;
                    }
                }
            }
        }
    }
}

struct Reader {
    // Declared first, so that they end before their folder goes.
    jobs: Vec<Process>,
    home: TempDir,
    walk: Adaptations,
    /// The page's addresses and audit ids, and the real ones.
    real: Vec<(String, String)>,
}

impl Reader {
    fn new(walk: Adaptations) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join(".variables"), "").unwrap();
        Self { jobs: Vec::new(), home, walk, real: Vec::new() }
    }

    async fn take(&mut self, Step { command, shown }: &Step) {
        let (command, comment) = command.split_once(" # ").unwrap_or((command, ""));
        let command = command.trim();
        if let Some((_, why)) = self.walk.not_run.iter().find(|(skipped, _)| *skipped == command) {
            return println!("not run, because {why}: {command}");
        }
        let line = self.adapt(command);
        assert!(!line.contains("https://"), "this needs a swap, to stay on loopback: {line}");
        println!("$ {line}");
        let is_endless = LONG_RUNNING.iter().any(|start| line.starts_with(start)) && !line.ends_with("--once");
        if is_endless || line.ends_with(" &") {
            return self.start(line.trim_end_matches(" &")).await;
        }
        let code = comment.strip_prefix("exits ").map_or(0, |code| code.parse().unwrap());
        let starts_with = |starts: &[&str]| starts.iter().any(|start| command.starts_with(start));
        let began = Instant::now();
        let ids = loop {
            let output = self.run(&line).await;
            let printed = self.as_on_the_page(&output.stdout);
            let shown = if shown.is_empty() { "…" } else { shown };
            match transcript::compare(shown, &printed, starts_with(self.walk.counts_vary)) {
                Some(ids) if output.code == code => break ids,
                _ if starts_with(&REPEATABLE) && began.elapsed() < PATIENCE => sleep_ms(100).await,
                _ => panic!("$ {line}\nThe page has exit {code}:\n{shown}\nIt gave exit {}:\n{printed}", output.code),
            }
        };
        self.real.extend(ids);
        self.settle().await;
    }

    async fn start(&mut self, line: &str) {
        let is = |name: &str| line.starts_with(&format!("toolweir {name}"));
        if is("serve") {
            self.save("toolweir.toml", "server.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'").await;
        }
        let exec = if is("") { "exec " } else { "" };
        let options = if is("lab") { " --listen 127.0.0.1:0" } else { "" };
        let job = Process::spawn(self.shell(&format!("{exec}{line}{options}")));
        let mut addresses = Vec::new();
        if is("lab") {
            addresses = vec![(LAB, "lab servers:")];
        } else if is("serve") {
            addresses = vec![(MCP, "MCP endpoint:"), (ADMIN, "admin API:")];
        } else if is("demo") {
            self.run(&format!("cd {}", job.wait_for_log("  cd ").await)).await.success();
            addresses = vec![(MCP, "  Endpoint  "), (ADMIN, "  Admin API ")];
        } else if is("audit tail") {
            job.wait_for_log("Waiting for new rows").await;
        }
        for (usual, label) in addresses {
            self.real.push((usual.into(), job.origin_after(label).await));
        }
        self.jobs.push(job);
    }

    async fn save(&self, name: &str, text: &str) {
        let here = self.folder().await.join(name);
        let users = self.home.path().join(".config/toolweir").join(name);
        let path = if users.exists() { users } else { here };
        let mut text = self.adapt(text);
        if let Ok(old) = fs::read_to_string(&path) {
            text = Setup::parse(&old).toml(&text).text();
        }
        fs::write(path.with_extension("draft"), text).unwrap();
        fs::rename(path.with_extension("draft"), path).unwrap();
        self.settle().await;
    }

    /// Waits until a running gateway has taken up its file, as it will have before a person has typed the next command.
    async fn settle(&self) {
        if !self.real.iter().any(|(usual, _)| usual == MCP) {
            return;
        }
        // A file is invalid until the secrets that it names are set.
        let Value::String(digest) = self.run("toolweir validate --json").await.json()["digest"].take() else { return };
        until("the reload", async || self.run("toolweir status").await.stdout.contains(&digest)).await;
    }

    fn adapt(&self, text: &str) -> String {
        let text = self.walk.swaps.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        for usual in [MCP, ADMIN, LAB].into_iter().filter(|usual| text.contains(usual)) {
            assert!(self.real.iter().any(|(known, _)| known == usual), "this test started nothing for {usual}");
        }
        self.real.iter().fold(text, |text, (shown, real)| text.replace(shown, real))
    }

    fn as_on_the_page(&self, printed: &str) -> String {
        let addresses = self.real.iter().filter(|(usual, _)| usual.starts_with("http"));
        addresses.fold(printed.to_owned(), |text, (usual, real)| text.replace(real, usual))
    }

    async fn folder(&self) -> PathBuf {
        self.run("pwd").await.success().trim_end().into()
    }

    /// Runs a line to its end, and keeps its variables and folder for the next.
    async fn run(&self, line: &str) -> Output {
        run(self.shell(&format!("trap 'export PWD; export -p > ~/.draft; mv ~/.draft ~/.variables' EXIT\n{line}")))
            .await
    }

    fn shell(&self, line: &str) -> Command {
        let home = self.home.path();
        let binaries = Path::new(env!("CARGO_BIN_EXE_toolweir")).parent().unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(format!("exec 2>&1 < /dev/null; . ~/.variables; cd \"$PWD\"\n{line}"));
        shell.current_dir(home).env_clear().env("HOME", home).env("TMPDIR", home);
        shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        shell
    }
}
