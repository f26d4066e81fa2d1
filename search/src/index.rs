//! One list of tools, by the terms in their definitions.

use foldhash::HashMap;
use mcp::{Document, Node};

use crate::words::{each_word, term};

/// How fast a term's further occurrences count for less: BM25's k1.
const SATURATION: f32 = 1.2;

/// A tool, as a [`Builder`] is given it.
pub struct Tool<'a> {
    pub upstream: &'a str,
    /// The upstream's own name for it.
    pub name: &'a str,
    /// The name that it is called by.
    pub exposed: &'a str,
    /// Raw JSON.
    pub definition: &'a str,
}

/// A part of a definition, and how much its words count.
struct Field {
    weight: f32,
    /// How much a long text lowers the weight of each word: BM25's b.
    dilution: f32,
    /// In terms. It is fixed, so that scores compare across indexes and no tool's depends on another's text.
    usual_length: f32,
    max_bytes: usize,
}

const NAME: Field = Field { weight: 2.5, dilution: 0.6, usual_length: 3.0, max_bytes: 256 };
const UPSTREAM: Field = Field { weight: 1.0, dilution: 0.0, usual_length: 1.0, max_bytes: 64 };
const TITLE: Field = Field { weight: 1.5, dilution: 0.6, usual_length: 4.0, max_bytes: 256 };
const SUMMARY: Field = Field { weight: 1.0, dilution: 0.45, usual_length: 10.0, max_bytes: 400 };
const DETAILS: Field = Field { weight: 0.4, dilution: 0.6, usual_length: 30.0, max_bytes: 2000 };
const ARGUMENTS: Field = Field { weight: 0.2, dilution: 0.6, usual_length: 30.0, max_bytes: 2000 };

/// The tools are numbered in the order in which they were given.
pub struct Index {
    /// In the order of their texts.
    terms: Vec<Term>,
    /// Each tool's exposed name and its upstream's own.
    names: Vec<[Box<str>; 2]>,
    /// Both names in lower case, in order, with the tool's number.
    by_name: Vec<(Box<str>, u32)>,
}

pub(crate) struct Term {
    pub text: Box<str>,
    pub postings: Box<[Posting]>,
}

/// One tool's use of a term.
pub(crate) struct Posting {
    pub tool: u32,
    /// From 0 to 1.
    pub weight: f32,
}

impl Index {
    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    /// The terms that start with `prefix`, in order, so that one which equals it is the first.
    pub(crate) fn terms_from<'s>(&'s self, prefix: &str) -> impl Iterator<Item = &'s Term> {
        let start = self.terms.partition_point(|term| &*term.text < prefix);
        self.terms[start..].iter().take_while(move |term| term.text.starts_with(prefix))
    }

    pub(crate) fn term(&self, text: &str) -> Option<&Term> {
        self.terms_from(text).next().filter(|term| &*term.text == text)
    }

    /// The tools of which one name is `lower` in some letter case.
    pub(crate) fn named(&self, lower: &str) -> impl Iterator<Item = usize> {
        let start = self.by_name.partition_point(|(name, _)| &**name < lower);
        self.by_name[start..].iter().take_while(move |(name, _)| &**name == lower).map(|(_, tool)| *tool as usize)
    }

    /// The exposed name, and the upstream's own.
    pub(crate) fn names_of(&self, tool: usize) -> [&str; 2] {
        self.names[tool].each_ref().map(|name| &**name)
    }
}

/// Makes an [`Index`].
#[derive(Default)]
pub struct Builder {
    names: Vec<[Box<str>; 2]>,
    /// Stemming is slow, and most words come again.
    by_word: HashMap<Box<str>, Option<usize>>,
    by_term: HashMap<Box<str>, usize>,
    /// For each term. The weights are plain sums until the end.
    postings: Vec<Vec<Posting>>,
}

