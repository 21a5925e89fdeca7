//! From the handlers of a service to routes.

use prost::Message;

use super::call::{self, refuse_input};
use super::messages::{Reader, encode};
use super::{Call, Inputs, Result, Sender};
use crate::http::{Endpoint, Method, Request, Router};

/// What reflection tells of a service. Generated code makes one.
#[derive(Clone, Copy, Debug)]
pub struct Description {
    /// With its package, such as `shop.Orders`.
    pub name: &'static str,
    /// A `FileDescriptorSet` that has its file, and all that that imports.
    pub files: &'static [u8],
}

/// A service's handlers, by the names of their methods. A generated type fills one in, with the right
/// names and types. None of its calls park.
///
/// # Panics
/// If a method is given a second handler.
#[derive(Debug)]
pub struct Service {
    description: Description,
    routes: Router,
}

impl Service {
    /// Until they get handlers, its methods answer `Unimplemented`.
    pub fn new(description: Description) -> Service {
        Service { description, routes: Router::new() }
    }

    /// One message in, and one out.
    pub fn unary<In: Message + Default, Out: Message>(
        self,
        method: &str,
        handler: impl Fn(&Call<'_>, In) -> Result<Out> + Send + Sync + 'static,
    ) -> Service {
        self.add(method, false, move |call, mut reader| {
            Ok(encode(&handler(call, reader.read_single().map_err(refuse_input)?)?)?)
        })
    }

    /// One message in, and a stream out.
    pub fn server_streaming<In: Message + Default, Out: Message>(
        self,
        method: &str,
        handler: impl Fn(&Call<'_>, In, &mut Sender<Out>) -> Result<()> + Send + Sync + 'static,
    ) -> Service {
        self.add(method, true, move |call, mut reader| {
            let input = reader.read_single().map_err(refuse_input)?;
            handler(call, input, &mut call.sender()).map(|()| Vec::new())
        })
    }

    /// A stream in, and one message out.
    pub fn client_streaming<In: Message + Default, Out: Message>(
        self,
        method: &str,
        handler: impl Fn(&Call<'_>, Inputs<In>) -> Result<Out> + Send + Sync + 'static,
    ) -> Service {
        self.add(method, true, move |call, reader| {
            Ok(encode(&Inputs::lend(reader, |inputs| handler(call, inputs))?)?)
        })
    }

    /// A stream each way.
    pub fn streaming<In: Message + Default, Out: Message>(
        self,
        method: &str,
        handler: impl Fn(&Call<'_>, Inputs<In>, &mut Sender<Out>) -> Result<()> + Send + Sync + 'static,
    ) -> Service {
        self.add(method, true, move |call, reader| {
            let handle = |inputs| handler(call, inputs, &mut call.sender());
            Inputs::lend(reader, handle).map(|()| Vec::new())
        })
    }

    fn add(
        mut self,
        method: &str,
        is_streaming: bool,
        handle: impl Fn(&Call<'_>, Reader) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Service {
        let serve = move |request: &mut Request<'_>| call::serve(request, is_streaming, &handle);
        let endpoint =
            Endpoint { service: Some(self.description), ..Endpoint::new(Method::POST, serve) };
        self.routes =
            self.routes.with_endpoint(&format!("/{}/{method}", self.description.name), endpoint);
        self
    }
}

impl Router {
    /// Adds a [gRPC service](crate::grpc), with a route such as `/shop.Orders/Place` for each method.
    /// The router's limit on a body applies to each message.
    #[track_caller]
    pub fn grpc(self, service: impl Into<Service>) -> Router {
        self.merge(service.into().routes)
    }
}

/// Those on the listener that `call` came to, each once, in the order of their names.
pub(super) fn services(call: &Call<'_>) -> Vec<Description> {
    let mut services: Vec<_> =
        call.router().endpoints().filter_map(|(_, each)| each.service).collect();
    services.sort_by_key(|service| service.name);
    services.dedup_by_key(|service| service.name);
    services
}
