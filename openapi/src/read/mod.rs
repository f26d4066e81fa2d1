//! Reads a description: finds its operations, names them, and makes a tool of each that was chosen.

mod body;
mod input;
mod names;
mod parameters;
mod prose;
mod schema;
mod servers;
mod source;
mod template;
mod text;
mod tool;

use std::borrow::Cow;

use foldhash::HashSet;
use http::Method;
use mcp::Node;

use self::{names::Claim, parameters::Reserved, schema::Definitions, source::Source, tool::ToolReader};
use crate::plan::{Api, LeftOut};

/// The size of the largest description.
pub const MAX_BYTES: usize = 64 << 20;
/// Enough stack for [`Api::read`], in any build.
pub const STACK_BYTES: usize = 16 << 20;
const MAX_OPERATIONS: usize = 50_000;
/// The size of all the tools' definitions together.
const MAX_TOOL_BYTES: usize = 128 << 20;

const METHODS: [Method; 8] = [
    Method::GET,
    Method::HEAD,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::OPTIONS,
    Method::TRACE,
];

/// Why nothing of a description can be served. It quotes little of the description, and no control character.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

impl Unreadable {
    pub fn too_large() -> Self {
        Self(format!("it is larger than {} MiB", MAX_BYTES >> 20))
    }

    fn too_costly() -> Self {
        Self("it expands to more than can be served: choose fewer with `operations`".into())
    }
}

pub struct Options<'a> {
    /// Whether an operation is to be a tool.
    pub chooses: &'a dyn Fn(&Candidate<'_>) -> bool,
    /// The headers and the names in the query that the gateway sets. No argument may.
    pub reserved_headers: &'a [String],
    pub reserved_query: &'a [String],
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { chooses: &|_| true, reserved_headers: &[], reserved_query: &[] }
    }
}

/// An operation that may be chosen.
pub struct Candidate<'a> {
    /// Its tool's name.
    pub name: &'a str,
    pub id: Option<&'a str>,
    pub tags: &'a [Cow<'a, str>],
}

/// An operation as the description lists it.
struct Listed<'a> {
    name: String,
    claim: Claim,
    id: Option<Cow<'a, str>>,
    method: Method,
    path: Cow<'a, str>,
    /// What all operations of the path share.
    item: Node<'a>,
    operation: Node<'a>,
}

impl Api {
    /// This may take seconds, and wants [`STACK_BYTES`] of stack.
    pub fn read(bytes: &[u8], options: &Options<'_>) -> Result<Self, Unreadable> {
        let document = text::parse(bytes)?;
        let source = &Source::new(document.root(), is_swagger(document.root())?);
        let servers = servers::of(source, source.root);
        let base_path = source.text(source.root, "basePath").or(servers.first().map(Cow::from));
        let base_path = base_path.and_then(|path| template::base(&path)).unwrap_or_default();
        let reserved = Reserved::new(source, options);
        let info = |name| Some(prose::line(&source.text(source.root.get("info")?, name)?));
        let mut api = Self { title: info("title"), version: info("version"), ..Self::default() };
        let mut reader =
            ToolReader { source, definitions: Definitions::new(source), reserved: &reserved, base_path: &base_path };
        let mut tool_bytes = 0;
        for listed in list(source, &mut api.left_out)? {
            let Listed { name, id, method, path, item, operation, .. } = &listed;
            let route = template::split(path).0;
            api.routes.add(method, route, &parameters::endings(source, route, [*item, *operation]).unwrap_or_default());
            let tags: Vec<_> = source.within(*operation, "tags").filter_map(|tag| source.scalar(tag)).collect();
            if !(options.chooses)(&Candidate { name, id: id.as_deref(), tags: &tags }) {
                continue;
            }
            let own_servers = servers::of(source, if operation.get("servers").is_some() { *operation } else { *item });
            match servers::check_same(&own_servers, &servers).and_then(|()| reader.read(&listed)) {
                Ok(operation) => {
                    tool_bytes += operation.definition.len() + operation.plan.size();
                    api.by_name.insert(operation.name.clone(), api.operations.len());
                    api.operations.push(operation);
                }
                Err(reason) => {
                    api.left_out.push(LeftOut {
                        name: name.clone(),
                        route: format!("{method} {}", prose::line(path)),
                        reason,
                    });
                }
            }
            if source.is_spent() || tool_bytes > MAX_TOOL_BYTES {
                return Err(Unreadable::too_costly());
            }
        }
        if source.is_spent() {
            return Err(Unreadable::too_costly());
        }
        let server = servers.first().map(|url| prose::line(url));
        Ok(Self { server, base_path, reserved_query: reserved.query, ..api })
    }
}

fn is_swagger(root: Node<'_>) -> Result<bool, Unreadable> {
    let version = |name| root.get(name).map(|version| version.raw().trim_matches('"'));
    match (version("openapi"), version("swagger")) {
        (Some(version), _) if version.starts_with('3') => Ok(false),
        (_, Some(version)) if version.starts_with('2') => Ok(true),
        (Some(version), _) | (_, Some(version)) => {
            Err(Unreadable(format!("its version is {}, and not OpenAPI 3 or Swagger 2", prose::quoted(version))))
        }
        (None, None) => {
            Err(Unreadable("it has no `openapi` or `swagger` version, so it is no OpenAPI description".into()))
        }
    }
}

/// Every operation, each under a name of its own. The names do not depend on which are chosen or can be served.
fn list<'a>(source: &Source<'a>, left_out: &mut Vec<LeftOut>) -> Result<Vec<Listed<'a>>, Unreadable> {
    let mut all = Vec::new();
    for entry in source.within(source.root, "paths").filter(|entry| !entry.name().starts_with("x-")) {
        match source.resolve(entry) {
            Ok(item) => all.extend(operations_of(source, entry, item)),
            Err(reason) => {
                let route = prose::line(&entry.name());
                left_out.push(LeftOut { name: "every operation".into(), route, reason });
            }
        }
        if all.len() + left_out.len() > MAX_OPERATIONS {
            return Err(Unreadable(format!("it has over {MAX_OPERATIONS} operations")));
        }
    }
    let mut by_claim: Vec<_> = all.iter_mut().collect();
    by_claim.sort_by_key(|listed| listed.claim);
    let mut taken = HashSet::default();
    by_claim.retain(|listed| !taken.insert(listed.name.clone()));
    for listed in by_claim {
        listed.name = names::marked(&listed.name, &format!("{} {}", listed.method, listed.path));
    }
    // Only a path that is written twice is left to share a name.
    taken.clear();
    all.retain(|listed| taken.insert(listed.name.clone()));
    Ok(all)
}

fn operations_of<'a>(source: &Source<'a>, entry: Node<'a>, item: Node<'a>) -> impl Iterator<Item = Listed<'a>> {
    item.children().filter(|operation| operation.is_object()).filter_map(move |operation| {
        let key = source.name(operation);
        let method = METHODS.into_iter().find(|method| key.eq_ignore_ascii_case(method.as_str()))?;
        let (id, path) = (source.text(source.visit(operation)?, "operationId"), source.name(entry));
        source.visit(item)?;
        let (name, claim) = names::of_tool(id.as_deref(), &method, &path);
        Some(Listed { name, claim, id, method, path, item, operation })
    })
}
