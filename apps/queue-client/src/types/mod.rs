//! The requests and replies of the JSON API, which the server and the [client](crate::Client) share.

mod messages;
mod replies;
mod requests;

pub use messages::*;
pub use replies::*;
pub use requests::*;
