//! The list of routes, from which the router and the OpenAPI document are both made.
//!
//! A route is a handler with a `#[utoipa::path]` attribute, and one line in its module's `routes`:
//!
//! ```text
//! route!(routes, Role::Read, latest);
//! ```
//!
//! The attribute gives the path, the method and the parameters. The line gives the role, or `None` for a public route,
//! so no route gets in without saying who may use it. A module with routes has one line in [`all`].

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use millrace_model::{Panic, nearest, quote};
use millrace_net::access::Role;
use millrace_status::Source;
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::{DefaultPredicate, NotForContentType, Predicate, SizeAbove};
use utoipa::openapi::path::Operation;
use utoipa::openapi::{OpenApi, RefOr};

use super::body::CommandMemory;
use super::influx::Dialect;
use super::{Api, ApiError, Params, auth, openapi};

/// Any route takes these, so that a client may send them with every request.
const COMMON_PARAMETERS: [&str; 4] = ["stream_id", "limit", "cursor", "format"];

pub(super) fn all() -> Routes {
    let mut routes = Routes(Vec::new());
    super::admin::routes(&mut routes);
    super::alerting::routes(&mut routes);
    super::boards::routes(&mut routes);
    super::catalog::routes(&mut routes);
    super::changes::routes(&mut routes);
    super::config::routes(&mut routes);
    super::corrections::routes(&mut routes);
    super::dashboard::routes(&mut routes);
    super::influx::routes(&mut routes);
    super::live::routes(&mut routes);
    super::machines::routes(&mut routes);
    super::metrics::routes(&mut routes);
    super::monitor::routes(&mut routes);
    super::notifiers::routes(&mut routes);
    super::openapi::routes(&mut routes);
    super::overview::routes(&mut routes);
    super::people::routes(&mut routes);
    super::probes::routes(&mut routes);
    super::read::routes(&mut routes);
    super::resample::routes(&mut routes);
    super::sql::routes(&mut routes);
    super::topics::routes(&mut routes);
    super::write::routes(&mut routes);
    routes
}

/// Adds a handler to [`Routes`], with the role that it needs.
///
/// utoipa hands out what a handler declares only as a document, so each route derives a small one of its own.
macro_rules! route {
    ($routes:expr, $role:expr, $handler:ident) => {{
        #[derive(utoipa::OpenApi)]
        #[openapi(paths($handler))]
        struct Declaration;
        $routes.add($role, <Declaration as utoipa::OpenApi>::openapi, $handler);
    }};
}
pub(super) use route;

type BoxedHandler = Arc<dyn Fn(Request, Arc<Api>) -> BoxFuture<'static, Response> + Send + Sync>;

pub(super) struct Route {
    path: String,
    /// `None` for a public route.
    pub role: Option<Role>,
    /// The query parameters that it takes. `None` takes any, since other products' clients send their own.
    parameters: Option<Arc<[String]>>,
    /// Makes an OpenAPI document of this route alone.
    pub declaration: fn() -> OpenApi,
    handler: MethodRouter<Arc<Api>>,
}

pub(super) struct Routes(pub Vec<Route>);

impl Routes {
    /// Called by [`route!`]. Under `/api/v1`, a query parameter that the handler does not declare is refused.
    pub fn add<T: 'static>(
        &mut self,
        role: impl Into<Option<Role>>,
        declaration: fn() -> OpenApi,
        handler: impl Handler<T, Arc<Api>>,
    ) {
        let boxed = move |request, api| handler.clone().call(request, api).boxed();
        self.add_boxed(role.into(), declaration, Arc::new(boxed));
    }

    /// Not generic, since axum's services around a handler would be compiled again for each.
    fn add_boxed(&mut self, role: Option<Role>, declaration: fn() -> OpenApi, handler: BoxedHandler) {
        let mut document = declaration();
        let (path, method, operation) = openapi::sole_operation(&mut document);
        let filter = MethodFilter::try_from(method).expect("axum routes every standard method");
        self.0.push(Route {
            path: path.to_owned(),
            role,
            parameters: path.starts_with("/api/v1/").then(|| parameter_names(operation)),
            declaration,
            handler: on(filter, move |State(api), request| handler(request, api)),
        });
    }

    pub fn into_router(self, api: &Arc<Api>) -> Router {
        let mut router = Router::new();
        for Route { path, role, parameters, handler, .. } in self.0 {
            let gate = Gate { api: api.clone(), role, parameters };
            router = router.route(&path, handler.route_layer(from_fn_with_state(gate, pass_gate)));
        }
        let worth_compressing =
            DefaultPredicate::new().and(SizeAbove::new(1024)).and(NotForContentType::new("application/x-tar"));
        router
            .fallback(no_such_route)
            .method_not_allowed_fallback(no_such_method)
            .layer(map_response(finish))
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest).compress_when(worth_compressing))
            .with_state(api.clone())
    }
}

/// What a request must satisfy before one route's handler sees it.
#[derive(Clone)]
struct Gate {
    api: Arc<Api>,
    role: Option<Role>,
    parameters: Option<Arc<[String]>>,
}

