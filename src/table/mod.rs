//! The vocabulary: names, schemas, the type mapping and partition values.

pub mod avro;
pub mod circus_train;
pub mod column;
pub mod digest;
pub mod key;
pub mod location;
pub mod mapping;
pub mod name;
pub mod period;
pub mod retention;
pub mod schema;
pub mod source;
pub mod sql;
pub mod state;
pub mod value;

/// Property tests draw the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(20_240_229),
        failure_persistence: None,
        ..Default::default()
    }
}
