//! Whether the catalog declares what the source's schema calls for.

use super::{Difference, Kind};
use crate::replica::Declaration;
use crate::replicate::describe::Study;

pub fn differences(study: &Study, declared: &Declaration) -> Vec<Difference> {
    let difference = |detail: String| Difference::new(Kind::Schema, detail);
    if study.is_schema_lost {
        return vec![difference(
            "the schema under `_bqferry/` is missing; `bqferry run` rebuilds it".into(),
        )];
    }
    if study.is_redefined() {
        let mut changes = study.list_schema_changes();
        if changes.is_empty() {
            changes.push("a description, a table property or a setting has changed".to_owned());
        }
        return changes
            .iter()
            .map(|change| difference(format!("since the last run, {change}")))
            .collect();
    }
    let mut found = compare(&declared.wanted, &declared.found);
    found.extend(declared.damage.map(|detail| difference(detail.to_owned())));
    found
}

fn compare(wanted: &[(String, String)], declared: &[(String, String)]) -> Vec<Difference> {
    let difference =
        |name: &str, detail: String| Difference::new(Kind::Schema, detail).in_column(name);
    let wrong = wanted.iter().filter_map(|(name, wanted)| {
        let detail = match declared.iter().find(|column| column.0.eq_ignore_ascii_case(name)) {
            None => "the catalog does not declare it".to_owned(),
            Some(column) if column.1.replace(' ', "").eq_ignore_ascii_case(wanted) => {
                return None;
            }
            Some(column) => format!("the catalog declares it {}, not {wanted}", column.1),
        };
        Some(difference(name, detail))
    });
    let extra = declared
        .iter()
        .filter(|column| !wanted.iter().any(|(name, _)| column.0.eq_ignore_ascii_case(name)))
        .map(|column| {
            difference(&column.0, "the catalog declares it, and it is not replicated".to_owned())
        });
    wrong.chain(extra).collect()
}
