//! Arguments in a path. None can reach past the place that the template gives it.

use http::Method;
use mcp::{Node, json};
use percent_encoding::{percent_decode_str, utf8_percent_encode};

use super::value::{self, Fault, RESERVED};
use crate::plan::{Api, Argument, Place, Style, has_dot_segment};

/// Adds the value to `out`.
pub(super) fn write(argument: &Argument, value: Node<'_>, out: &mut String) -> Result<(), Fault> {
    let spans_segments = argument.place == Place::Path { spans_segments: true };
    let named = || format!(";{}=", utf8_percent_encode(&argument.wire_name, RESERVED));
    value::opened(value, |value| {
        let mut texts = if argument.style == Style::Json { vec![value.raw().into()] } else { value::listed(value)? };
        // What comes first, what stands between the items, and whether an object's members are `name=value`.
        let (lead, between, explodes) = match argument.style {
            Style::Label { explodes } => (".".into(), if explodes { "." } else { "," }.into(), explodes),
            Style::Matrix { explodes: true } if value.is_object() => (";".into(), ";".into(), true),
            Style::Matrix { explodes } => (named(), if explodes { named() } else { ",".into() }, false),
            Style::Joined(delimiter) if delimiter != ',' => {
                texts = vec![value::joined(value, &texts, delimiter)?.into()];
                (String::new(), String::new(), false)
            }
            style => (String::new(), ",".to_owned(), style == Style::Exploded),
        };
        if texts.is_empty() {
            return Err("cannot be empty".into());
        }
        for (index, text) in texts.iter().enumerate() {
            if text.trim_matches(['/', '\\']).is_empty() || (spans_segments && text.split('/').any(str::is_empty)) {
                return Err("cannot be empty, or make an empty segment of the path".into());
            }
            if has_dot_segment(text) {
                return Err("cannot be `.` or `..`, or have such a segment".into());
            }
            out.push_str(match index {
                0 => &lead,
                _ if explodes && value.is_object() && index % 2 == 1 => "=",
                _ => &between,
            });
            for piece in utf8_percent_encode(text, RESERVED) {
                match piece {
                    "%2F" if spans_segments => out.push('/'),
                    _ if between == "." && !value.is_string() => out.push_str(&piece.replace('.', "%2E")),
                    _ => out.push_str(piece),
                }
            }
        }
        Ok(())
    })
}

/// Whether `written`, an argument as it stands in `path`, could take a request for `route` to another operation, for
/// which the caller may have no grant. It can by being the other's fixed segment, as `export` is in `/users/export`
/// beside `/users/{id}`, or through a `/`, which some servers take for one however it is written.
pub(super) fn leads_elsewhere(api: &Api, method: &Method, route: &str, path: &str, written: &str) -> bool {
    let value = percent_decode_str(written).decode_utf8_lossy();
    let has_slash = value.contains(['/', '\\']);
    if !has_slash && !api.segments.contains(&*json::fold_case(value)) {
        return false;
    }
    let segments = decoded_segments(path);
    let others = api.routes.iter().filter(|(other, template)| other == method && **template != *route);
    others.map(|(_, other)| other).any(|other| matches(other, &segments) && (has_slash || is_preferred(other, route)))
}

/// Of two templates that fit a path, servers take the one that first has a fixed segment where the other has none.
fn is_preferred(template: &str, to: &str) -> bool {
    let mut are_open =
        template.split('/').zip(to.split('/')).map(|(one, other)| (one.contains('{'), other.contains('{')));
    are_open.find(|(one, other)| one != other) == Some((false, true))
}

/// The segments of `path` as a server sees them that decodes before it routes.
fn decoded_segments(path: &str) -> Vec<String> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

/// Whether `template` stands for a path with these `segments`.
fn matches(template: &str, segments: &[String]) -> bool {
    let mut given = segments.iter();
    let fits = |expected: &str, segment: &String| match expected.split_once('{').zip(expected.rsplit_once('}')) {
        Some(((before, _), (_, after))) => segment.starts_with(before) && segment.ends_with(after),
        None => segment.eq_ignore_ascii_case(expected),
    };
    let mut expected = template.split('/').filter(|segment| !segment.is_empty());
    expected.all(|expected| given.next().is_some_and(|segment| fits(expected, segment))) && given.next().is_none()
}
