//! The standard service `grpc.health.v1.Health`.

use std::sync::Arc;
use std::time::Duration;

use super::service::services;
use super::{Call, Code, Description, Result, Sender, Service, Status};
use crate::http::Router;
use crate::{WaitError, time};

/// Every generated service carries its file, for reflection.
const HEALTH: Description = Description { name: "grpc.health.v1.Health", files: &[] };
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;

#[derive(prost::Message)]
struct Question {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(prost::Message)]
struct Answer {
    #[prost(int32, tag = "1")]
    status: i32,
}

struct Health<F>(F);

impl<F: Fn(&str) -> bool> Health<F> {
    fn status(&self, call: &Call<'_>, service: &str) -> i32 {
        if !service.is_empty() && services(call).iter().all(|known| known.name != service) {
            SERVICE_UNKNOWN
        } else if !call.stop_signal().is_given() && self.0(service) {
            SERVING
        } else {
            NOT_SERVING
        }
    }

    fn check(&self, call: &Call<'_>, service: &str) -> Result<Answer> {
        match self.status(call, service) {
            SERVICE_UNKNOWN => {
                Err(Status::new(Code::NotFound, format!("there is no service {service:?}")).into())
            }
            status => Ok(Answer { status }),
        }
    }

    fn watch(&self, call: &Call<'_>, service: &str, answers: &mut Sender<Answer>) -> Result<()> {
        let (stop, mut told) = (call.stop_signal(), None);
        loop {
            let (is_stopping, status) = (stop.is_given(), self.status(call, service));
            if told.replace(status) != Some(status) {
                answers.send(&Answer { status })?;
            }
            if is_stopping {
                return Err(WaitError::Cancelled.into());
            }
            // Of the two ways for this to fail, only the call's own end counts.
            time::timeout(WATCH_INTERVAL, || stop.wait()).or_else(|_| crate::yield_now())?;
        }
    }
}

impl Router {
    /// Adds gRPC's health service. `is_serving` is given the name of one of the listener's services, or
    /// `""` for the whole server, and may park. It is asked each second for as long as somebody watches.
    /// A server that is stopping is not serving.
    pub fn grpc_health(self, is_serving: impl Fn(&str) -> bool + Send + Sync + 'static) -> Router {
        let checker = Arc::new(Health(is_serving));
        let watcher = checker.clone();
        let service = Service::new(HEALTH)
            .unary("Check", move |call, asked: Question| checker.check(call, &asked.service))
            .server_streaming("Watch", move |call, asked: Question, answers| {
                watcher.watch(call, &asked.service, answers)
            });
        self.grpc(service)
    }
}
