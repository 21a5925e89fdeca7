//! The OpenAPI document, made from the very types that the controllers take and return.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub(super) struct Document {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

fn content(schema: impl serde::Serialize) -> Value {
    json!({"application/json": {"schema": schema}})
}

impl Document {
    pub fn new() -> Document {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into());
        Document { schemas: settings.into_generator(), paths: Map::new() }
    }

    pub fn add<In: JsonSchema, Out: JsonSchema>(&mut self, path: &str, summary: &str) {
        let operation = json!({
            "operationId": path.rsplit('/').next(),
            "summary": summary,
            "requestBody": {"required": true, "content": content(self.schemas.subschema_for::<In>())},
            "responses": {
                "200": {"description": "Done, and on disk", "content": content(self.schemas.subschema_for::<Out>())},
                "default": {"description": "Refused", "content": content(json!({"$ref": "#/components/schemas/Error"}))},
            },
        });
        self.paths.insert(path.into(), json!({"post": operation}));
    }

    pub fn finish(mut self) -> Value {
        let mut schemas = self.schemas.take_definitions(true);
        let error = json!({
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
        });
        schemas.insert(
            "Error".into(),
            json!({"type": "object", "required": ["error"], "properties": {"error": error}}),
        );
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Plainsail queue", "version": env!("CARGO_PKG_VERSION")},
            "paths": self.paths,
            "components": {"schemas": schemas, "securitySchemes": {"basic": {"type": "http", "scheme": "basic"}}},
            "security": [{"basic": []}],
        })
    }
}
