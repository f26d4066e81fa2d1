//! `/api/v1/openapi.json`. A black-box test holds it to the routes and their answers.

mod components;
pub(super) mod described;

use audit::{Row, Stats};
use axum::Json;
use gateway::{LastUsed, Unused, WhatIf};
use policy::FaultSpec;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        ComponentsBuilder, Content, Info, Object, OpenApi, Paths, RefOr, Required, ResponseBuilder, Schema,
        SecurityRequirement,
        path::{HttpMethod, OperationBuilder, ParameterBuilder, ParameterIn},
        request_body::{RequestBody, RequestBodyBuilder},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use self::{
    components::{list, one},
    described::{Grant, Key, Probe, Upstream},
};
use super::registry::Rotation;
use crate::{
    FaultStatus, Problem, Status,
    inbox::{ApprovalDecision, ApprovalRequest},
    manifest::{Approval, CallersTool, Review},
    persons::{PersonDetails, PersonSummary, SignedOut},
    registry::Kind,
};

const JSON: &str = "application/json";
const FILTERS: &str = "id since until tz slower_than faulted kind node config_digest trace_id request_id key actor client \
    address protocol session method upstream tool access args_digest decision grant reason outcome fault approval";

/// One operation.
struct Route<'a> {
    id: &'a str,
    /// The method and the path, as in `GET /healthz`.
    request: &'a str,
    summary: &'a str,
    /// Lists of parameter names, separated by spaces.
    query: &'a [&'a str],
    body: Option<RequestBody>,
    status: u16,
    reply: Reply,
}

/// The body of a successful answer.
enum Reply {
    Empty,
    Json(Box<RefOr<Schema>>),
    /// In any of these media types.
    Text(&'static [&'static str]),
}

const PLAIN_TEXT: Reply = Reply::Text(&["text/plain"]);

fn json<T: ToSchema>() -> Reply {
    Reply::Json(Box::new(one::<T>()))
}

fn json_list<T: ToSchema>() -> Reply {
    Reply::Json(Box::new(list::<T>()))
}

fn route<'a>(id: &'a str, request: &'a str, status: u16, reply: Reply, summary: &'a str) -> Route<'a> {
    Route { id, request, summary, query: &[], body: None, status, reply }
}

impl<'a> Route<'a> {
    fn takes(self, schema: RefOr<Schema>) -> Self {
        self.with_body(schema, Required::True)
    }

    fn may_take(self, schema: RefOr<Schema>) -> Self {
        self.with_body(schema, Required::False)
    }

    fn with_body(self, schema: RefOr<Schema>, required: Required) -> Self {
        let body = RequestBodyBuilder::new().required(Some(required)).content(JSON, Content::new(Some(schema)));
        Self { body: Some(body.build()), ..self }
    }

    fn query(self, query: &'a [&'a str]) -> Self {
        Self { query, ..self }
    }
}

pub(super) async fn read() -> Json<OpenApi> {
    let mut paths = Paths::new();
    [service(), audit(), faults(), manifest(), approvals(), people(), actions()]
        .into_iter()
        .flatten()
        .for_each(|route| add(&mut paths, route));
    add_entries::<Upstream>(&mut paths, Kind::Upstream);
    add_entries::<Key>(&mut paths, Kind::Key);
    add_entries::<Grant>(&mut paths, Kind::Grant);
    let mut document = OpenApi::new(Info::new("toolweir admin API", env!("CARGO_PKG_VERSION")), paths);
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let components = ComponentsBuilder::new().schemas_from_iter(components::all()).security_scheme("token", token);
    document.components = Some(components.build());
    Json(document)
}

