//! A test message through each notifier, to see that alerts will reach their reader.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::{BoxFuture, join_all};
use millrace_model::quote;
use millrace_net::access::Role;
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use super::routes::{Routes, route};
use super::{Api, ApiError, Params};

/// A `[[notify]]` entry, as far as this edge knows it.
#[derive(Clone)]
pub struct TestableNotifier {
    /// As in `/sources`.
    pub name: String,
    pub send_test: Arc<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Notifiers {
    entries: Mutex<Vec<TestableNotifier>>,
    testing: tokio::sync::Mutex<()>,
}

impl Api {
    pub fn set_notifiers(&self, entries: Vec<TestableNotifier>) {
        *self.notifiers.entries.lock() = entries;
    }
}

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Operate, test_notifiers);
}

#[derive(Serialize, ToSchema)]
struct NotifierTests {
    rows: Vec<NotifierTest>,
}

#[derive(Serialize, ToSchema)]
struct NotifierTest {
    name: String,
    /// Whether the receiver or the mail server took the message.
    delivered: bool,
    error: Option<String>,
}

/// Send a test message through the notifiers
///
/// Each is tried once, whatever its filters and delays. No alert is raised.
#[utoipa::path(post, path = "/api/v1/notifiers/test",
    params(("name" = Option<String>, Query, description = "One notifier, as `sources` names it; all if left out")),
    responses((status = 200, description = "What came of each", body = NotifierTests)))]
async fn test_notifiers(State(api): State<Arc<Api>>, params: Params) -> Result<Json<NotifierTests>, ApiError> {
    let name = params.text("name")?;
    let all = api.notifiers.entries.lock().clone();
    if all.is_empty() {
        return Err(ApiError::not_found("the config has no [[notify]] entry"));
    }
    let chosen = Vec::from_iter(all.iter().filter(|it| name.is_none_or(|name| name == it.name)).cloned());
    if let Some(name) = name.filter(|_| chosen.is_empty()) {
        let names = Vec::from_iter(all.iter().map(|it| quote(&it.name))).join(", ");
        return Err(ApiError::not_found(format!("there is no notifier {}, only {names}", quote(name))));
    }
    let _only_one = api.notifiers.testing.try_lock().map_err(|_| ApiError::busy("another test is under way"))?;
    let tests = Vec::from_iter(chosen.into_iter().map(test));
    Ok(Json(NotifierTests { rows: join_all(tests).await }))
}

async fn test(notifier: TestableNotifier) -> NotifierTest {
    let error = (notifier.send_test)().await.err();
    NotifierTest { name: notifier.name, delivered: error.is_none(), error }
}
