//! Tells a graph from any other, and stays the same when its weights are retrained.
//!
//! Sources and weight files store fingerprints, so each version is a format that must stay readable.

use std::fmt;

use super::Graph;

/// The versions hash the same text. They differ in which constants are weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Version {
    /// A float of one element is a weight unless its rank is 0.
    One = 1,
    /// A float of one element is a weight if training can change it.
    Two = 2,
}

impl Version {
    pub const CURRENT: Self = Self::Two;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fingerprint {
    pub version: Version,
    hash: u64,
}

impl Fingerprint {
    /// `version` is the one that the graph was decoded for.
    pub fn of(graph: &Graph, version: Version) -> Self {
        Self { version, hash: xxhash_rust::xxh3::xxh3_64(graph.fingerprint_text().as_bytes()) }
    }

    /// Reads the spelling that `Display` gives.
    pub fn parse(text: &str) -> Option<Self> {
        let (version, digits) = text.split_once(':')?;
        let version = match version {
            "1" => Version::One,
            "2" => Version::Two,
            _ => return None,
        };
        Self::with_digits(version, digits)
    }

    pub fn with_digits(version: Version, digits: &str) -> Option<Self> {
        Some(Self { version, hash: u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16)? })
    }

    /// The spelling in a source that was lifted from this graph and spells the tidied one.
    pub fn with_tidied(self, tidied: &Graph) -> String {
        format!("{self}/{:016x}", Self::of(tidied, self.version).hash)
    }

    /// Whether both stand for one graph with the same weights and literals, whatever their versions.
    pub fn matches(self, other: Self) -> bool {
        self.hash == other.hash
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{:016x}", self.version as u8, self.hash)
    }
}
