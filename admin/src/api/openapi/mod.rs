//! `/api/v1/openapi.json`. A black-box test holds it to the routes and their answers.

mod schemas;

use axum::Json;
use utoipa::openapi::{
    ComponentsBuilder, Content, Info, OpenApi, Paths, Required, ResponseBuilder, SecurityRequirement,
    path::{HttpMethod, OperationBuilder, ParameterBuilder, ParameterIn},
    request_body::RequestBodyBuilder,
    security::{Http, HttpAuthScheme, SecurityScheme},
};

use self::schemas::schema;
use crate::registry::Kind;

const FILTERS: &str = "id since until slower_than faulted kind node config_digest trace_id request_id key actor client \
    address protocol session method upstream tool access args_digest decision grant reason outcome fault";

/// One operation. `takes` and `gives` name a schema; `gives` may be media types instead, and `takes` ends in `?` if the
/// body can be left out.
#[derive(Default)]
struct Route<'a> {
    id: &'a str,
    request: &'a str,
    summary: &'a str,
    query: &'a [&'a str],
    takes: &'a str,
    status: u16,
    gives: &'a str,
}

fn route<'a>(id: &'a str, request: &'a str, status: u16, gives: &'a str, summary: &'a str) -> Route<'a> {
    Route { id, request, summary, status, gives, ..Route::default() }
}

impl<'a> Route<'a> {
    fn takes(self, takes: &'a str) -> Self {
        Self { takes, ..self }
    }

    fn query(self, query: &'a [&'a str]) -> Self {
        Self { query, ..self }
    }
}

pub(super) async fn read() -> Json<OpenApi> {
    let mut paths = Paths::new();
    [service(), audit(), faults(), manifest(), actions()]
        .into_iter()
        .flatten()
        .for_each(|route| add(&mut paths, &route));
    Kind::ALL.into_iter().for_each(|kind| add_entries(&mut paths, kind));
    let mut document = OpenApi::new(Info::new("toolweir admin API", env!("CARGO_PKG_VERSION")), paths);
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = ComponentsBuilder::new().schemas_from_iter(schemas::all()).security_scheme("token", token);
    document.components = Some(components.build());
    Json(document)
}

fn service() -> Vec<Route<'static>> {
    vec![
        route("health", "GET /healthz", 200, "text/plain", "Whether the process serves"),
        route("readiness", "GET /readyz", 200, "text/plain", "Whether to send it traffic"),
        route("metrics", "GET /metrics", 200, "text/plain", "Prometheus metrics"),
        route("status", "GET /api/v1/status", 200, "Status", "Readiness, upstreams' health, load and audit backlog"),
        route("openapi", "GET /api/v1/openapi.json", 200, "object", "This document"),
    ]
}

fn audit() -> Vec<Route<'static>> {
    const PAGED: &[&str] = &[FILTERS, "limit cursor"];
    vec![
        route("query_audit", "GET /api/v1/audit", 200, "RowList", "Rows, newest first").query(PAGED),
        route("read_row", "GET /api/v1/audit/{id}", 200, "Row", "One row, also of a call that is running"),
        route("audit_stats", "GET /api/v1/audit/stats", 200, "Stats", "Totals by group and time")
            .query(&[FILTERS, "by bucket limit"]),
        route("tail_audit", "GET /api/v1/audit/tail", 200, "RowList", "Rows stored since the cursor").query(PAGED),
        route("export_audit", "GET /api/v1/audit/export", 200, "application/jsonl text/csv", "Every matching row")
            .query(&[FILTERS, "format"]),
    ]
}

fn faults() -> Vec<Route<'static>> {
    vec![
        route("list_faults", "GET /api/v1/faults", 200, "FaultList", "The live faults"),
        route("add_fault", "POST /api/v1/faults", 201, "Fault", "Inject a fault").takes("Fault"),
        route("clear_faults", "DELETE /api/v1/faults", 204, "", "End all faults"),
        route("read_fault", "GET /api/v1/faults/{id}", 200, "Fault", "One live fault"),
        route("remove_fault", "DELETE /api/v1/faults/{id}", 204, "", "End one fault"),
    ]
}

