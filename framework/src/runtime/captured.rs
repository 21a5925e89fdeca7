//! Context for a closure that runs after the code that made it has returned.

use super::context::Inheritance;

/// The caller's locals and spans, as a child would inherit them.
pub(crate) struct Captured(Inheritance);

impl Captured {
    pub fn from_caller() -> Captured {
        Captured(Inheritance::of_caller())
    }

    pub fn apply_to<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.apply_to(body)
    }
}
