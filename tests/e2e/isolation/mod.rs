//! One table's failure affects no other, and an outage fails all tables at once.

mod jobs;
mod outages;
mod output;
mod panics;
mod tables;