async fn pass_gate(State(gate): State<Gate>, request: Request, handler: Next) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    auth::admit(&gate.api, &mut head, gate.role).await?;
    if let Some(known) = &gate.parameters {
        let params = Params::of(&head.uri);
        check_parameters(&params, known)?;
        check_stream(&params, &gate.api)?;
    }
    // The request is used up by the handler's extractors. This clone holds the body's memory until the handler ends.
    let command_memory = CommandMemory::default();
    head.extensions.insert(command_memory.clone());
    contained(&gate.api.listener, handler.run(Request::from_parts(head, body))).await
}

/// A bug that one request meets fails that request alone.
async fn contained(listener: &Source, handling: impl Future<Output = Response>) -> Result<Response, ApiError> {
    AssertUnwindSafe(handling).catch_unwind().await.map_err(|payload| {
        report_panic(listener, &payload.into());
        ApiError::internal("the request failed inside the gateway: see its log")
    })
}

pub(super) fn report_panic(listener: &Source, panic: &Panic) {
    listener.count("panics", 1);
    listener.error(format!("a request failed: {panic}"));
}

/// Someone without a token is not told which routes there are.
async fn no_such_route(State(api): State<Arc<Api>>, request: Parts) -> ApiError {
    let unknown = || ApiError::not_found(format!("there is no route {}", quote(request.uri.path())));
    auth::identify(&api, &request).await.err().unwrap_or_else(unknown)
}

async fn no_such_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {}", quote(uri.path()), quote(method.as_str()));
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}

fn parameter_names(operation: &Operation) -> Arc<[String]> {
    let declared = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
        RefOr::T(parameter) => Some(parameter.name.as_str()),
        RefOr::Ref(_) => None,
    });
    declared.chain(COMMON_PARAMETERS).map(String::from).collect()
}

/// A misspelt filter would otherwise give a wrong answer that looks right. Names from `_` are left to cache busters.
fn check_parameters(params: &Params, known: &[String]) -> Result<(), ApiError> {
    let is_known = |name: &str| name.starts_with('_') || known.iter().any(|known| known == name);
    let Some(name) = params.names().find(|name| !is_known(name)) else { return Ok(()) };
    let advice = nearest(name, known.iter().map(String::as_str)).map(|meant| format!("; did you mean `{meant}`?"));
    let message = format!("this route has no parameter {}{}", quote(name), advice.unwrap_or_default());
    Err(ApiError::new(StatusCode::BAD_REQUEST, "bad_parameter", message))
}

/// An offset means nothing in another stream, so a client that holds one may say which stream it is from.
fn check_stream(params: &Params, api: &Api) -> Result<(), ApiError> {
    let Some(named) = params.text("stream_id")? else { return Ok(()) };
    match api.reader.stream_id()?.to_string() {
        own if own == named => Ok(()),
        own => {
            let message = format!("the stream_id {} is not this store's, which is {own}", quote(named));
            Err(ApiError::new(StatusCode::CONFLICT, "other_stream", message))
        }
    }
}

/// Gives every response the API's shape of errors and its common headers.
async fn finish(uri: Uri, mut response: Response) -> Response {
    // axum refuses a path that it cannot parse in plain text of its own.
    let is_plain =
        response.headers().get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"text/plain"));
    if is_plain && response.status() == StatusCode::BAD_REQUEST {
        let cause = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
        response = ApiError::bad_request(String::from_utf8_lossy(&cause)).into_response();
    }
    if let Some(dialect) = Dialect::of(uri.path()) {
        response = dialect.dress(uri.path(), response);
    }
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().entry(CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

#[cfg(test)]
mod tests {
    use millrace_status::{SourceKind, Status};

    use super::*;
    use crate::Workers;

    #[tokio::test]
    async fn a_panic_in_a_job_fails_its_request_and_is_counted_and_the_worker_goes_on() {
        let status = Status::default();
        let listener = status.source(SourceKind::HttpListener, "http");
        let workers = Workers::new(1);
        let handling = async { workers.run::<()>(|| panic!("a bug")).await.into_response() };
        assert_eq!(contained(&listener, handling).await.unwrap_err().status, StatusCode::INTERNAL_SERVER_ERROR);
        assert_eq!(status.reports()[0].counters.more["panics"], 1);
        assert!(workers.run(|| Ok(())).await.is_ok());
    }

    /// Opening a route to everyone, or letting readers change something, must be a decision made here too.
    #[test]
    fn few_routes_are_public_and_readers_change_nothing() {
        let public = ["/", "/assets/{folder}/{file}", "/health", "/healthz", "/ping"];
        let posted_questions = ["/api/v1/backtest", "/api/v1/sql", "/query"];
        for Route { path, role, declaration, .. } in all().0 {
            let (_, method, _) = openapi::sole_operation(&mut declaration());
            assert_eq!(role.is_none(), public.contains(&&*path), "{path}");
            let only_reads = method == Method::GET || posted_questions.contains(&&*path);
            assert!(only_reads || role.is_some_and(|role| role != Role::Read), "{path}");
        }
    }
}
