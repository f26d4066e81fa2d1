//! `/rest`: a REST API for invoices, whose writes are only simulated.

use axum::extract::{Path, Query};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const INVOICES: [(&str, u64, &str); 3] = [("Ada", 12_500, "paid"), ("Grace", 4_200, "open"), ("Linus", 990, "open")];

#[derive(Serialize)]
struct Invoice {
    id: usize,
    customer: String,
    cents: u64,
    status: &'static str,
}

#[derive(Deserialize)]
struct NewInvoice {
    customer: String,
    cents: u64,
}

#[derive(Deserialize)]
struct Filter {
    status: Option<String>,
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let delete = async |Path(id)| find(id).map(|_| StatusCode::NO_CONTENT);
    Router::new()
        .route("/openapi.yaml", get(async || ([(CONTENT_TYPE, "application/yaml")], include_str!("billing.yaml"))))
        .route("/invoices", get(list).post(create))
        .route("/invoices/{id}", get(async |Path(id)| find(id).map(Json)).delete(delete))
}

fn all() -> impl Iterator<Item = Invoice> {
    (1..).zip(INVOICES).map(|(id, (customer, cents, status))| Invoice { id, customer: customer.into(), cents, status })
}

fn find(id: usize) -> Result<Invoice, (StatusCode, Json<Value>)> {
    let missing = || (StatusCode::NOT_FOUND, Json(json!({"error": format!("No invoice has the number {id}.")})));
    all().find(|invoice| invoice.id == id).ok_or_else(missing)
}

async fn list(Query(Filter { status }): Query<Filter>) -> Json<Vec<Invoice>> {
    Json(all().filter(|invoice| status.as_ref().is_none_or(|status| status == invoice.status)).collect())
}

async fn create(Json(NewInvoice { customer, cents }): Json<NewInvoice>) -> (StatusCode, Json<Invoice>) {
    (StatusCode::CREATED, Json(Invoice { id: INVOICES.len() + 1, customer, cents, status: "open" }))
}
