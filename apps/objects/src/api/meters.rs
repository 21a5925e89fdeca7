//! The metrics of calls. Each series is kept, as the registry's own look-up would be a tenth of a get.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use plainsail::http::StatusCode;
use plainsail::metrics::{Counter, Histogram, LATENCY_BOUNDS, Registry};

/// These are counted from 0, so that an alarm on their rate sees the first.
const FAILURES: [StatusCode; 3] = [
    StatusCode::INTERNAL_SERVER_ERROR,
    StatusCode::SERVICE_UNAVAILABLE,
    StatusCode::INSUFFICIENT_STORAGE,
];

/// What is recorded of a call.
pub enum Reading {
    Reply(StatusCode),
    Seconds(f64),
    Bytes(u64),
}

pub struct Meters {
    registry: Registry,
    failures: BTreeMap<StatusCode, Counter>,
    /// By operation, and then by group.
    series: Mutex<BTreeMap<&'static str, BTreeMap<String, Series>>>,
}

#[derive(Default)]
struct Series {
    replies: BTreeMap<StatusCode, Counter>,
    seconds: Option<Histogram>,
    bytes: Option<Counter>,
}

impl Meters {
    pub fn new(registry: Registry) -> Meters {
        let (name, help) =
            ("plainsail_objects_errors_total", "Replies that are the server's fault.");
        let counter =
            |it: StatusCode| (it, registry.counter(name, help, &[("status", it.as_str())]));
        Meters { failures: FAILURES.map(counter).into(), registry, series: Mutex::default() }
    }

    pub fn record(&self, operation: &'static str, group: &str, reading: Reading) {
        let mut all = self.series.lock();
        let groups = all.entry(operation).or_default();
        let series = match groups.get_mut(group) {
            Some(series) => series,
            None => groups.entry(group.into()).or_default(),
        };
        let labels = [("group", group), ("operation", operation)];
        match reading {
            Reading::Reply(status) => {
                let labels = [labels[0], labels[1], ("status", status.as_str())];
                let new = || {
                    self.registry.counter("plainsail_objects_requests_total", "Replies.", &labels)
                };
                series.replies.entry(status).or_insert_with(new).increment();
                self.failures.get(&status).inspect(|failures| failures.increment());
            }
            Reading::Seconds(seconds) => {
                let (name, help) =
                    ("plainsail_objects_request_seconds", "Time until a reply begins.");
                let new = || self.registry.histogram(name, help, &labels, LATENCY_BOUNDS);
                series.seconds.get_or_insert_with(new).observe(seconds);
            }
            Reading::Bytes(bytes) => {
                let (name, help) = ("plainsail_objects_bytes_total", "Content stored or sent.");
                let new = || self.registry.counter(name, help, &labels);
                series.bytes.get_or_insert_with(new).add(bytes);
            }
        }
    }
}
