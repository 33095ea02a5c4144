//! The OpenAPI document matches the actual routes, parameters and responses.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Api, build_retained, start_broker};
use crate::support::{Connect, parse_json};

const METHODS: [&str; 4] = ["get", "post", "put", "delete"];

struct OpenApiDocument(Value);

impl OpenApiDocument {
    fn resolve<'a>(&'a self, node: &'a Value) -> &'a Value {
        let target = |path: &str| self.0.pointer(&path[1..]).expect(path);
        node["$ref"].as_str().map_or(node, target)
    }

    /// Whether `value` has each required field of `schema`, no other, and all of the right type.
    fn matches_schema(&self, value: &Value, schema: &Value) -> bool {
        let schema = self.resolve(schema);
        if let Some(choices) = schema["oneOf"].as_array() {
            return choices
                .iter()
                .any(|choice| self.matches_schema(value, choice));
        }
        if let Some(parts) = schema["allOf"].as_array() {
            // A flattened field: the object has the fields of all parts together.
            let mut merged =
                serde_json::json!({"type": "object", "required": [], "properties": {}});
            for part in parts.iter().map(|part| self.resolve(part)) {
                let required = merged["required"].as_array_mut().unwrap();
                required.extend_from_slice(get_elements(&part["required"]));
                let properties = merged["properties"].as_object_mut().unwrap();
                properties.extend(part["properties"].as_object().unwrap().clone());
            }
            return self.matches_schema(value, &merged);
        }
        let has_type = |kind: &str| {
            schema["type"] == kind || get_elements(&schema["type"]).contains(&kind.into())
        };
        match value {
            Value::Null => has_type("null"),
            Value::Bool(_) => has_type("boolean"),
            Value::Number(number) => has_type("number") || has_type("integer") && number.is_u64(),
            Value::String(_) if schema["enum"].is_array() => {
                get_elements(&schema["enum"]).contains(value)
            }
            Value::String(_) => has_type("string"),
            Value::Array(items) => items
                .iter()
                .all(|item| self.matches_schema(item, &schema["items"])),
            Value::Object(fields) => {
                let is_present = |name: &Value| fields.contains_key(name.as_str().unwrap());
                let is_known = |(name, field): (&String, _)| {
                    let property = schema["properties"].get(name);
                    self.matches_schema(field, property.unwrap_or(&schema["additionalProperties"]))
                };
                has_type("object")
                    && get_elements(&schema["required"]).iter().all(is_present)
                    && fields.iter().all(is_known)
            }
        }
    }

    fn list_parameters(&self, operation: &Value) -> BTreeSet<String> {
        let name = |parameter| self.resolve(parameter)["name"].as_str().unwrap().to_owned();
        get_elements(&operation["parameters"])
            .iter()
            .map(name)
            .collect()
    }
}

fn get_elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn every_route_is_described_with_its_methods_parameters_and_need_of_a_token() {
    let (_broker, api) = start_broker("");
    let unauthenticated = Api::new(api.address, "");
    let document = OpenApiDocument(unauthenticated.get("openapi.json"));
    let paths = document.0["paths"].as_object().unwrap();
    for (path, method) in paths
        .keys()
        .flat_map(|path| METHODS.map(|item| (path, item)))
    {
        let request = format!("{} {path}", method.to_uppercase());
        let status = unauthenticated.send(&request, "").status;
        let Some(operation) = paths[path].get(method) else {
            assert_eq!(api.send(&request, "").status, 405, "{request}");
            continue;
        };
        let is_open = operation["security"].is_array();
        assert_eq!(status, if is_open { 200 } else { 401 }, "{request}");

        // The error for an unknown parameter lists the known ones.
        let parameters = document.list_parameters(operation);
        if !parameters.is_empty() {
            let error = api.send(&format!("{request}?unknown="), "").expect(400);
            let known = error.split('`').skip(3).step_by(2).map(String::from);
            assert_eq!(known.collect::<BTreeSet<_>>(), parameters, "{request}");
        }
    }
    // axum can't list its routes.
    let routes = include_str!("../../../src/admin/api/mod.rs").split(".route(");
    for route in routes.skip(1).map(|rest| rest.split('"').nth(1).unwrap()) {
        assert!(paths.contains_key(&format!("/api/v1{route}")), "{route}");
    }
}

#[test]
fn every_response_matches_its_schema() {
    let (broker, api) = start_broker("");
    let document = OpenApiDocument(api.get("openapi.json"));
    let check = |request: &str, kind: &str, actual: Value| {
        let (method, path) = request.split('?').next().unwrap().split_once(' ').unwrap();
        let operation = &document.0["paths"][format!("/api/v1/{path}")][method.to_lowercase()];
        let schema = &operation["responses"]["200"]["content"][kind]["schema"];
        assert!(
            document.matches_schema(&actual, schema),
            "{request}: {actual}"
        );
    };
    broker.create_offline_session("away", "$share/g/#", 1);
    let mut present = broker.connect(Connect::v5("present").username("ann"));
    present.subscribe_with_identifier(1, &["other"], 0);
    let mut watch = api.send("GET watch?filter=%23", "");
    check("GET watch", "application/x-ndjson", watch.read_line());
    present.publish_all([build_retained("a", "text"), build_retained("b/c", [255])]);
    check("GET watch", "application/x-ndjson", watch.read_line());

    for request in [
        "GET status",
        "GET clients",
        "GET client?id=away",
        "GET client/subscriptions?id=present",
        "GET retained?limit=1",
        "GET retained?after=a",
        "GET retained/tree",
        "POST client/disconnect?id=present",
        "DELETE client/backlog?id=away",
        "DELETE client?id=away",
        "DELETE retained?filter=a",
        "POST reload",
    ] {
        check(request, "application/json", api.request_json(request));
    }
    let published = api.send("POST publish", r#"{"topic": "a", "payload": ""}"#);
    check(
        "POST publish",
        "application/json",
        parse_json(&published.expect(200)),
    );
}
