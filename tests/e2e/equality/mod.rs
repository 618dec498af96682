//! After a successful run the replica equals the selected source, apart from counted archives.
//!
//! Each entry is replicated as a Hive table and as an Iceberg table in the same run.

mod archives;
mod columns;
mod entry;
mod expiration;
mod filters;
mod fixture;
mod globs;
mod listing;
mod missing_partitions;
mod overlap;
mod purge;
mod repair;
mod report;
