//! Decisions. Nothing here reads the network or a clock.

pub mod archive;
pub mod blueprint;
mod bounds;
pub mod columns;
mod declared;
mod discovery_sql;
pub mod evolve;
pub mod exclusions;
pub mod expiry;
pub mod fingerprint;
pub mod fragment;
pub mod identity;
pub mod keys;
pub mod reshape;
mod row_filter;
pub mod selection;
pub mod shard;
pub mod slices;
pub mod spread;
pub mod steps;
pub mod takeover;
#[cfg(test)]
mod testing;
