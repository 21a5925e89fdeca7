//! The code for one service: a type that takes its handlers, and a client.

use std::collections::BTreeSet;

use prost_build::{Comments, Method, Service, ServiceGenerator};

use crate::DESCRIPTORS_FILE;

const GRPC: &str = "::plainsail::grpc";

pub(crate) struct Generator {
    /// The full names of all messages, enums and services.
    pub taken_names: BTreeSet<String>,
}

impl ServiceGenerator for Generator {
    fn generate(&mut self, mut service: Service, code: &mut String) {
        // These would hide the traits' methods. `GetURL` and `GetUrl` come to one name too.
        let mut taken = BTreeSet::from(["clone", "default"].map(String::from));
        for method in &mut service.methods {
            while !taken.insert(method.name.clone()) {
                method.name.push('_');
            }
        }
        let (name, docs) = (&service.name, docs(&service.comments));
        let full_name = match service.package.as_str() {
            "" => service.proto_name.clone(),
            package => format!("{package}.{}", service.proto_name),
        };
        let is_taken = self.taken_names.contains(&format!("{full_name}Client"));
        let client = format!("{name}{}", if is_taken { "Stub" } else { "Client" });
        let handlers: String = service.methods.iter().map(handler).collect();
        let calls: String = service.methods.iter().map(|method| call(&full_name, method)).collect();
        // A program may well use only one of the two, and only some of its methods.
        *code += &format!(
            r#"
/// The handlers of `{full_name}`, for `Router::grpc`.
///
{docs}#[derive(Debug)]
#[allow(dead_code)]
pub struct {name}({GRPC}::Service);

impl ::core::default::Default for {name} {{
    fn default() -> Self {{
        static FILES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/{DESCRIPTORS_FILE}"));
        Self({GRPC}::Service::new({GRPC}::Description {{ name: "{full_name}", files: FILES }}))
    }}
}}

impl ::core::convert::From<{name}> for {GRPC}::Service {{
    fn from(service: {name}) -> Self {{
        service.0
    }}
}}

#[allow(dead_code, clippy::all)]
impl {name} {{
{handlers}}}

/// A client of `{full_name}`.
///
{docs}#[derive(Clone, Debug)]
#[allow(dead_code)]
pub struct {client}(pub {GRPC}::Channel);

#[allow(dead_code, clippy::all)]
impl {client} {{
{calls}}}
"#
        );
    }
}

fn docs(comments: &Comments) -> String {
    let mut text = String::new();
    comments.append_with_indent(0, &mut text);
    text
}

/// The name that `Service` and `Channel` both have for this kind of method.
fn kind(method: &Method) -> &'static str {
    match (method.client_streaming, method.server_streaming) {
        (false, false) => "unary",
        (false, true) => "server_streaming",
        (true, false) => "client_streaming",
        (true, true) => "streaming",
    }
}

fn handler(method: &Method) -> String {
    let Method { name, proto_name, input_type, output_type, .. } = method;
    let (docs, kind) = (docs(&method.comments), kind(method));
    let input = if method.client_streaming {
        format!("{GRPC}::Inputs<{input_type}>")
    } else {
        input_type.clone()
    };
    let rest = match method.server_streaming {
        true => format!(", &mut {GRPC}::Sender<{output_type}>) -> {GRPC}::Result<()>"),
        false => format!(") -> {GRPC}::Result<{output_type}>"),
    };
    format!(
        r#"/// Sets the handler of `{proto_name}`.
///
{docs}pub fn {name}(
    self,
    handler: impl Fn(&{GRPC}::Call<'_>, {input}{rest} + ::core::marker::Send + ::core::marker::Sync + 'static,
) -> Self {{
    Self(self.0.{kind}("{proto_name}", handler))
}}
"#
    )
}

fn call(service: &str, method: &Method) -> String {
    let Method { name, proto_name, input_type, output_type, .. } = method;
    let (docs, kind) = (docs(&method.comments), kind(method));
    let (reply, replies) =
        (format!("{GRPC}::Reply<{output_type}>"), format!("{GRPC}::Replies<{output_type}>"));
    let path = format!(r#""/{service}/{proto_name}""#);
    let (parameter, output, arguments) = match (method.client_streaming, method.server_streaming) {
        (false, is_stream) => (
            format!("input: &{input_type}"),
            if is_stream { replies } else { reply },
            format!("({path}, input)"),
        ),
        (true, false) => (
            format!(
                "inputs: impl ::core::iter::IntoIterator<Item: ::core::borrow::Borrow<{input_type}>>"
            ),
            reply,
            format!("::<{input_type}, _>({path}, inputs)"),
        ),
        (true, true) => (
            String::new(),
            format!("({GRPC}::Sender<{input_type}>, {replies})"),
            format!("({path})"),
        ),
    };
    format!(
        r#"/// Calls `{proto_name}`. Parks.
///
{docs}pub fn {name}(&self, {parameter}) -> ::core::result::Result<{output}, {GRPC}::Status> {{
    self.0.{kind}{arguments}
}}
"#
    )
}
