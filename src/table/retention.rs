//! What the catalog records about a partition's presence at the source. The text form is stored.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// When BigQuery expires a partition's oldest and newest rows, in epoch milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub first_ms: u64,
    pub last_ms: u64,
}

impl Expiry {
    pub const NEVER: Self = Self { first_ms: u64::MAX, last_ms: u64::MAX };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Retention {
    /// Written by Circus Train, or by a release that kept archives without a record.
    #[default]
    Unrecorded,
    /// The source had the partition when a run last saw it.
    Live(Expiry),
    /// The source lacks it. It is replaced as soon as it reappears.
    Kept,
    /// The source lacks it, and the replica may have the only copy.
    Archived,
    /// As `Archived`, for a partition of which the source still has the later days.
    PartlyArchived,
}

impl Retention {
    pub fn is_unrecorded(&self) -> bool {
        *self == Self::Unrecorded
    }

    pub fn is_archived(self) -> bool {
        matches!(self, Self::Archived | Self::PartlyArchived)
    }

    /// Whether the partition has rows that the source lacks.
    pub fn is_archived_or_kept(self) -> bool {
        self.is_archived() || self == Self::Kept
    }

    /// The recorded expiry times; [`Expiry::NEVER`] if there are none.
    pub fn get_expiry(self) -> Expiry {
        if let Self::Live(expiry) = self { expiry } else { Expiry::NEVER }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrecorded => f.write_str("unrecorded"),
            Self::Live(Expiry::NEVER) => f.write_str("live"),
            Self::Live(Expiry { first_ms, last_ms }) => write!(f, "expires:{first_ms}/{last_ms}"),
            Self::Kept => f.write_str("kept"),
            Self::Archived => f.write_str("archived"),
            Self::PartlyArchived => f.write_str("partly-archived"),
        }
    }
}

impl FromStr for Retention {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "unrecorded" => Self::Unrecorded,
            "live" => Self::Live(Expiry::NEVER),
            "kept" => Self::Kept,
            "archived" => Self::Archived,
            "partly-archived" => Self::PartlyArchived,
            _ => {
                let times = text.strip_prefix("expires:").and_then(|times| times.split_once('/'));
                let (first, last) = times.with_context(|| format!("unknown retention `{text}`"))?;
                Self::Live(Expiry { first_ms: first.parse()?, last_ms: last.parse()? })
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_text_is_fixed() {
        let cases = [
            (Retention::Live(Expiry::NEVER), "live"),
            (Retention::Live(Expiry { first_ms: 5, last_ms: 7 }), "expires:5/7"),
            (Retention::Kept, "kept"),
            (Retention::Archived, "archived"),
            (Retention::PartlyArchived, "partly-archived"),
        ];
        for (retention, text) in cases {
            assert_eq!(retention.to_string(), text);
            assert_eq!(text.parse::<Retention>().unwrap(), retention);
        }
    }
}
