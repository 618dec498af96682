//! The current binary against replicas that a released one wrote. See tests/fixtures/README.md.

mod archives;
mod faults;
mod fixture;
mod healthy;
mod names;
