//! What every end-to-end test uses.

mod command;
mod expiration;
mod s3;
mod services;
mod variant;
mod world;

pub use self::command::{Outcome, Running};
pub use self::expiration::{clear_expiration_sql, expire_partitions_sql, schedule_expiration_sql};
pub use self::s3::S3;
pub use self::services::{Fault, Service, http, trino, variable};
pub use self::variant::Variant;
pub use self::world::World;
