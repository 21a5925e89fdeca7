//! What a user may publish, whichever front end it comes through.

use plainsail_amqp::wire::PropertiesView;

use crate::access::{Tag, User};
use crate::config::Config;
use crate::model::Error;

pub(super) struct MessageLimits<'a> {
    pub body_bytes_max: u64,
    user: &'a User,
}

impl<'a> MessageLimits<'a> {
    pub fn new(user: &'a User, config: &Config) -> Self {
        MessageLimits { body_bytes_max: config.max_message_bytes as u64, user }
    }

    #[inline]
    pub fn check(&self, body_size: u64, properties: &PropertiesView<'_>) -> Result<(), Error> {
        let MessageLimits { body_bytes_max, user } = self;
        let is_false =
            |claimed: &&[u8]| *claimed != user.name.as_bytes() && !user.has(Tag::Impersonator);
        let problem = if body_size > *body_bytes_max {
            format!("message size {body_size} is larger than configured max size {body_bytes_max}")
        } else if let Some(claimed) = properties.user_id.filter(is_false) {
            let claimed = String::from_utf8_lossy(claimed);
            format!(
                "user_id property set to '{claimed}' but authenticated user was '{}'",
                user.name
            )
        } else {
            return Ok(());
        };
        Err(Error::precondition(problem))
    }
}
