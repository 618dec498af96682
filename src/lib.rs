//! bqferry keeps Hive-metastore tables in step with BigQuery tables.

pub mod aws;
pub mod bigquery;
pub mod catalog;
pub mod check;
pub mod cli;
pub mod config;
pub mod files;
pub mod google;
pub mod housekeep;
pub mod load;
pub mod notify;
pub mod plan;
pub mod replica;
pub mod replicate;
pub mod retry;
pub mod rewrite;
pub mod run;
pub mod store;
pub mod table;
pub mod verify;

#[cfg(test)]
mod golden_tests;
