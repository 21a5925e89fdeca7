//! An OpenAPI document, made from the very types that controllers take and return.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::controller::{Controller, Output, handler};
use crate::http::{Endpoint, IntoResponse, Json, Router};

/// What the document says of one controller.
#[derive(Clone)]
pub(crate) struct Description {
    summary: String,
    input: fn(&mut SchemaGenerator) -> Schema,
    output: fn(&mut SchemaGenerator) -> Schema,
}

fn content(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}

fn path_parameters(path: &str) -> impl Iterator<Item = Value> {
    let names = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    names.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    )
}

// The shape of an `http::Error`. Doc comments on these would show in every document.
#[derive(JsonSchema)]
#[schemars(rename = "Error")]
#[expect(dead_code, reason = "only its schema is used")]
struct Refusal {
    error: RefusalFields,
}

#[derive(JsonSchema)]
#[schemars(inline)]
#[expect(dead_code, reason = "only its schema is used")]
struct RefusalFields {
    code: String,
    message: String,
}

impl Router {
    /// Like [`controller`](Self::controller), and the [OpenAPI document](Self::openapi) describes it.
    /// Its input and output derive `schemars::JsonSchema`.
    #[track_caller]
    pub fn documented<Shape: 'static, Kind: 'static, C>(
        self,
        path: &str,
        summary: &str,
        controller: C,
    ) -> Router
    where
        C: Controller<
                Shape,
                In: DeserializeOwned + JsonSchema,
                Out: Output<Kind, Value: JsonSchema>,
            >,
    {
        let description = Description {
            summary: summary.into(),
            input: SchemaGenerator::subschema_for::<C::In>,
            output: SchemaGenerator::subschema_for::<<C::Out as Output<Kind>>::Value>,
        };
        let endpoint = Endpoint::controller(handler(controller));
        self.with_endpoint(path, Endpoint { description: Some(description), ..endpoint })
    }

    /// Serves the [`openapi_document`](Self::openapi_document) of the routes so far at `path`.
    #[track_caller]
    pub fn openapi(self, path: &str, title: &str, version: &str) -> Router {
        let document = self.openapi_document(title, version);
        self.get(path, move |_| Json(&document).into_response())
    }

    /// OpenAPI 3.1 for the [`documented`](Self::documented) controllers, nested ones included. Add to it
    /// what only you know, such as `security`.
    pub fn openapi_document(&self, title: &str, version: &str) -> Value {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        let (mut schemas, mut paths) = (settings.into_generator(), Map::new());
        let described: Vec<_> = self
            .endpoints()
            .filter_map(|(path, endpoint)| {
                Some((path.replace("{*", "{"), endpoint.description.as_ref()?))
            })
            .collect();
        let last_segment = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        for (path, description) in &described {
            let name = last_segment(path);
            let namesakes = described.iter().filter(|other| last_segment(&other.0) == name).count();
            let is_usable = namesakes == 1 && !name.is_empty() && !name.contains('{');
            let id = if is_usable { name } else { path.replace(['/', '{', '}'], "_") };
            let mut operation = json!({
                "operationId": id,
                "summary": description.summary,
                "requestBody": {"required": true, "content": content((description.input)(&mut schemas))},
                "responses": {
                    "200": {"description": "Done", "content": content((description.output)(&mut schemas))},
                    "default": {"description": "Refused", "content": content(schemas.subschema_for::<Refusal>())},
                },
            });
            if path.contains('{') {
                operation["parameters"] = path_parameters(path).collect();
            }
            paths.insert(path.clone(), json!({"post": operation}));
        }
        json!({
            "openapi": "3.1.0",
            "info": {"title": title, "version": version},
            "paths": paths,
            "components": {"schemas": schemas.take_definitions(true)},
        })
    }
}
