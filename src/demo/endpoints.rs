//! Five endpoints and the tenants' own webhooks on loopback, each with a habit that real ones have.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use bytes::Bytes;
use centrifuge_schemas::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::tenants::NOISY_TENANT;

/// `crm` is down in this part of every period.
const CRM_OUTAGE: std::ops::Range<u64> = 1..5;
const CRM_PERIOD: u64 = 40;
/// The tenant's own `accounting` says in these seconds that it is gone.
pub const ACCOUNTING_GONE: std::ops::Range<u64> = 7..14;
/// Calls a second that `analytics` allows each tenant.
pub const ANALYTICS_LIMIT: u32 = 50;
pub const ERP_TOKEN: &str = "new-token";

#[derive(Default)]
pub struct Endpoints {
    /// When the story began.
    pub began: OnceLock<Instant>,
    /// For each tenant, the current second and its calls in it.
    windows: Mutex<HashMap<String, (u64, u32)>>,
    /// From Kafka to `analytics`, the longest that a quiet tenant's job took since this was last taken.
    pub slowest_quiet_job: Mutex<Option<Duration>>,
}

impl Endpoints {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/warehouse", any(warehouse))
            .route("/crm", any(crm))
            .route("/analytics", any(analytics))
            .route("/billing", any(billing))
            .route("/legacy-erp", any(legacy_erp))
            .route("/{tenant}/orders", any(warehouse))
            .route("/{tenant}/accounting", any(accounting))
            .layer(axum::extract::DefaultBodyLimit::max(centrifuge_schemas::limits::PAYLOAD_BYTES))
            .with_state(self.clone())
    }

    pub fn second(&self) -> u64 {
        self.began.get().map_or(0, |began| began.elapsed().as_secs())
    }

    pub fn crm_is_down(&self) -> bool {
        CRM_OUTAGE.contains(&(self.second() % CRM_PERIOD))
    }

    fn admits(&self, tenant: &str) -> bool {
        let now = self.second();
        let mut windows = self.windows.lock();
        windows.retain(|_, (second, _)| *second == now);
        let (_, calls) = windows.entry(tenant.to_owned()).or_insert((now, 0));
        *calls += 1;
        *calls <= ANALYTICS_LIMIT
    }
}

async fn work(milliseconds: std::ops::Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rand::random_range(milliseconds))).await;
}

fn accepted() -> Response {
    Json(json!({"ok": true})).into_response()
}

fn refusal(status: StatusCode, error: &str, message: String) -> Response {
    (status, Json(json!({"error": error, "message": message}))).into_response()
}

async fn warehouse(_: Bytes) -> Response {
    work(2..20).await;
    accepted()
}

async fn crm(State(endpoints): State<Arc<Endpoints>>, _: Bytes) -> Response {
    if endpoints.crm_is_down() {
        return (StatusCode::SERVICE_UNAVAILABLE, "no healthy upstream").into_response();
    }
    work(20..90).await;
    accepted()
}

async fn analytics(State(endpoints): State<Arc<Endpoints>>, body: Bytes) -> Response {
    // Users' own jobs may have any body; they share one allowance.
    let event: Value = serde_json::from_slice(&body).unwrap_or_default();
    let tenant = event["tenant"].as_str().unwrap_or_default();
    if !endpoints.admits(tenant) {
        let message = format!("This account may make {ANALYTICS_LIMIT} requests a second.");
        let reply = refusal(StatusCode::TOO_MANY_REQUESTS, "rate_limited", message);
        return ([(header::RETRY_AFTER, "1")], reply).into_response();
    }
    if let (true, Ok(sent)) = (tenant != NOISY_TENANT, serde_json::from_value(event["at"].clone())) {
        let mut slowest = endpoints.slowest_quiet_job.lock();
        *slowest = (*slowest).max(Some(Timestamp::now().since(sent)));
    }
    work(5..30).await;
    accepted()
}

async fn accounting(State(endpoints): State<Arc<Endpoints>>, _: Bytes) -> Response {
    if ACCOUNTING_GONE.contains(&endpoints.second()) {
        return refusal(StatusCode::GONE, "gone", "This subscription has lapsed.".to_owned());
    }
    work(10..60).await;
    accepted()
}

async fn billing(_: Bytes) -> Response {
    work(100..300).await;
    let message = "Could not write to table invoices: the database is read-only (disk full).".to_owned();
    refusal(StatusCode::INTERNAL_SERVER_ERROR, "storage_error", message)
}

async fn legacy_erp(headers: HeaderMap, _: Bytes) -> Response {
    work(30..120).await;
    if headers.get(header::AUTHORIZATION).is_some_and(|given| *given == format!("Bearer {ERP_TOKEN}")) {
        return accepted();
    }
    refusal(StatusCode::UNAUTHORIZED, "invalid_token", "This token was revoked when the keys were rotated.".to_owned())
}