fn manifest() -> Vec<Route<'static>> {
    vec![
        route("review_manifest", "GET /api/v1/manifest", 200, "Review", "Tools that await approval, and scan findings"),
        route("approve_tools", "POST /api/v1/manifest", 200, "Review", "Approve changes").takes("ApprovalList"),
    ]
}

fn actions() -> Vec<Route<'static>> {
    vec![
        route("test_upstream", "POST /api/v1/upstreams/{name}/test", 200, "Probe", "Test the saved entry, or the body")
            .takes("Upstream?"),
        route("rotate_key", "POST /api/v1/keys/{name}/rotate", 200, "Key", "Replace a key").takes("Rotation?"),
        route("revoke_key", "POST /api/v1/keys/{name}/revoke", 200, "Key", "Refuse a key from now on"),
    ]
}

fn add_entries(paths: &mut Paths, kind: Kind) {
    let entry = match kind {
        Kind::Upstream => "Upstream",
        Kind::Key => "Key",
        Kind::Grant => "Grant",
    };
    let (all, list) = (format!("/api/v1/{}", kind.section()), format!("{entry}List"));
    let one = format!("{all}/{{name}}");
    let operations = [
        ("list", "GET", &all, "", 200, &*list, "All, by name"),
        ("create", "POST", &all, entry, 201, entry, "Add one"),
        ("read", "GET", &one, "", 200, entry, "One, with its ETag"),
        ("replace", "PUT", &one, entry, 200, entry, "Replace its settings"),
        ("patch", "PATCH", &one, entry, 200, entry, "Change the given settings; null removes one"),
        ("delete", "DELETE", &one, "", 204, "", "Remove it"),
    ];
    for (verb, method, path, takes, status, gives, summary) in operations {
        let id = format!("{verb}_{}", if verb == "list" { kind.section() } else { kind.noun() });
        add(paths, &route(&id, &format!("{method} {path}"), status, gives, summary).takes(takes));
    }
}

fn add(paths: &mut Paths, route: &Route<'_>) {
    let (method, path) = route.request.split_once(' ').unwrap_or_default();
    let json = |name| Content::new(Some(schema(name)));
    let mut answer = ResponseBuilder::new().description(route.summary);
    for gives in route.gives.split_whitespace() {
        let (media_type, name) = if gives.contains('/') { (gives, "string") } else { ("application/json", gives) };
        answer = answer.content(media_type, json(name));
    }
    let problem = ResponseBuilder::new().description("A refusal").content("application/problem+json", json("Problem"));
    let body = (!route.takes.is_empty()).then(|| {
        let required = if route.takes.ends_with('?') { Required::False } else { Required::True };
        let content = json(route.takes.trim_end_matches('?'));
        RequestBodyBuilder::new().required(Some(required)).content("application/json", content).build()
    });
    let resource = path.strip_prefix("/api/v1/").and_then(|rest| rest.split('/').next());
    let operation = OperationBuilder::new()
        .operation_id(Some(route.id))
        .summary(Some(route.summary))
        .tag(resource.unwrap_or("probes"))
        .parameters(Some(parameters(method, path, route.query)))
        .request_body(body)
        .response(route.status.to_string(), answer)
        .response("default", problem)
        .securities(resource.map(|_| [SecurityRequirement::new("token", [""; 0])]));
    let method = match method {
        "POST" => HttpMethod::Post,
        "PUT" => HttpMethod::Put,
        "PATCH" => HttpMethod::Patch,
        "DELETE" => HttpMethod::Delete,
        _ => HttpMethod::Get,
    };
    paths.add_path_operation(path, vec![method], operation);
}

fn parameters(method: &str, path: &str, query: &[&str]) -> Vec<ParameterBuilder> {
    let text =
        |name: &str, place| ParameterBuilder::new().name(name).parameter_in(place).schema(Some(schema("string")));
    let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| text(name, ParameterIn::Path).required(Required::True));
    let in_query = query.iter().flat_map(|names| names.split_whitespace()).map(|name| text(name, ParameterIn::Query));
    let if_match = (method != "GET" && path.ends_with("{name}")).then(|| text("If-Match", ParameterIn::Header));
    in_path.chain(in_query.chain(if_match).map(|optional| optional.required(Required::False))).collect()
}
