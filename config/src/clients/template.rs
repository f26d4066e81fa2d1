//! Text with references in it, as clients write values.

use std::path::PathBuf;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Part {
    Text(String),
    Variable {
        name: String,
        default: Option<String>,
    },
    File(PathBuf),
    /// A value that the user must supply, by id: what VS Code would ask for, or a reference that cannot be resolved.
    Input(String),
}

/// A value as literal text and references. No `Text` part is empty or next to another.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Template(Vec<Part>);

impl Template {
    pub fn text(text: impl Into<String>) -> Self {
        [Part::Text(text.into())].into_iter().collect()
    }

    pub fn variable(prefix: &str, name: &str) -> Self {
        [Part::Text(prefix.into()), Part::Variable { name: name.into(), default: None }].into_iter().collect()
    }

    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// The text, if it has no reference.
    pub fn literal(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The text with its references left out.
    pub fn literal_text(&self) -> String {
        self.0.iter().filter_map(|part| if let Part::Text(text) = part { Some(&**text) } else { None }).collect()
    }

    /// The prefix and the variable, if that is all there is.
    pub fn as_variable(&self) -> Option<(&str, &str)> {
        match self.parts() {
            [Part::Variable { name, default: None }] => Some(("", name)),
            [Part::Text(prefix), Part::Variable { name, default: None }] => Some((prefix, name)),
            _ => None,
        }
    }
}

impl FromIterator<Part> for Template {
    fn from_iter<Parts: IntoIterator<Item = Part>>(parts: Parts) -> Self {
        let mut joined = Vec::new();
        for part in parts {
            match (joined.last_mut(), part) {
                (_, Part::Text(text)) if text.is_empty() => {}
                (Some(Part::Text(last)), Part::Text(text)) => last.push_str(&text),
                (_, part) => joined.push(part),
            }
        }
        Self(joined)
    }
}

/// How one server is reached, in terms that every client and toolweir share.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Server {
    Http { url: Template, headers: Vec<(String, Template)>, sse: bool },
    Stdio { command: String, args: Vec<Template>, env: Vec<(String, Template)>, cwd: Option<PathBuf> },
}

pub(super) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
}
