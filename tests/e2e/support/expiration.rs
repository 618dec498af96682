//! GoogleSQL statements that make partitions with fixed dates expire.

use jiff::{SignedDuration, Timestamp};

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Expires the daily partitions of `table` up to and including `last_day`. The next day's
/// partition expires 12 hours from now.
pub fn expire_partitions_sql(table: &str, last_day: &str) -> String {
    schedule_expiration_sql(table, last_day, Timestamp::now() - SignedDuration::from_hours(12))
}

/// Sets `partition_expiration_days` so that the partition of `day` expires at `expiry_time`.
pub fn schedule_expiration_sql(table: &str, day: &str, expiry_time: Timestamp) -> String {
    let partition_start: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
    let partition_end = partition_start + SignedDuration::from_hours(24);
    let days = expiry_time.duration_since(partition_end).as_secs_f64() / SECONDS_PER_DAY;
    format!("ALTER TABLE {table} SET OPTIONS (partition_expiration_days = {days:.8})")
}

pub fn clear_expiration_sql(table: &str) -> String {
    format!("ALTER TABLE {table} SET OPTIONS (partition_expiration_days = NULL)")
}
