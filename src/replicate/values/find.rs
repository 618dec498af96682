//! The files that a reader of one slice would open.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;

use crate::config::Replication;
use crate::replica::HeldFile;
use crate::run::Run;
use crate::store::{Object, Store};
use crate::table::location::Location;

#[derive(Default)]
pub struct Found {
    /// Each with its name: relative to the slice's folder, if it is in it.
    pub files: Vec<(String, Arc<dyn Store>, Object)>,
    /// How the store differs from what the table names.
    pub wrong: Vec<String>,
}

/// Those that are `named`, or else all in `folder`.
pub async fn find_files(
    run: &Run,
    job: &Replication,
    folder: &Location,
    named: Option<&[HeldFile]>,
) -> Result<Found> {
    let mut found = Found::default();
    let Some(named) = named else {
        let (store, prefix) = (run.store(job, folder).await, folder.key(""));
        for object in store.list(&prefix).await? {
            found.files.push((object.key[prefix.len()..].to_owned(), store.clone(), object));
        }
        found.files.retain(|(name, ..)| is_seen_by_readers(name));
        return Ok(found);
    };
    let located = named.iter().filter(|file| file.has_rows).map(|file| {
        let location: Location = file.path.parse()?;
        let parent = Location {
            path: location.path.rsplit_once('/').unwrap_or_default().0.into(),
            ..location.clone()
        };
        anyhow::Ok((parent, (location, file.bytes)))
    });
    for (parent, files) in located.process_results(|located| located.into_group_map())? {
        let store = run.store(job, &parent).await;
        let listed =
            if parent.is_managed() { None } else { Some(store.list(&parent.key("")).await?) };
        let sizes = listed.map(|all| {
            all.into_iter().map(|object| (object.key, object.size)).collect::<HashMap<_, _>>()
        });
        for (location, size) in files {
            let name = folder.relative(&location).map_or(location.to_string(), str::to_owned);
            match sizes.as_ref().map_or(Some(&size), |sizes| sizes.get(&location.path)) {
                None => found.wrong.push(format!("missing: {name}")),
                Some(stored) if *stored != size => found
                    .wrong
                    .push(format!("{name} has {stored} bytes, and {size} were published")),
                Some(_) => found.files.push((
                    name,
                    store.clone(),
                    Object { key: location.path, size, age: Default::default() },
                )),
            }
        }
    }
    Ok(found)
}

/// Hive, Spark and Trino skip folder markers, and names that begin with `_` or `.`.
pub fn is_seen_by_readers(name: &str) -> bool {
    name.split('/').all(|part| {
        !(part.is_empty() || part.starts_with(['_', '.']) || part.ends_with("_$folder$"))
    })
}
