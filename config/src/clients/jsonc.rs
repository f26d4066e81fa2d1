//! JSON with comments and trailing commas.

use std::path::Path;

use jsonc_parser::{ParseOptions, cst::CstRootNode};

use crate::{Error, files::BOM};

/// Parses a client's file, keeping its layout. Errors give a place and never quote the file, which holds tokens.
pub(super) fn parse(path: &Path, text: &str) -> Result<CstRootNode, Error> {
    CstRootNode::parse(text.trim_start_matches(BOM), &ParseOptions::default()).map_err(|error| {
        let place = format!("{}:{}:{}", path.display(), error.line_display(), error.column_display());
        Error::Refused(format!("{place} is not valid JSON: {}", error.kind()))
    })
}