impl Builder {
    pub fn add(&mut self, tool: &Tool<'_>) {
        let number = self.names.len() as u32;
        self.names.push([tool.exposed.into(), tool.name.into()]);
        self.read(number, &UPSTREAM, tool.upstream);
        let alias = tool.exposed.strip_prefix(tool.upstream).and_then(|rest| rest.strip_prefix("__"));
        self.read(number, &NAME, tool.name);
        if let Some(alias) = alias.filter(|alias| !is_spelling_of(alias, tool.name)) {
            self.read(number, &NAME, alias);
        }
        let opens = |depth, name: &str| {
            matches!((depth, name), (1, "annotations" | "inputSchema") | (2, "properties") | (3, _))
        };
        let Ok(document) = Document::parse(tool.definition, opens) else { return };
        let root = document.root();
        let title = root.text_of("title").or_else(|| root.get("annotations")?.text_of("title"));
        self.read(number, &TITLE, &title.unwrap_or_default());
        let description = root.text_of("description").unwrap_or_default();
        let (summary, details) = split_summary(description.trim_start());
        self.read(number, &SUMMARY, summary);
        self.read(number, &DETAILS, details);
        self.read(number, &ARGUMENTS, &argument_text(root.at(&["inputSchema", "properties"])));
    }

    fn read(&mut self, tool: u32, field: &Field, text: &str) {
        let mut terms = Vec::new();
        each_word(&text[..text.floor_char_boundary(field.max_bytes)], |word| terms.extend(self.number_of(word)));
        let weight = field.weight / (1.0 - field.dilution + field.dilution * terms.len() as f32 / field.usual_length);
        for term in terms {
            match self.postings[term].last_mut().filter(|last| last.tool == tool) {
                Some(last) => last.weight += weight,
                None => self.postings[term].push(Posting { tool, weight }),
            }
        }
    }

    fn number_of(&mut self, word: &str) -> Option<usize> {
        if let Some(known) = self.by_word.get(word) {
            return *known;
        }
        let number = term(word).map(|term| {
            *self.by_term.entry(term.into()).or_insert_with(|| {
                self.postings.push(Vec::new());
                self.postings.len() - 1
            })
        });
        self.by_word.insert(word.into(), number);
        number
    }

    pub fn finish(mut self) -> Index {
        for posting in self.postings.iter_mut().flatten() {
            posting.weight /= posting.weight + SATURATION;
        }
        let term =
            |(text, number): (_, usize)| Term { text, postings: std::mem::take(&mut self.postings[number]).into() };
        let mut terms: Vec<_> = self.by_term.into_iter().map(term).collect();
        terms.sort_unstable_by(|a, b| a.text.cmp(&b.text));
        let mut by_name = Vec::new();
        for (number, names) in (0..).zip(&self.names) {
            by_name.extend(names.iter().map(|name| (name.to_lowercase().into(), number)));
        }
        by_name.sort_unstable();
        Index { terms, names: self.names, by_name }
    }
}

/// Whether `alias` is only `name` made legal: other punctuation, perhaps cut short, with a digest at its end.
fn is_spelling_of(alias: &str, name: &str) -> bool {
    let stem = alias.rsplit_once('_').map_or(alias, |(stem, _)| stem);
    let letters = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    alias == name || letters(name).starts_with(&letters(stem))
}

/// The first paragraph says what a tool does, and the rest how.
fn split_summary(description: &str) -> (&str, &str) {
    let start = &description[..description.floor_char_boundary(SUMMARY.max_bytes)];
    let cut = || start.rfind(' ').filter(|_| start.len() < description.len());
    description.split_at(start.find("\n\n").or_else(|| start.find("\r\n\r\n")).or_else(cut).unwrap_or(start.len()))
}

/// The names of the arguments, then what they may be. A tool with many uses often lists them in an `enum`.
fn argument_text(properties: Option<Node<'_>>) -> String {
    let properties = || properties.into_iter().flat_map(Node::children);
    let choices = properties().filter_map(|it| Some(it.get("enum")?.raw().into()));
    let descriptions = properties().filter_map(|it| it.text_of("description"));
    let mut text = String::new();
    for piece in properties().map(Node::name).chain(choices).chain(descriptions) {
        if text.len() >= ARGUMENTS.max_bytes {
            break;
        }
        text.extend([&piece[..piece.floor_char_boundary(ARGUMENTS.max_bytes)], " "]);
    }
    text
}
