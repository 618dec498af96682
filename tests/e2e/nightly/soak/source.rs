//! Three tables that keep changing, in such a way that any version of a partition proves itself.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::nightly::fixtures::by_day;
use crate::support::World;

pub const TABLES: [&str; 3] = ["native", "reshaped", "whole"];

/// Partitions are the first days of 2024. `whole` has only day 1.
const DAYS: u64 = 3;

/// The day that comes and goes. The others always have rows.
pub const FLEETING_DAY: u64 = DAYS;

/// Every row of a partition has its version, and their ids run from 1 to this. Versions often
/// have equally many rows, so that a count alone does not tell them apart.
pub fn rows_in(version: u64) -> u64 {
    [1, 5, 5, 5, 40][(version / 10 % 5) as usize]
}

/// The last digit of a version is its day.
pub fn day_of(version: u64) -> u64 {
    version % 10
}

pub fn entries(world: &World) -> [Value; 3] {
    TABLES.map(|table| {
        let mut settings = if table == "reshaped" { by_day() } else { json!({}) };
        settings["replication-strategy"] = "PROPAGATE_DELETES".into();
        world.entry(table, settings)
    })
}

/// For each version in each partition: table, day, version, rows, distinct ids and the last id.
pub fn summary_sql() -> String {
    let select = |(index, table)| {
        format!(
            "SELECT {index}, EXTRACT(DAY FROM day), version, COUNT(*), COUNT(DISTINCT id), MAX(id) \
             FROM {table} GROUP BY 2, 3"
        )
    };
    TABLES.iter().enumerate().map(select).join(" UNION ALL ")
}

pub struct Source<'a> {
    world: &'a World,
    random: fastrand::Rng,
    pub changes: u64,
}

impl<'a> Source<'a> {
    pub fn create(world: &'a World, seed: u64) -> Self {
        let mut source = Self { world, random: fastrand::Rng::with_seed(seed), changes: 0 };
        for table in TABLES {
            let partitioning = if table == "native" { "PARTITION BY day" } else { "" };
            world.sql(&format!(
                "CREATE TABLE {table} (id INT64, version INT64, day DATE) {partitioning}"
            ));
            (1..=days_of(table)).for_each(|day| source.rewrite(table, day));
        }
        source
    }

    pub fn change(&mut self) {
        let table = TABLES[self.random.usize(..TABLES.len())];
        let day = self.random.u64(1..=days_of(table));
        if day == FLEETING_DAY && self.random.bool() {
            self.changes += 1;
            self.world.sql(&format!("DELETE {table} WHERE day = '2024-01-0{day}'"));
        } else {
            self.rewrite(table, day);
        }
    }

    /// In one statement, so that the source itself only ever holds whole versions.
    fn rewrite(&mut self, table: &str, day: u64) {
        self.changes += 1;
        let (version, date) = (self.changes * 10 + day, format!("DATE '2024-01-0{day}'"));
        self.world.sql(&format!(
            "MERGE {table} AS t USING (SELECT n FROM UNNEST(GENERATE_ARRAY(1, {})) AS n) AS u ON FALSE \
             WHEN NOT MATCHED THEN INSERT (id, version, day) VALUES (u.n, {version}, {date}) \
             WHEN NOT MATCHED BY SOURCE AND t.day = {date} THEN DELETE",
            rows_in(version)
        ));
    }

    /// The rows of [`summary_sql`], sorted.
    pub fn summary(&self) -> Vec<[u64; 6]> {
        let cell =
            |row: &Value, index: usize| row["f"][index]["v"].as_str().unwrap().parse().unwrap();
        let reply = self.world.sql(&summary_sql());
        let rows = reply["rows"].as_array().unwrap().iter();
        rows.map(|row| std::array::from_fn(|index| cell(row, index))).sorted().collect()
    }
}

fn days_of(table: &str) -> u64 {
    if table == "whole" { 1 } else { DAYS }
}
