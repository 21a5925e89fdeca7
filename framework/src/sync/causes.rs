//! Finding a [`WaitError`] inside the errors that wrap one, a channel's among them.

use std::io;

use super::RecvError;
use crate::runtime::{JoinError, WaitError};

impl WaitError {
    /// The `WaitError` among the causes of `error`, if any.
    pub(crate) fn behind(error: &(dyn std::error::Error + 'static)) -> Option<WaitError> {
        if let Some(error) = error.downcast_ref::<io::Error>() {
            return WaitError::behind(error.get_ref()?);
        }
        match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
            (Some(&found), ..)
            | (_, Some(&RecvError::Wait(found)), _)
            | (.., Some(&JoinError::Wait(found))) => Some(found),
            _ => WaitError::behind(error.source()?),
        }
    }

    /// The `WaitError` that `error` was made from, if any. Never parks.
    pub fn of(error: &io::Error) -> Option<WaitError> {
        WaitError::behind(error)
    }
}
