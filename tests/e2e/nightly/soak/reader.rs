//! A reader of the replicas, who must only ever see whole versions, and never go back in time.

use std::collections::BTreeMap;

use super::source::{FLEETING_DAY, TABLES, day_of, rows_in, summary_sql};
use crate::support::World;

#[derive(Default)]
pub struct Reader {
    /// The latest version seen of each table and day.
    versions: BTreeMap<(u64, u64), u64>,
    pub reads: u64,
    pub switches: u64,
}

impl Reader {
    /// The rows of [`summary_sql`], sorted and checked; or Trino's error.
    pub fn read(&mut self, world: &World) -> Result<Vec<[u64; 6]>, String> {
        let mut rows: Vec<[u64; 6]> =
            serde_json::from_value(world.try_trino(&summary_sql())?).unwrap();
        rows.sort_unstable();
        let mut seen = BTreeMap::new();
        for &[table, day, version, count, ids, last_id] in &rows {
            let name = format!("day {day} of {} in {rows:?}", TABLES[table as usize]);
            assert!(seen.insert((table, day), version).is_none(), "mixed versions: {name}");
            assert_eq!([count, ids, last_id], [rows_in(version); 3], "not whole: {name}");
            assert_eq!(day_of(version), day, "in the wrong partition: {name}");
            let before = self.versions.insert((table, day), version).unwrap_or(version);
            assert!(before <= version, "older than version {before}: {name}");
            self.switches += u64::from(before != version);
        }
        for key in self.versions.keys().filter(|(_, day)| *day != FLEETING_DAY) {
            assert!(seen.contains_key(key), "{key:?} is missing from {rows:?}");
        }
        self.reads += 1;
        Ok(rows)
    }
}
