//! What holds for every page: its links resolve, and the product accepts its commands and files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use rollout::{check::Checklist, experiment::Experiment};

use super::page::{Block, Page, root};
use crate::rig::*;

/// Text that starts like a command and is none.
const NOT_COMMANDS: [&str; 2] = ["toolweir journal", "toolweir audit format 1"];

#[track_caller]
fn assert_none(mistakes: Vec<String>) {
    assert!(mistakes.is_empty(), "\n{}", mistakes.join("\n"));
}

#[test]
fn links_resolve_and_the_readme_leads_to_every_page() {
    let pages = Page::all();
    let readme = Page::read("README.md");
    let mut mistakes = Vec::new();
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || Page::read(target).anchors.iter().any(|it| it == anchor)) {
                mistakes.push(format!("{}: {link} leads nowhere", page.name));
            }
        }
        if page.name.starts_with("docs/") && !readme.links.contains(&page.name) {
            mistakes.push(format!("README.md has no link to {}", page.name));
        }
    }
    assert_none(mistakes);
}

async fn help(words: &[String]) -> Output {
    let mut command = toolweir(root(), &[]);
    command.args(words).arg("--help");
    run(command).await
}

async fn subcommands(words: &[String]) -> Vec<String> {
    let help = help(words).await;
    let rows = help.success().lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|row| !row.is_empty());
    rows.filter_map(|row| row.split_whitespace().next()).filter(|name| *name != "help").map(Into::into).collect()
}

#[tokio::test]
async fn every_command_is_in_the_table_of_commands() {
    let page = fs::read_to_string(root().join("docs/commands.md")).unwrap();
    // A row's first cell is such as "`key create`, `list`, `show`".
    let mut listed = BTreeSet::new();
    for cell in page.lines().filter_map(|row| row.strip_prefix("| `")?.split(" |").next()) {
        let mut names = cell.split('`').step_by(2).map(|name| name.split(' ').collect::<Vec<_>>());
        let first = names.next().unwrap();
        listed.extend([first[0].to_owned(), first[..first.len().min(2)].join(" ")]);
        listed.extend(names.flat_map(|name| [name[0].to_owned(), format!("{} {}", first[0], name[name.len() - 1])]));
    }
    let commands = subcommands(&[]).await;
    let mut missing = Vec::new();
    assert!(commands.contains(&"serve".into()));
    for command in commands {
        missing.extend(subcommands(std::slice::from_ref(&command)).await.iter().map(|it| format!("{command} {it}")));
        missing.push(command);
    }
    missing.retain(|name| !listed.contains(name));
    assert_none(missing);
}

/// The arguments of each `toolweir` in a shell's line, up to any `--`.
fn invocations(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let is_end = |word: &String| ["|", "||", "&&", "&", "<", ">", ">>", "2>", "--", "do"].contains(&&**word);
    let commands =
        words.split(is_end).map(|words| words.iter().skip_while(|word| word.contains('=') || *word == "sudo"));
    let ours = commands.filter_map(|mut words| ["toolweir", "./toolweir"].contains(&&**words.next()?).then_some(words));
    ours.map(|words| words.cloned().collect()).collect()
}

/// In prose, a command ends at a placeholder such as `FILE`.
fn as_far_as_literal(mut words: Vec<String>) -> Vec<String> {
    let is_placeholder = |word: &String| word.starts_with(|c: char| c.is_uppercase() || "[…".contains(c));
    words.truncate(words.iter().position(is_placeholder).unwrap_or(words.len()));
    words
}