fn service() -> Vec<Route<'static>> {
    vec![
        route("health", "GET /healthz", 200, PLAIN_TEXT, "Whether the process serves"),
        route("readiness", "GET /readyz", 200, PLAIN_TEXT, "Whether to send it traffic"),
        route("metrics", "GET /metrics", 200, PLAIN_TEXT, "Prometheus metrics"),
        route(
            "status",
            "GET /api/v1/status",
            200,
            json::<Status>(),
            "Readiness, upstreams' health, load and audit backlog",
        ),
        route("openapi", "GET /api/v1/openapi.json", 200, Reply::Json(Box::new(Object::new().into())), "This document"),
    ]
}

fn audit() -> Vec<Route<'static>> {
    const EXPORT: Reply = Reply::Text(&["application/jsonl", "text/csv"]);
    const PAGED: &[&str] = &[FILTERS, "limit cursor"];
    vec![
        route("query_audit", "GET /api/v1/audit", 200, json_list::<Row>(), "Rows, newest first").query(PAGED),
        route("read_row", "GET /api/v1/audit/{id}", 200, json::<Row>(), "One row, also of a call that is running"),
        route("audit_stats", "GET /api/v1/audit/stats", 200, json::<Stats>(), "Totals by group and time")
            .query(&[FILTERS, "by bucket limit"]),
        route("tail_audit", "GET /api/v1/audit/tail", 200, json_list::<Row>(), "Rows stored since the cursor")
            .query(PAGED),
        route("export_audit", "GET /api/v1/audit/export", 200, EXPORT, "Every matching row")
            .query(&[FILTERS, "format"]),
        route("what_if", "POST /api/v1/audit/what-if", 200, json::<WhatIf>(), "Past calls under proposed settings")
            .query(&[FILTERS, "only_new limit"])
            .takes(Object::new().into()),
        route("unused", "GET /api/v1/audit/unused", 200, json::<Unused>(), "Unused access, and narrower grants")
            .query(&["since tz"]),
        route("last_used", "GET /api/v1/audit/last-used", 200, json::<LastUsed>(), "Of each key, person and grant"),
    ]
}

fn faults() -> Vec<Route<'static>> {
    vec![
        route("list_faults", "GET /api/v1/faults", 200, json_list::<FaultStatus>(), "The live faults"),
        route("add_fault", "POST /api/v1/faults", 201, json::<FaultStatus>(), "Inject a fault")
            .takes(one::<FaultSpec>()),
        route("clear_faults", "DELETE /api/v1/faults", 204, Reply::Empty, "End all faults"),
        route("read_fault", "GET /api/v1/faults/{id}", 200, json::<FaultStatus>(), "One live fault"),
        route("remove_fault", "DELETE /api/v1/faults/{id}", 204, Reply::Empty, "End one fault"),
    ]
}

fn manifest() -> Vec<Route<'static>> {
    vec![
        route(
            "review_manifest",
            "GET /api/v1/manifest",
            200,
            json::<Review>(),
            "Tools that await approval, and scan findings",
        ),
        route("approve_tools", "POST /api/v1/manifest", 200, json::<Review>(), "Approve changes")
            .takes(list::<Approval>()),
        route(
            "list_callers_tools",
            "GET /api/v1/manifest/listed",
            200,
            json_list::<CallersTool>(),
            "What personal upstreams have listed to their callers",
        ),
    ]
}

fn approvals() -> Vec<Route<'static>> {
    let on_one = |id, request, summary| route(id, request, 200, json::<ApprovalRequest>(), summary);
    vec![
        route(
            "list_approvals",
            "GET /api/v1/approvals",
            200,
            json_list::<ApprovalRequest>(),
            "Calls that wait for a person",
        )
        .query(&["status limit cursor"]),
        on_one("read_approval", "GET /api/v1/approvals/{id}", "One request, with its caller's last calls"),
        on_one("approve_call", "POST /api/v1/approvals/{id}/approve", "Let the call run once")
            .may_take(one::<ApprovalDecision>()),
        on_one("reject_call", "POST /api/v1/approvals/{id}/reject", "Refuse the call")
            .may_take(one::<ApprovalDecision>()),
    ]
}

