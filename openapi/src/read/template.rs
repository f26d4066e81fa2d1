//! An operation's path, as text and the inputs between it.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{
    input::{Input, Shape},
    source::Reason,
};
use crate::plan::{Piece, Place, Style, has_dot_segment};

const MAX_BYTES: usize = 2048;
/// What may not stand in a request's target as it is.
const ILLEGAL: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^').add(b'`').add(b'{').add(b'|').add(b'}');

/// The path and the query of `template`. A fragment only tells operations of one path apart, and is never sent.
pub(super) fn split(template: &str) -> (&str, &str) {
    let sent = template.split('#').next().unwrap_or_default();
    sent.split_once('?').unwrap_or((sent, ""))
}

/// A path that is fit to stand before the operations' own.
pub(super) fn base(path: &str) -> Option<String> {
    let is_plain = path.starts_with('/') && !path.starts_with("//") && !path.contains(['?', '#', '{']);
    (is_plain && path.len() <= MAX_BYTES && !has_dot_segment(path)).then(|| encoded(path.trim_end_matches('/')))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, ILLEGAL).to_string()
}

/// The pieces of the path and of the query, and the inputs that they name. These come from `declared` if it has them.
pub(super) fn read<'a>(
    template: &str,
    mut declared: Vec<Input<'a>>,
) -> Result<([Vec<Piece>; 2], Vec<Input<'a>>), Reason> {
    let (path, query) = split(template);
    if template.len() > MAX_BYTES {
        return Err(format!("its path is longer than {MAX_BYTES} bytes"));
    }
    if !path.starts_with('/') || has_dot_segment(path) {
        return Err("its path does not stay below the API's URL".into());
    }
    let mut inputs: Vec<Input<'a>> = Vec::new();
    let mut pieces_of = |mut rest: &str| {
        let mut pieces = Vec::new();
        while let Some((text, after)) = rest.split_once('{') {
            let (variable, after) = after.split_once('}').ok_or("its path has a `{` that is never closed")?;
            // Several frameworks mark one that takes the rest of the path, as `{+path}`, `{proxy+}` or `{*rest}`.
            let bare = variable.trim_matches(['+', '*']);
            let is_it = |input: &Input<'_>| input.wire_name == variable || input.wire_name == bare;
            let index = inputs.iter().position(is_it).unwrap_or_else(|| {
                let implied = || Input {
                    style: Style::Joined(','),
                    ..Input::new(bare.to_owned(), Place::Query, Shape::Text { is_list: false })
                };
                let input = declared.iter().position(is_it).map_or_else(implied, |index| declared.swap_remove(index));
                let spans_segments = bare != variable || input.place == Place::Path { spans_segments: true };
                inputs.push(Input { place: Place::Path { spans_segments }, is_required: true, ..input });
                inputs.len() - 1
            });
            pieces.extend([Piece::Text(encoded(text).into()), Piece::Argument(index)]);
            rest = after;
        }
        pieces.extend((!rest.is_empty()).then(|| Piece::Text(encoded(rest).into())));
        Ok::<_, Reason>(pieces)
    };
    Ok(([pieces_of(path)?, pieces_of(query)?], inputs))
}
