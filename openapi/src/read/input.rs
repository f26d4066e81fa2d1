//! An operation's inputs, before they have names and a schema as a tool's arguments.

use std::borrow::Cow;

use mcp::Node;

use super::source::{Source, flag};
use crate::plan::{Place, Style};

pub(super) struct Input<'a> {
    pub wire_name: Cow<'a, str>,
    pub place: Place,
    pub style: Style,
    pub is_required: bool,
    pub shape: Shape<'a>,
    pub description: Option<Cow<'a, str>>,
}

/// What an input's schema is made from.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    Schema(Node<'a>),
    Anything,
    Object,
    Text { is_list: bool },
    Base64 { is_list: bool },
}

impl<'a> Input<'a> {
    /// An optional one, without a description.
    pub fn new(wire_name: impl Into<Cow<'a, str>>, place: Place, shape: Shape<'a>) -> Self {
        Self {
            wire_name: wire_name.into(),
            place,
            style: Style::Repeated,
            is_required: false,
            shape,
            description: None,
        }
    }
}

/// The style of a parameter or of a form's field. `is_pair` is for a place where each value has its name before it.
pub(super) fn style_of<'a>(source: &Source<'a>, node: Node<'a>, is_pair: bool) -> Style {
    let stated = source.text(node, if source.is_swagger { "collectionFormat" } else { "style" });
    let is_form = stated.as_deref().map_or(is_pair && !source.is_swagger, |style| matches!(style, "form" | "multi"));
    let explodes = flag(node, "explode").unwrap_or(is_form);
    match stated.as_deref() {
        Some("deepObject") if is_pair => Style::Deep,
        Some("label") if !is_pair => Style::Label { explodes },
        Some("matrix") if !is_pair => Style::Matrix { explodes },
        _ if explodes => Style::Exploded,
        Some("spaceDelimited" | "ssv") => Style::Joined(' '),
        Some("pipeDelimited" | "pipes") => Style::Joined('|'),
        Some("tsv") => Style::Joined('\t'),
        _ => Style::Joined(','),
    }
}
