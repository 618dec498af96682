//! Golden tests of the stored formats. Every expected value is a literal that release 0.1.0
//! produced. Existing replicas contain such values, so when a test here fails, restore the format
//! (with `#[serde(rename)]`, for example) instead of updating the literal.

mod digests;
mod fingerprints;
mod inputs;
mod json;
mod names;
mod parameters;
