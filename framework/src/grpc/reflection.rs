//! The standard service `ServerReflection`, by which a tool learns what a server has.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};

use super::service::services;
use super::{Call, Code, Description, Inputs, Result, Sender, Service};
use crate::http::Router;

/// The versions differ only in name.
const NAMES: [&str; 2] =
    ["grpc.reflection.v1.ServerReflection", "grpc.reflection.v1alpha.ServerReflection"];

#[derive(Message)]
struct Question {
    #[prost(oneof = "Wanted", tags = "3, 4, 5, 6, 7")]
    wanted: Option<Wanted>,
}

#[derive(prost::Oneof)]
enum Wanted {
    #[prost(string, tag = "3")]
    FileNamed(String),
    #[prost(string, tag = "4")]
    FileWithSymbol(String),
    #[prost(message, tag = "5")]
    FileWithExtension(Extension),
    #[prost(string, tag = "6")]
    ExtensionsOf(String),
    #[prost(string, tag = "7")]
    Services(String),
}

#[derive(Message)]
struct Extension {
    #[prost(string, tag = "1")]
    extended: String,
    #[prost(int32, tag = "2")]
    number: i32,
}

#[derive(Message)]
struct Answer {
    #[prost(message, optional, tag = "2")]
    question: Option<Question>,
    #[prost(oneof = "Found", tags = "4, 5, 6, 7")]
    found: Option<Found>,
}

#[derive(prost::Oneof)]
enum Found {
    #[prost(message, tag = "4")]
    Files(Files),
    #[prost(message, tag = "5")]
    Extensions(Extensions),
    #[prost(message, tag = "6")]
    Services(Services),
    #[prost(message, tag = "7")]
    Nothing(Failure),
}

/// A `FileDescriptorSet` has this form too. The files stay encoded, which keeps their custom options.
#[derive(Message)]
struct Files {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    encoded: Vec<Bytes>,
}

#[derive(Message)]
struct Extensions {
    #[prost(string, tag = "1")]
    extended: String,
    #[prost(int32, repeated, tag = "2")]
    numbers: Vec<i32>,
}

#[derive(Message)]
struct Services {
    #[prost(message, repeated, tag = "1")]
    each: Vec<Named>,
}

#[derive(Message)]
struct Named {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Failure {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

/// Whether `symbol` is one of the file's outermost names, or is within one.
fn defines(file: &FileDescriptorProto, symbol: &str) -> bool {
    let within = match file.package() {
        "" => Some(symbol),
        package => symbol.strip_prefix(package).and_then(|rest| rest.strip_prefix('.')),
    };
    let outermost = within.and_then(|within| within.split('.').next());
    let mut names = (file.message_type.iter().map(|each| each.name()))
        .chain(file.enum_type.iter().map(|each| each.name()))
        .chain(file.service.iter().map(|each| each.name()))
        .chain(file.extension.iter().map(|each| each.name()));
    names.any(|name| Some(name) == outermost)
}

/// The numbers of the fields that `file` adds to the message `extended`.
fn extensions(file: &FileDescriptorProto, extended: &str) -> Vec<i32> {
    let mut fields: Vec<&FieldDescriptorProto> = file.extension.iter().collect();
    let mut messages: Vec<&DescriptorProto> = file.message_type.iter().collect();
    while let Some(message) = messages.pop() {
        fields.extend(&message.extension);
        messages.extend(&message.nested_type);
    }
    fields.retain(|field| field.extendee().trim_start_matches('.') == extended);
    fields.iter().map(|field| field.number()).collect()
}

struct Catalog {
    services: Vec<&'static str>,
    /// By name.
    files: BTreeMap<String, (FileDescriptorProto, Bytes)>,
}

impl Catalog {
    fn of(services: &[Description]) -> Result<Catalog> {
        let mut catalog = Catalog { services: Vec::new(), files: BTreeMap::new() };
        // The services of one crate have the same files.
        for files in BTreeSet::from_iter(services.iter().map(|service| service.files)) {
            for encoded in Files::decode(Bytes::from_static(files))?.encoded {
                let file = FileDescriptorProto::decode(encoded.clone())?;
                catalog.files.insert(file.name().into(), (file, encoded));
            }
        }
        // Tools ask for the file of each service that is listed, and give up if one is missing.
        let is_described = |name: &&str| catalog.parsed().any(|file| defines(file, name));
        catalog.services =
            services.iter().map(|service| service.name).filter(is_described).collect();
        Ok(catalog)
    }

    fn parsed(&self) -> impl Iterator<Item = &FileDescriptorProto> {
        self.files.values().map(|(file, _)| file)
    }

    fn answer(&self, wanted: &Wanted) -> Option<Found> {
        match wanted {
            Wanted::FileNamed(name) => self.file(|file| file.name() == name),
            Wanted::FileWithSymbol(symbol) => self.file(|file| defines(file, symbol)),
            Wanted::FileWithExtension(Extension { extended, number }) => {
                self.file(|file| extensions(file, extended).contains(number))
            }
            Wanted::ExtensionsOf(extended) => {
                let numbers = self.parsed().flat_map(|file| extensions(file, extended)).collect();
                Some(Found::Extensions(Extensions { extended: extended.clone(), numbers }))
            }
            Wanted::Services(_) => {
                let each = self.services.iter().map(|&name| Named { name: name.into() }).collect();
                Some(Found::Services(Services { each }))
            }
        }
    }

    /// The file that `is_wanted`, and then all that it imports.
    fn file(&self, is_wanted: impl Fn(&FileDescriptorProto) -> bool) -> Option<Found> {
        let (mut names, mut encoded) =
            (vec![self.parsed().find(|file| is_wanted(file))?.name()], Vec::new());
        while let Some(&name) = names.get(encoded.len()) {
            let (file, bytes) = self.files.get(name)?;
            encoded.push(bytes.clone());
            for import in &file.dependency {
                if !names.contains(&import.as_str()) {
                    names.push(import);
                }
            }
        }
        Some(Found::Files(Files { encoded }))
    }
}

fn reflect(
    call: &Call<'_>,
    mut questions: Inputs<Question>,
    answers: &mut Sender<Answer>,
) -> Result<()> {
    // A tool may keep its stream open for as long as it runs.
    let stop = call.stop_signal();
    while let Some(question) = stop.until(|| questions.next().transpose())?.flatten() {
        let nothing = || {
            Found::Nothing(Failure {
                code: Code::NotFound as i32,
                message: "this server does not have that".into(),
            })
        };
        // Made for each question, so that a stream which is only held open costs little.
        let catalog = Catalog::of(&services(call))?;
        let found = question.wanted.as_ref().and_then(|wanted| catalog.answer(wanted));
        drop(catalog);
        answers.send(&Answer {
            question: Some(question),
            found: Some(found.unwrap_or_else(nothing)),
        })?;
    }
    Ok(())
}

impl Router {
    /// Adds gRPC's reflection, which describes all of the listener's services to tools such as grpcurl.
    pub fn grpc_reflection(self) -> Router {
        let service = |name| {
            Service::new(Description { name, files: &[] })
                .streaming("ServerReflectionInfo", reflect)
        };
        NAMES.into_iter().map(service).fold(self, Router::grpc)
    }
}
