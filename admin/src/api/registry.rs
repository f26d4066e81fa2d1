//! `/api/v1/upstreams`, `/api/v1/keys` and `/api/v1/grants`.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    List, Problem,
    auth::{Administrator, Role, viewer_refused},
    extract::{Body, MaybeBody, Segment},
    registry::{self, Applied, Change, ConfigEntry, DEFAULT_OVERLAP, Kind, Probe, Settings},
    state::Admin,
};

type App = State<Arc<Admin>>;
type Answer = Result<Response, Problem>;

pub(super) fn routes() -> Router<Arc<Admin>> {
    let all = |kind: Kind| get(list).post(create).layer(Extension(kind));
    let one = |kind: Kind| get(read).put(replace).patch(patch).delete(delete).layer(Extension(kind));
    Router::new()
        .route("/api/v1/upstreams", all(Kind::Upstream))
        .route("/api/v1/upstreams/{name}", one(Kind::Upstream))
        .route("/api/v1/upstreams/{name}/test", post(test))
        .route("/api/v1/keys", all(Kind::Key))
        .route("/api/v1/keys/{name}", one(Kind::Key))
        .route("/api/v1/keys/{name}/rotate", post(rotate))
        .route("/api/v1/keys/{name}/revoke", post(revoke))
        .route("/api/v1/grants", all(Kind::Grant))
        .route("/api/v1/grants/{name}", one(Kind::Grant))
}

async fn list(
    State(admin): App,
    Extension(role): Extension<Role>,
    Extension(kind): Extension<Kind>,
) -> Result<Json<List<ConfigEntry>>, Problem> {
    let shown = filter_for_role(role, kind)?;
    Ok(Json(admin.registry().off_thread(move |registry| registry.list(kind)).await?.into_iter().map(shown).collect()))
}

async fn read(
    State(admin): App,
    Extension(role): Extension<Role>,
    Extension(kind): Extension<Kind>,
    Segment(name): Segment,
) -> Answer {
    let shown = filter_for_role(role, kind)?;
    let entry = shown(admin.registry().off_thread(move |registry| registry.get(kind, &name)).await?);
    Ok(reply(Applied { entry, ..Applied::default() }))
}

/// As in the console, a viewer sees who may call what, but no key's hash and no upstream's settings.
fn filter_for_role(role: Role, kind: Kind) -> Result<fn(ConfigEntry) -> ConfigEntry, Problem> {
    const VIEWER_KEY_SETTINGS: [&str; 8] =
        ["name", "status", "kept_in", "actor", "grants", "expires", "rate_limit", "previous_expires"];
    match (role, kind) {
        (Role::Admin, _) | (_, Kind::Grant) => Ok(|entry| entry),
        (Role::Viewer, Kind::Key) => Ok(|mut key| {
            key.0.retain(|setting, _| VIEWER_KEY_SETTINGS.contains(&setting.as_str()));
            key
        }),
        (Role::Viewer, Kind::Upstream) => Err(viewer_refused()),
    }
}

async fn create(
    State(admin): App,
    by: Administrator,
    Extension(kind): Extension<Kind>,
    Body(body): Body<Value>,
) -> Answer {
    let created =
        registry::change(&admin.gateway, by.operator(), Change::Create { kind, entry: object(body)? }).await?;
    let location = format!("/api/v1/{}/{}", kind.section(), created.entry.name());
    Ok((StatusCode::CREATED, [(header::LOCATION, location)], reply(created)).into_response())
}

async fn replace(
    State(admin): App,
    by: Administrator,
    Extension(kind): Extension<Kind>,
    Segment(name): Segment,
    headers: HeaderMap,
    Body(body): Body<Value>,
) -> Answer {
    let change = Change::Replace { kind, name, entry: object(body)?, if_match: if_match(&headers) };
    registry::change(&admin.gateway, by.operator(), change).await.map(reply)
}

async fn patch(
    State(admin): App,
    by: Administrator,
    Extension(kind): Extension<Kind>,
    Segment(name): Segment,
    headers: HeaderMap,
    Body(body): Body<Value>,
) -> Answer {
    let change = Change::Patch { kind, name, patch: object(body)?, if_match: if_match(&headers) };
    registry::change(&admin.gateway, by.operator(), change).await.map(reply)
}

async fn delete(
    State(admin): App,
    by: Administrator,
    Extension(kind): Extension<Kind>,
    Segment(name): Segment,
    headers: HeaderMap,
) -> Result<StatusCode, Problem> {
    registry::change(&admin.gateway, by.operator(), Change::Delete { kind, name, if_match: if_match(&headers) })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The options of a key's rotation.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rotation {
    /// For how long the old key still works: 24h unless given.
    overlap: Option<String>,
}

async fn rotate(
    State(admin): App,
    by: Administrator,
    Segment(name): Segment,
    MaybeBody(body): MaybeBody<Rotation>,
) -> Answer {
    let overlap = body.and_then(|body| body.overlap).map_or(Ok(DEFAULT_OVERLAP), |text| config::parse_duration(&text));
    let overlap = overlap.map_err(|cause| Problem::bad_request(format_args!("`overlap`: {cause}")))?;
    registry::change(&admin.gateway, by.operator(), Change::Rotate { name, overlap }).await.map(reply)
}

async fn revoke(State(admin): App, by: Administrator, Segment(name): Segment) -> Answer {
    registry::change(&admin.gateway, by.operator(), Change::Revoke { name }).await.map(reply)
}

async fn test(
    State(admin): App,
    by: Administrator,
    Segment(name): Segment,
    MaybeBody(body): MaybeBody<Value>,
) -> Result<Json<Probe>, Problem> {
    let unsaved = body.map(object).transpose()?.filter(|entry| !entry.is_empty());
    registry::test(&admin.gateway, by.operator(), &name, unsaved).await.map(Json)
}

fn reply(Applied { mut entry, key, .. }: Applied) -> Response {
    let etag = entry.etag();
    entry.0.extend(key.map(|key| ("key".into(), key.expose().into())));
    ([(header::ETAG, etag)], Json(entry)).into_response()
}

/// Takes a body that must be an object. It is checked here because serde's message would quote it, secrets and all.
fn object(body: Value) -> Result<Settings, Problem> {
    match body {
        Value::Object(settings) => Ok(settings),
        _ => Err(Problem::bad_request("the body must be a JSON object")),
    }
}

fn if_match(headers: &HeaderMap) -> Option<String> {
    let tags =
        headers.get_all(header::IF_MATCH).iter().map(|tags| String::from_utf8_lossy(tags.as_bytes()).into_owned());
    tags.reduce(|all, more| all + "," + &more)
}