/// With `--help` at its end, a line's commands, options and values are parsed and nothing is run. That misses only a
/// required argument that is left out, and options that conflict.
#[tokio::test]
async fn the_parser_accepts_every_command_line() {
    let commands = subcommands(&[]).await;
    let mut lines = BTreeMap::new();
    for page in Page::all() {
        for step in page.blocks.iter().filter_map(Block::steps).flatten() {
            lines.extend(invocations(&step.command).into_iter().map(|words| (words, (page.name.clone(), false))));
        }
        for code in page.inline_code.iter().filter(|code| !NOT_COMMANDS.contains(&code.as_str())) {
            // Prose often leaves the program's name out.
            let is_bare = code.split_once(' ').is_some_and(|(first, _)| commands.iter().any(|it| it == first));
            let line = if is_bare && !code.contains('=') { format!("toolweir {code}") } else { code.clone() };
            for words in invocations(&line) {
                lines.entry(as_far_as_literal(words)).or_insert((page.name.clone(), true));
            }
        }
    }
    assert!(lines.keys().any(|words| words == &["serve"]), "the pages' commands were not found");
    let mut mistakes = Vec::new();
    for (words, (page, is_prose)) in lines {
        let Output { code, stderr, .. } = help(&words).await;
        if code != 0 && !(is_prose && stderr.contains("a value is required")) {
            mistakes.push(format!("{page}: toolweir {}: {}", words.join(" "), stderr.lines().next().unwrap()));
        }
    }
    assert_none(mistakes);
}

/// What the pages' excerpts of a configuration refer to.
const AROUND_SETTINGS: &str = "
    server.public_url = 'https://mcp.example.com/mcp'
    admin.token = { env = 'TOOLWEIR_ADMIN_TOKEN' }
    grants.github-read.upstreams = '*'
    grants.github-write.upstreams = '*'
    grants.files.upstreams = '*'";

async fn check_settings(folder: &Path, text: &str) -> Result<(), String> {
    let text = text.replace("sha256:…", &format!("sha256:{}", "0".repeat(64)));
    text.parse::<toml_edit::DocumentMut>().map_err(|error| error.to_string())?;
    let whole = Setup::parse(AROUND_SETTINGS).toml(&text).set("server", "data_dir = 'data'");
    fs::write(folder.join("toolweir.toml"), whole.text()).unwrap();
    let output = run(toolweir(folder, &["validate", "--no-secrets"])).await;
    if output.code == 0 { Ok(()) } else { Err(output.stderr) }
}

/// Makes an excerpt a whole checklist.
fn as_checklist(text: &str) -> String {
    let nested = text.replace('\n', "\n    ");
    match text.split(':').next() {
        Some("expect") => format!("trust:\n  - call: tool\n    {nested}"),
        Some("answers") => format!("behaviour:\n  - name: test\n    steps: [{{ call: tool }}]\n    {nested}"),
        Some("keys") => text.into(),
        _ => format!("keys: {{ agent: {{ env: PATH }} }}\n{text}"),
    }
}

#[tokio::test]
async fn every_file_that_a_page_shows_is_valid() {
    let folder = tempfile::tempdir().unwrap();
    let mut mistakes = Vec::new();
    let saved = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    saved("toolweir.lock", r#"{"version": 1, "upstreams": {}}"#);
    saved("agent.key", "key");
    saved("ada.token", "token");
    let mut pages = Page::all();
    let example = Block { language: "toml".into(), text: include_str!("../../examples/production.toml").into() };
    pages.push(Page { name: "examples/production.toml".into(), blocks: vec![example], ..Page::default() });
    for page in pages {
        for Block { language, text } in &page.blocks {
            let checked = match &**language {
                "toml" if text.contains("[[phase]]") => {
                    Experiment::load(&saved("experiment.toml", text)).map(drop).map_err(|error| error.to_string())
                }
                "toml" => check_settings(folder.path(), text).await,
                "yaml" if page.name == "docs/check.md" => Checklist::load(&saved("list.yaml", &as_checklist(text)))
                    .map(drop)
                    .map_err(|error| error.to_string()),
                "json" => text.parse::<Value>().map(drop).map_err(|error| error.to_string()),
                _ => Ok(()),
            };
            mistakes.extend(checked.err().map(|error| format!("{}:\n{text}{error}", page.name)));
        }
    }
    assert_none(mistakes);
}
