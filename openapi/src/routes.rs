//! The paths of all operations, served or not. A caller may have no grant for the one that an argument would lead to.

use std::{borrow::Cow, ops::Range};

use foldhash::HashSet;
use http::Method;
use mcp::json::fold_case;
use percent_encoding::percent_decode_str;

/// All its text has its case folded.
#[derive(Debug, Default)]
pub(crate) struct Routes {
    all: Vec<Route>,
    /// The segments without a variable.
    fixed: HashSet<Box<str>>,
    /// Those with both text and variables, such as `{id}.csv`.
    mixed: HashSet<Box<str>>,
}

#[derive(Debug)]
struct Route {
    method: Method,
    template: Box<str>,
    /// What the variable at its end may be, if the description lists that.
    endings: Vec<String>,
}

impl Routes {
    pub fn add(&mut self, method: &Method, template: &str, endings: &[Cow<'_, str>]) {
        let template: Box<str> = fold_case(template).into();
        for segment in template.split('/').filter(|segment| precision(segment) > 0) {
            if segment.contains('{') { &mut self.mixed } else { &mut self.fixed }.insert(segment.into());
        }
        let endings = endings.iter().map(|ending| fold_case(&**ending).into()).collect();
        self.all.push(Route { method: method.clone(), template, endings });
    }

    /// Whether the argument at `place` in `path` could take a request for `route` to another operation. It can by making
    /// the other's segment, as `export` does in `/users/{id}` beside `/users/export`, or through a `/`, which some
    /// servers take for one however it is written.
    pub fn lead_elsewhere(&self, method: &Method, route: &str, path: &str, place: Range<usize>) -> bool {
        let start = path[..place.start].rfind('/').map_or(0, |slash| slash + 1);
        let end = path[place.end..].find('/').map_or(path.len(), |slash| place.end + slash);
        let segment = as_routed(&path[start..end]);
        let has_slash = segment.contains(['/', '\\']);
        if !has_slash && !self.fixed.contains(&*segment) && !self.mixed.iter().any(|it| fits(it, &segment)) {
            return false;
        }
        let (route, path) = (fold_case(route), as_routed(path));
        let segments: Vec<_> = path.split(['/', '\\']).filter(|segment| !segment.is_empty()).collect();
        let mut others = self.all.iter().filter(|other| other.method == method && *other.template != *route);
        others.any(|other| other.stands_for(&segments) && (has_slash || is_preferred(&other.template, &route)))
    }
}

impl Route {
    fn stands_for(&self, segments: &[&str]) -> bool {
        let mut given = segments.iter();
        let mut expected = self.template.split('/').filter(|segment| !segment.is_empty());
        let ends_with = |ending: &String| segments.last().is_some_and(|last| last.ends_with(ending.as_str()));
        expected.all(|expected| given.next().is_some_and(|segment| fits(expected, segment)))
            && given.next().is_none()
            && (self.endings.is_empty() || self.endings.iter().any(ends_with))
    }
}

/// As a server sees it that decodes before it routes, and ignores letter case.
fn as_routed(text: &str) -> Cow<'_, str> {
    fold_case(percent_decode_str(text).decode_utf8_lossy())
}

/// The texts of a template's segment: before, between and after its variables.
fn texts(segment: &str) -> impl DoubleEndedIterator<Item = &str> {
    segment.split('{').map(|piece| piece.split_once('}').map_or(piece, |(_, text)| text))
}

fn fits(expected: &str, segment: &str) -> bool {
    let mut texts = texts(expected);
    let (first, Some(last)) = (texts.next().unwrap_or_default(), texts.next_back()) else { return segment == expected };
    let inner = segment.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| texts.try_fold(inner, |rest, text| Some(rest.split_once(text)?.1))).is_some()
}

/// How much of a segment its template fixes. A range is one value: `{base}...{head}` only spells out `{basehead}`.
fn precision(segment: &str) -> usize {
    if segment.contains('{') { texts(segment).filter(|text| *text != "...").map(str::len).sum() } else { usize::MAX }
}

/// Of two templates that fit a path, servers take the one that is first more precise.
fn is_preferred(template: &str, to: &str) -> bool {
    let mut precisions = template.split('/').map(precision).zip(to.split('/').map(precision));
    precisions.find(|(one, other)| one != other).is_some_and(|(one, other)| one > other)
}
