//! The settings of an upstream that is a REST API.

use super::{
    Secrets,
    field::{Field, Section},
};
use crate::{Globs, OpenApi, Operations, Rest};

/// Settings that are about speaking MCP.
const FOR_MCP: [&str; 3] = ["transport", "protocol", "forward_roots"];

pub(super) fn read(table: &Section) -> Option<Rest> {
    let Some(field) = table.get("openapi") else {
        let others = ["operations", "max_result"].into_iter().filter_map(|key| table.get(key));
        others.for_each(|field| field.error("is only for an upstream with an `openapi` description"));
        return None;
    };
    for field in FOR_MCP.into_iter().filter_map(|key| table.field.child(key)) {
        field.error("is only for an MCP server, and this upstream has an `openapi` description");
    }
    // Without its secret, a disabled upstream is still a REST API.
    let mut rest = Rest::new(location(&field.hidden()).unwrap_or(OpenApi::File("".into())));
    rest.operations = table.read("operations", operations);
    table.set("max_result", &mut rest.max_result, Field::size);
    Some(rest)
}

fn location(field: &Field) -> Option<OpenApi> {
    if field.is_table() || OpenApi::is_url(field.text()?) {
        return super::transport::url(field).map(|(url, _)| OpenApi::Url(url));
    }
    let path = field.path()?;
    // It decides which requests bear the credential, so no child may rewrite it.
    field.context.own_files.borrow_mut().read_only.insert(path.clone());
    if field.secrets == Secrets::Required && !path.is_file() {
        field.warn(format_args!("names {}, which is not a file", path.display()), || {
            Some("the upstream has no tools until it is there".into())
        });
    }
    Some(OpenApi::File(path))
}

fn operations(field: &Field) -> Option<Operations> {
    // A tag may have spaces and commas.
    let pattern = |field: &Field<'_>| match field.word()?.strip_prefix("tag:") {
        Some(tag) => field.check(Globs::check(tag)).map(|()| (true, tag.trim().to_owned())),
        None => field.pattern().map(|name| (false, name.to_owned())),
    };
    let patterns = field.list(pattern)?;
    let of = |tags| patterns.iter().filter(move |(is_tag, _)| *is_tag == tags).map(|(_, pattern)| pattern);
    Some(Operations { names: field.check(Globs::new(of(false)))?, tags: field.check(Globs::any_case(of(true)))? })
}
