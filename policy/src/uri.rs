//! Resource patterns. An upstream decodes and resolves a URI before it reads it, so a grant must
//! hold for where the URI leads as well as for how it is written.

use std::sync::OnceLock;

use config::Globs;
use percent_encoding::percent_decode_str;

use crate::{
    Verdict,
    path::{has_parent_segment, is_padding},
};

/// No upstream decodes more often. A URI that is still encoded after that is refused.
const MAX_DECODINGS: usize = 4;

#[derive(Debug)]
pub(crate) struct Resources {
    include: Globs,
    except: Globs,
    /// `except` for resolved URIs, in any case as on some file systems. Most grants never need it.
    resolved_except: OnceLock<Globs>,
    everything: bool,
    /// Whether the patterns speak of queries or fragments.
    queries: bool,
}

impl Resources {
    pub fn new(include: &Globs, except: &Globs) -> Self {
        Self {
            everything: include.patterns().iter().any(|pattern| pattern == "*"),
            queries: include.patterns().iter().any(|pattern| pattern.contains(['?', '#'])),
            include: include.clone(),
            except: except.clone(),
            resolved_except: OnceLock::new(),
        }
    }

    pub fn covers(&self, uri: &str) -> Verdict {
        if self.everything && self.except.is_empty() {
            return Verdict::Allows;
        }
        // `key.pem?.md` must not pass for `*.md`.
        if !self.include.matches(uri) || !(self.queries || self.include.matches(without_query(uri))) {
            return Verdict::NotCovered;
        }
        match decode(uri).filter(|_| !has_parent_segment(uri)) {
            Some(decoded) if self.excepts(uri, &decoded) => Verdict::Excepted,
            Some(_) => Verdict::Allows,
            None => Verdict::UnsafeUri,
        }
    }

    /// Compares the fixed text at both ends. It errs toward listing: each read is decided on its own.
    pub fn covers_template(&self, template: &str) -> bool {
        if !template.contains('{') {
            return self.covers(template) == Verdict::Allows;
        }
        let (head, tail) = fixed_ends(template, &['{', '}']);
        let overlaps = |pattern: &String| {
            let (start, end) = fixed_ends(pattern, &['*', '?', '[', ']', '{', '}', '\\']);
            (head.starts_with(start) || start.starts_with(head)) && (tail.ends_with(end) || end.ends_with(tail))
        };
        self.include.patterns().iter().any(overlaps) && !self.except.matches(template)
    }

    fn excepts(&self, uri: &str, decoded: &str) -> bool {
        if self.except.is_empty() {
            return false;
        }
        let resolved = self.resolved_except.get_or_init(|| {
            let spellings = self.except.patterns().iter().flat_map(|pattern| {
                let decoded = decode(pattern).filter(|decoded| decoded != pattern && Globs::new([decoded]).is_ok());
                [Some(pattern.clone()), decoded.map(|decoded| resolve(&decoded))]
            });
            Globs::any_case(spellings.flatten()).unwrap_or_else(|_| Globs::any())
        });
        let path = decode(without_query(uri)).unwrap_or_default();
        [uri, decoded, &path, without_query(decoded)].into_iter().any(|spelling| {
            let plain = resolve(spelling);
            resolved.matches(spelling) || resolved.matches(&plain) || resolved.matches(&(plain + "/"))
        })
    }
}

fn without_query(uri: &str) -> &str {
    uri.split(['?', '#']).next().unwrap_or_default()
}

fn fixed_ends<'a>(text: &'a str, special: &[char]) -> (&'a str, &'a str) {
    (text.split(special).next().unwrap_or_default(), text.rsplit(special).next().unwrap_or_default())
}

/// Without percent-encoding, and without the tabs and line breaks that URL parsers drop.
/// `None` for a NUL, at which a path may be cut short.
fn decode(uri: &str) -> Option<String> {
    let mut text = uri.to_owned();
    for _ in 0..=MAX_DECODINGS {
        text.retain(|c| !matches!(c, '\t' | '\n' | '\r'));
        let decoded = percent_decode_str(&text).decode_utf8_lossy();
        if decoded == text {
            return (!text.contains('\0')).then_some(text);
        }
        text = decoded.into_owned();
    }
    None
}

/// Without `.` and empty segments, and with one spelling for a local file.
fn resolve(uri: &str) -> String {
    let uri = uri.trim_matches(is_padding).replace('\\', "/");
    let (scheme, rest) = uri.split_at(uri.find(':').map_or(0, |colon| colon + 1));
    let mut segments: Vec<&str> = rest.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    let slashes = if scheme.eq_ignore_ascii_case("file:") {
        if segments.first().is_some_and(|host| host.eq_ignore_ascii_case("localhost")) {
            segments.remove(0);
        }
        "///"
    } else {
        &rest[..(rest.len() - rest.trim_start_matches('/').len()).min(3)]
    };
    format!("{scheme}{slashes}{}", segments.join("/"))
}
