//! Decides which tables fail when their replicas have the same name or overlapping locations.

use anyhow::anyhow;
use futures::future::join_all;
use itertools::Itertools;

use super::{Run, Unusable, Work};
use crate::config::{Replication, clash};

/// A table's claim to its replica, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    ExplicitEntry,
    ExistingOwner,
    Newcomer,
}

impl Run {
    /// Fails each table that collides with one of the same or a higher priority. Each item comes
    /// with whether it has an explicit entry. The catalog is read only for tables that collide.
    pub(super) async fn resolve_collisions(&self, items: Vec<(Work, bool)>) -> Vec<Work> {
        let (mut work, is_explicit): (Vec<_>, Vec<_>) = items.into_iter().unzip();
        let (positions, tables): (Vec<_>, Vec<_>) = (work.iter().enumerate())
            .filter_map(|(position, item)| Some((position, item.as_ref().ok()?.clone())))
            .unzip();
        let (positions, tables): (Vec<_>, Vec<_>) = (clash(&tables).into_iter())
            .map(|(index, _)| (positions[index], tables[index].clone()))
            .unzip();
        let priorities = (tables.iter().zip(&positions))
            .map(|(table, position)| self.get_priority(table, is_explicit[*position]));
        for (index, problem) in find_losers(&tables, &join_all(priorities).await) {
            work[positions[index]] = Err(Unusable {
                source: tables[index].source.to_string(),
                replica: tables[index].replica.to_string(),
                error: anyhow!(problem),
            });
        }
        work
    }

    async fn get_priority(&self, table: &Replication, is_explicit: bool) -> Priority {
        if is_explicit {
            return Priority::ExplicitEntry;
        }
        match self.replica(table).state().await {
            Ok(Some(state))
                if state.source == table.source.to_string()
                    && state.location.relative(&table.location) == Some("") =>
            {
                Priority::ExistingOwner
            }
            Ok(_) => Priority::Newcomer,
            Err(error) => {
                tracing::warn!("{}: cannot read which source owns it: {error:#}", table.replica);
                Priority::Newcomer
            }
        }
    }
}

/// Returns the index and the error message of each table that must fail.
fn find_losers(tables: &[Replication], priorities: &[Priority]) -> Vec<(usize, String)> {
    let mut losers = Vec::new();
    for priority in priorities.iter().sorted().dedup() {
        let indexes = priorities.iter().positions(|other| other <= priority).collect_vec();
        let contenders = indexes.iter().map(|&index| tables[index].clone()).collect_vec();
        let problems = clash(&contenders).into_iter().map(|(index, text)| (indexes[index], text));
        losers.extend(problems.filter(|(index, _)| priorities[*index] == *priority));
    }
    losers
}

#[cfg(test)]
mod tests {
    use super::Priority::{ExistingOwner, ExplicitEntry, Newcomer};
    use super::*;
    use crate::config::TableOptions;
    use crate::table::name::{ReplicaName, TableRef};

    #[test]
    fn only_the_strongest_claim_survives_a_collision() {
        let tables = ["Orders", "orders", "ORDERS"].map(|source| Replication {
            source: TableRef::new("p", "d", source),
            replica: ReplicaName::new("lake", "orders").unwrap(),
            location: "s3://b/orders".parse().unwrap(),
            options: TableOptions::default(),
        });
        let cases: [(_, &[usize]); _] = [
            ([Newcomer, ExistingOwner, Newcomer], &[0, 2]),
            ([Newcomer, Newcomer, Newcomer], &[0, 1, 2]),
            ([ExistingOwner, Newcomer, ExplicitEntry], &[0, 1]),
            ([ExistingOwner, ExistingOwner, Newcomer], &[0, 1, 2]),
        ];
        for (priorities, expected) in cases {
            let losers = find_losers(&tables, &priorities).into_iter().map(|(index, _)| index);
            assert_eq!(losers.sorted().collect_vec(), expected, "{priorities:?}");
        }
    }
}
