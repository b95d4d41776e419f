//! `/openapi.json`. A test puts it together from what each handler declares, and keeps `gateway/openapi.json` equal to
//! that: the code that builds it would be a megabyte of the binary.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use millrace_net::access::Role;
use serde::Deserialize;

use super::routes::Routes;

const DOCUMENT: &str = include_str!("../../../openapi.json");

pub(super) fn routes(routes: &mut Routes) {
    routes.add(Role::Read, __path_openapi, openapi);
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
async fn openapi() -> impl IntoResponse {
    ([(CONTENT_TYPE, "application/json")], DOCUMENT)
}

/// The document, as far as the router reads it.
#[derive(Deserialize)]
pub(super) struct Declared {
    /// By path, then by method.
    paths: BTreeMap<String, BTreeMap<String, Operation>>,
}

#[derive(Deserialize)]
struct Operation {
    #[serde(default)]
    parameters: Vec<Parameter>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
}

impl Declared {
    pub fn read() -> Declared {
        serde_json::from_str(DOCUMENT).expect("a test has written the document")
    }

    pub fn parameters(&self, path: &str, method: &str) -> impl Iterator<Item = &str> {
        let operation = self.paths.get(path).and_then(|operations| operations.get(method));
        operation.into_iter().flat_map(|operation| &operation.parameters).map(|parameter| &*parameter.name)
    }
}

#[cfg(test)]
mod tests {
    use utoipa::openapi::extensions::Extensions;
    use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
    use utoipa::openapi::{ComponentsBuilder, Content, Info, OpenApi, Paths, Ref, ResponseBuilder};
    use utoipa::{PartialSchema, ToSchema};

    use super::*;
    use crate::error::ErrorAnswer;
    use crate::routes;

    fn assemble() -> OpenApi {
        let (mut paths, mut schemas) = (Paths::new(), vec![(ErrorAnswer::name().into_owned(), ErrorAnswer::schema())]);
        ErrorAnswer::schemas(&mut schemas);
        let error = Content::new(Some(Ref::from_schema_name(ErrorAnswer::name())));
        let error = ResponseBuilder::new().description("An error").content("application/json", error).build();
        for route in routes::all().0 {
            let mut operation = (route.operation)();
            operation.responses.responses.insert("default".to_owned(), error.clone().into());
            if let Some(role) = route.role {
                operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
                operation.extensions = Some(Extensions::from_iter([("x-role", role.to_string())]));
            }
            (route.schemas)(&mut schemas);
            paths.add_path_operation(route.path, route.methods, operation);
        }
        let mut document = OpenApi::new(Info::new("Millrace", env!("CARGO_PKG_VERSION")), paths);
        let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        document.components =
            Some(ComponentsBuilder::new().schemas_from_iter(schemas).security_scheme("token", token).build());
        document
    }

    #[test]
    fn the_document_is_what_the_handlers_declare() {
        let assembled = assemble().to_pretty_json().unwrap() + "\n";
        if std::env::var_os("MILLRACE_BLESS").is_some() {
            return std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../../openapi.json"), assembled).unwrap();
        }
        let value = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert!(value(&assembled) == value(DOCUMENT), "run `MILLRACE_BLESS=1 cargo test --lib openapi`");
    }
}
