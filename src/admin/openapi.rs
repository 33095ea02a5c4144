//! The parts of the OpenAPI document that every authenticated operation shares.
//!
//! The rest is generated from the handlers' `utoipa::path` attributes and from their types.

use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::OpenApi;

use super::wire::ErrorResponse;

/// Adds the title, the bearer token, and the body of each error response.
pub fn add_common_definitions(document: OpenApi) -> Value {
    let mut document = json!(document);
    document["info"] = json!({"title": "weirmq admin API", "version": "1"});
    document["security"] = json!([{"token": []}]);
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    document["components"]["schemas"]["Problem"] = json!(ErrorResponse::schema());
    let error_content =
        json!({"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}});
    for operation in get_values(&mut document["paths"]).flat_map(get_values) {
        // utoipa would tag each operation with the name of its Rust module.
        operation["tags"] = json!([]);
        if operation.get("security").is_some() {
            continue;
        }
        let responses = &mut operation["responses"];
        let description = "400 for an invalid request, and 401 for a missing or wrong token.";
        responses["default"] = json!({"description": description});
        for response in get_values(responses).filter(|response| response.get("content").is_none()) {
            response["content"] = error_content.clone();
        }
    }
    document
}

fn get_values(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object
        .as_object_mut()
        .into_iter()
        .flat_map(|map| map.values_mut())
}
