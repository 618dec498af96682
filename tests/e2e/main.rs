//! The real binary against the services of `./dev up`. Replicas are read back through Trino.

mod catalogs;
mod cluster;
mod commands;
mod equality;
mod handover;
mod iceberg;
mod iceberg_catalogs;
mod isolation;
mod load;
mod nightly;
mod records;
mod released;
mod reshape;
mod secured;
mod spine;
mod stream;
mod support;
