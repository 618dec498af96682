//! Finds replicas that would overwrite one another.

use std::collections::{BTreeMap, HashMap};

use super::model::Replication;
use crate::table::location::{Location, Scheme};

/// Each index, in order, whose replica has another's name, or a location that is another's or
/// lies inside or around it, with what to tell the user.
pub fn clash(replications: &[Replication]) -> Vec<(usize, String)> {
    let mut problems = BTreeMap::new();
    let mut record = |a: usize, b: usize, describe: fn(&Replication, &Replication) -> String| {
        for (one, other) in [(a, b), (b, a)] {
            problems
                .entry(one)
                .or_insert_with(|| describe(&replications[one], &replications[other]));
        }
    };
    let mut by_name = HashMap::new();
    let mut by_folder = HashMap::new();
    for (index, Replication { replica, location, .. }) in replications.iter().enumerate() {
        let first = *by_name.entry(replica).or_insert(index);
        if first != index {
            record(index, first, same_name);
        }
        by_folder.entry(folder(location, &location.path)).or_insert(index);
    }
    for (index, Replication { location, .. }) in replications.iter().enumerate() {
        let path = &location.path;
        let ends = path.match_indices('/').map(|(at, _)| at).chain([0, path.len()]);
        let owners = ends.filter_map(|end| by_folder.get(&folder(location, &path[..end])));
        for &owner in owners.filter(|&&owner| owner != index) {
            record(index, owner, overlap);
        }
    }
    problems.into_iter().collect()
}

/// The same for the three spellings of S3.
fn folder<'a>(location: &'a Location, path: &'a str) -> (Scheme, &'a str, &'a str) {
    let store = if location.scheme.is_s3() { Scheme::S3 } else { location.scheme };
    (store, &location.bucket, path)
}

fn same_name(one: &Replication, other: &Replication) -> String {
    format!(
        "{} is also the replica of {}.{}; give each its own `table-name` or `database-name`",
        one.replica, other.source.dataset_id, other.source.table_id
    )
}

fn overlap(one: &Replication, other: &Replication) -> String {
    format!(
        "{} overlaps {}, the location of {}; give each replica a folder of its own",
        one.location, other.location, other.replica
    )
}
