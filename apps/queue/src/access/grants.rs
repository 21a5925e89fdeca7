//! A user's permissions in one virtual host: a pattern of names for each kind of access.

use std::sync::Arc;

use std::collections::BTreeMap;
use std::fmt;

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

/// What permissions call the exchange whose name is empty.
pub(crate) const DEFAULT_EXCHANGE: &str = "amq.default";
const PATTERN_BYTES_MAX: usize = 4096;
/// Patterns are matched on the broker, so one that backtracks this much counts as not matching.
const BACKTRACKS_MAX: usize = 10_000;
const COMPILED_BYTES_MAX: usize = 1 << 20;

/// A regular expression that may match anywhere in a name. The empty one matches no name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pattern {
    text: String,
    /// `None` for the two trivial patterns. It is shared, as listings clone thousands.
    regex: Option<Arc<Regex>>,
}

impl Pattern {
    pub fn everything() -> Pattern {
        Pattern { text: ".*".into(), regex: None }
    }

    #[inline]
    pub fn is_everything(&self) -> bool {
        self.regex.is_none() && !self.text.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.regex.as_ref().map_or(!self.is_empty(), |regex| regex.is_match(name).unwrap_or(false))
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Pattern, String> {
        if text.len() > PATTERN_BYTES_MAX {
            return Err(format!("a pattern may have at most {PATTERN_BYTES_MAX} bytes"));
        }
        let compile = || {
            let mut builder = RegexBuilder::new(&text);
            builder.backtrack_limit(BACKTRACKS_MAX).delegate_size_limit(COMPILED_BYTES_MAX);
            builder
                .build()
                .map_err(|error| format!("{text:?} is not a regular expression: {error}"))
        };
        let regex = (!matches!(text.as_str(), "" | ".*")).then(compile).transpose()?.map(Arc::new);
        Ok(Pattern { text, regex })
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.text
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Right {
    Configure,
    Write,
    Read,
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["configure", "write", "read"][*self as usize])
    }
}

/// The default allows nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
    /// By exchange. They are set and stored apart from the three above.
    #[serde(skip)]
    pub topics: BTreeMap<String, TopicGrant>,
}

impl Grant {
    pub fn full() -> Grant {
        let [configure, write, read] = [(); 3].map(|()| Pattern::everything());
        Grant { configure, write, read, topics: BTreeMap::new() }
    }

    pub fn allows(&self, right: Right, name: &str) -> bool {
        [&self.configure, &self.write, &self.read][right as usize].matches(name)
    }
}

/// The routing keys that a user may publish with, and bind with, on one topic exchange.
#[derive(Clone)]
pub(crate) struct TopicGrant {
    write: Pattern,
    read: Pattern,
}

impl TopicGrant {
    /// `{username}` and `{vhost}` in a pattern stand for those names, taken literally.
    pub fn new([write, read]: [&str; 2], user: &str, vhost: &str) -> Result<TopicGrant, String> {
        let compile = |text: &str| {
            let text = text.replace("{username}", &fancy_regex::escape(user));
            Pattern::try_from(match text.as_str() {
                "" => "^$".into(),
                "^.*" | ".*$" | "^.*$" => ".*".into(),
                _ => text.replace("{vhost}", &fancy_regex::escape(vhost)),
            })
        };
        Ok(TopicGrant { write: compile(write)?, read: compile(read)? })
    }

    pub fn keys(&self, right: Right) -> &Pattern {
        if right == Right::Read { &self.read } else { &self.write }
    }
}