fn people() -> Vec<Route<'static>> {
    vec![
        route(
            "list_people",
            "GET /api/v1/people",
            200,
            json_list::<PersonSummary>(),
            "Those who have signed in, by subject",
        )
        .query(&["q limit cursor"]),
        route(
            "read_person",
            "GET /api/v1/people/{subject}",
            200,
            json::<PersonDetails>(),
            "One, with all that they hold",
        ),
        route(
            "sign_out_person",
            "POST /api/v1/people/{subject}/sign-out",
            200,
            json::<SignedOut>(),
            "End all that they hold",
        ),
    ]
}

fn actions() -> Vec<Route<'static>> {
    vec![
        route(
            "test_upstream",
            "POST /api/v1/upstreams/{name}/test",
            200,
            json::<Probe>(),
            "Test the saved entry, or the body",
        )
        .may_take(one::<Upstream>()),
        route("rotate_key", "POST /api/v1/keys/{name}/rotate", 200, json::<Key>(), "Replace a key")
            .may_take(one::<Rotation>()),
        route("revoke_key", "POST /api/v1/keys/{name}/revoke", 200, json::<Key>(), "Refuse a key from now on"),
    ]
}

/// The routes of one kind of entry, whose schema is that of `T`.
fn add_entries<T: ToSchema>(paths: &mut Paths, kind: Kind) {
    let collection = format!("/api/v1/{}", kind.section());
    let entry = format!("{collection}/{{name}}");
    let operations = [
        ("list", "GET", &collection, 200, json_list::<T>(), "All, by name"),
        ("create", "POST", &collection, 201, json::<T>(), "Add one"),
        ("read", "GET", &entry, 200, json::<T>(), "One, with its ETag"),
        ("replace", "PUT", &entry, 200, json::<T>(), "Replace its settings"),
        ("patch", "PATCH", &entry, 200, json::<T>(), "Change the given settings; null removes one"),
        ("delete", "DELETE", &entry, 204, Reply::Empty, "Remove it"),
    ];
    for (verb, method, path, status, reply, summary) in operations {
        let id = format!("{verb}_{}", if verb == "list" { kind.section() } else { kind.noun() });
        let request = format!("{method} {path}");
        let route = route(&id, &request, status, reply, summary);
        add(paths, if matches!(method, "GET" | "DELETE") { route } else { route.takes(one::<T>()) });
    }
}

fn add(paths: &mut Paths, route: Route<'_>) {
    let (method, path) = route.request.split_once(' ').unwrap_or_default();
    let answer = ResponseBuilder::new().description(route.summary);
    let answer = match route.reply {
        Reply::Empty => answer,
        Reply::Json(schema) => answer.content(JSON, Content::new(Some(*schema))),
        Reply::Text(media_types) => {
            media_types.iter().fold(answer, |answer, it| answer.content(*it, Content::new(Some(String::schema()))))
        }
    };
    let problem = Content::new(Some(one::<Problem>()));
    let problem = ResponseBuilder::new().description("A refusal").content("application/problem+json", problem);
    let resource = path.strip_prefix("/api/v1/").and_then(|rest| rest.split('/').next());
    let operation = OperationBuilder::new()
        .operation_id(Some(route.id))
        .summary(Some(route.summary))
        .tag(resource.unwrap_or("probes"))
        .parameters(Some(parameters(method, path, route.query)))
        .request_body(route.body)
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
        |name: &str, place| ParameterBuilder::new().name(name).parameter_in(place).schema(Some(String::schema()));
    let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path = in_path.map(|name| text(name, ParameterIn::Path).required(Required::True));
    let in_query = query.iter().flat_map(|names| names.split_whitespace()).map(|name| text(name, ParameterIn::Query));
    let if_match = (method != "GET" && path.ends_with("{name}")).then(|| text("If-Match", ParameterIn::Header));
    in_path.chain(in_query.chain(if_match).map(|optional| optional.required(Required::False))).collect()
}
