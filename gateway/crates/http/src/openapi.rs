//! `/openapi.json`: what the handlers declare, joined into one document.
//!
//! Each route declares a document of its own. Joining them adds what the router does for every route: the token, the
//! role, and the shape of errors. Schemas are known by their type's name, so two types in the API must not share one.

use std::sync::LazyLock;

use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_net::access::Role;
use utoipa::openapi::extensions::Extensions;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Components, ComponentsBuilder, Content, Info, OpenApi, Paths, Ref, ResponseBuilder};
use utoipa::{PartialSchema, ToSchema};

use super::error::ErrorAnswer;
use super::influx::{Dialect, InfluxError, InfluxErrorV2};
use super::routes::{self, Route, Routes, route};

/// The name of the security scheme.
const TOKEN: &str = "token";

/// Made at the first request, so that a gateway nobody asks holds none.
static DOCUMENT: LazyLock<String> =
    LazyLock::new(|| document().to_pretty_json().expect("a document has only text for keys") + "\n");

pub(super) fn routes(routes: &mut Routes) {
    route!(routes, Role::Read, openapi);
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

/// The path, method and operation in the document of one handler.
pub(super) fn sole_operation(declaration: &mut OpenApi) -> (&str, Method, &mut Operation) {
    let (path, item) = declaration.paths.paths.iter_mut().next().expect("a handler declares its path");
    let by_method = [
        (Method::GET, &mut item.get),
        (Method::POST, &mut item.post),
        (Method::PUT, &mut item.put),
        (Method::PATCH, &mut item.patch),
        (Method::DELETE, &mut item.delete),
    ];
    let mut declared = by_method.into_iter().filter_map(|(method, operation)| Some((method, operation.as_mut()?)));
    match (declared.next(), declared.next()) {
        (Some((method, operation)), None) => (path, method, operation),
        _ => panic!("the handler of {path} must declare one of get, post, put, patch and delete"),
    }
}

fn document() -> OpenApi {
    let mut document = OpenApi::new(Info::new("Millrace", env!("CARGO_PKG_VERSION")), Paths::new());
    document.components = Some(common_components());
    for route in routes::all().0 {
        document.merge(describe(&route));
    }
    document
}

fn common_components() -> Components {
    let mut schemas = vec![(ErrorAnswer::name().into_owned(), ErrorAnswer::schema())];
    ErrorAnswer::schemas(&mut schemas);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    ComponentsBuilder::new().schemas_from_iter(schemas).security_scheme(TOKEN, bearer).build()
}

/// What the handler declares, with the route's role and the errors that any route may give.
fn describe(route: &Route) -> OpenApi {
    let mut declaration = (route.declaration)();
    let (path, _, operation) = sole_operation(&mut declaration);
    let error_schema = match Dialect::of(path) {
        None => ErrorAnswer::name(),
        Some(Dialect::V1) => InfluxError::name(),
        Some(Dialect::V2) => InfluxErrorV2::name(),
    };
    operation.tags.take_if(|tags| tags.is_empty());

    let error_body = Content::new(Some(Ref::from_schema_name(error_schema)));
    let error = ResponseBuilder::new().description("An error").content("application/json", error_body).build();
    operation.responses.responses.insert("default".to_owned(), error.into());

    if let Some(role) = route.role {
        operation.security = Some(vec![SecurityRequirement::new(TOKEN, [""; 0])]);
        operation.extensions = Some(Extensions::from_iter([("x-role", role.to_string())]));
    }
    declaration
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::{Value, to_value};

    use super::*;

    fn served() -> Value {
        serde_json::from_str(&DOCUMENT).unwrap()
    }

    /// Joining keeps the first of two namesakes, which would describe the other route wrongly.
    #[test]
    fn no_route_loses_its_operation_or_a_schema_to_a_namesake() {
        let served = served();
        let mut handler_names = HashSet::new();
        for route in routes::all().0 {
            let mut own = describe(&route);
            let (path, method, operation) = sole_operation(&mut own);
            let joined = &served["paths"][path][method.as_str().to_lowercase()];
            assert!(*joined == to_value(&*operation).unwrap(), "two handlers declare {method} {path}");
            let name = operation.operation_id.clone().unwrap();
            assert!(handler_names.insert(name.clone()), "two handlers are named {name}");
            for (name, schema) in own.components.unwrap().schemas {
                let joined = &served["components"]["schemas"][&name];
                assert!(*joined == to_value(schema).unwrap(), "two types are named {name}");
            }
        }
    }

    #[test]
    fn every_reference_leads_to_a_schema() {
        let served = served();
        let references = Vec::from_iter(DOCUMENT.split("\"$ref\": \"#").skip(1));
        assert!(references.len() > 50);
        for rest in references {
            let (pointer, _) = rest.split_once('"').unwrap();
            assert!(served.pointer(pointer).is_some(), "{pointer}");
        }
    }
}
