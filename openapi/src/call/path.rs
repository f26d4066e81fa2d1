//! Arguments in a path. None can reach past the place that the template gives it.

use mcp::Node;
use percent_encoding::utf8_percent_encode;

use super::value::{self, Fault, RESERVED};
use crate::plan::{Argument, Place, Style, has_dot_segment};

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
