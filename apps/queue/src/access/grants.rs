//! A user's permissions in one virtual host: a pattern of names for each kind of access.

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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Pattern {
    text: String,
    /// `None` for the two trivial patterns.
    regex: Option<Box<Regex>>,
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

    /// Matches what this does, except `names`. If that cannot be compiled, it matches nothing.
    pub fn without<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Pattern {
        let names = names.into_iter().filter(|name| self.matches(name));
        let excluded = names.map(fancy_regex::escape).collect::<Vec<_>>().join("|");
        let text = match (excluded.is_empty(), self.is_everything()) {
            (true, _) => return self.clone(),
            (false, true) => format!("^(?!(?:{excluded})$)"),
            (false, false) => format!("^(?!(?:{excluded})$).*?(?:{})", self.text),
        };
        Pattern::try_from(text).unwrap_or(Pattern { text: String::new(), regex: None })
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
        let regex = (!matches!(text.as_str(), "" | ".*")).then(compile).transpose()?.map(Box::new);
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

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Grant {
    pub fn full() -> Grant {
        let [configure, write, read] = [(); 3].map(|()| Pattern::everything());
        Grant { configure, write, read }
    }

    pub fn allows(&self, right: Right, name: &str) -> bool {
        [&self.configure, &self.write, &self.read][right as usize].matches(name)
    }
}
