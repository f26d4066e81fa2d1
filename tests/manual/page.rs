//! What a Markdown page holds.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    /// From the repository's root.
    pub name: String,
    pub blocks: Vec<Block>,
    pub inline_code: Vec<String>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

pub struct Block {
    /// Empty for an indented block.
    pub language: String,
    pub text: String,
}

/// A command line, and what the page says that it prints.
pub struct Step {
    pub command: String,
    pub shown: String,
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

impl Page {
    /// Those at the root, in `docs/`, and beside the benchmarks, the deployment files and the interoperability tests.
    pub fn all() -> Vec<Page> {
        let folders = ["", "docs", "bench", "deploy", "tests/interop"].map(|folder| root().join(folder));
        let files = folders.iter().flat_map(std::fs::read_dir).flatten().map(|entry| entry.unwrap().path());
        let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
        pages.map(|file| Page::read(file.strip_prefix(root()).unwrap())).collect()
    }

    pub fn read(name: impl AsRef<Path>) -> Page {
        let markdown = std::fs::read_to_string(root().join(&name)).unwrap();
        let mut page = Page { name: name.as_ref().display().to_string(), ..Page::default() };
        let mut text = String::new();
        let mut language = String::new();
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(CodeBlockKind::Indented)) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                    text = String::new();
                    language = name.to_string();
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Text(part) => text += &part,
                Event::Code(code) => {
                    text += &code;
                    page.inline_code.push(code.to_string());
                }
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.push(Block { language: std::mem::take(&mut language), text: text.clone() })
                }
                _ => {}
            }
        }
        page
    }

    pub fn path(&self) -> PathBuf {
        root().join(&self.name)
    }
}

/// As GitHub derives it.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

impl Block {
    /// `None` unless it is for a shell.
    pub fn steps(&self) -> Option<Vec<Step>> {
        let prompt = match &*self.language {
            "console" => "$ ",
            "sh" | "" => "",
            _ => return None,
        };
        let mut steps = Vec::new();
        for line in self.text.replace("\\\n", "").lines() {
            match (line.strip_prefix(prompt), steps.last_mut()) {
                (Some(command), _) => steps.push(Step { command: command.into(), shown: String::new() }),
                (None, Some(step)) => step.shown.extend([line, "\n"]),
                (None, None) => {}
            }
        }
        Some(steps)
    }

    /// The name that a first line such as `# toolweir.toml` gives it.
    pub fn file_name(&self) -> Option<&str> {
        self.text
            .lines()
            .next()?
            .strip_prefix("# ")
            .filter(|name| name.ends_with(&self.language) && !name.contains(' '))
    }
}
