//! Compares a new copy with the partition that it would replace, where that may be the only copy.

use anyhow::Result;

use super::values::{FileIndex, PartitionFiles, count_common_rows};
use crate::plan::archive::Overlap;
use crate::plan::blueprint::Blueprint;
use crate::plan::steps::Decision;
use crate::replica::FinishedSlice;
use crate::run::Run;
use crate::store::Object;
use crate::table::schema::{Field, Kind};
use crate::table::state::LiveSlice;

/// What happens to `live` instead, if the unpublished `copy` lacks too many of its rows. They are
/// compared on the columns that the files of `live` have, since a column added later is NULL in them.
pub async fn compare_with_archive(
    run: &Run,
    plan: &Blueprint,
    (live, index): (&LiveSlice, &FileIndex),
    copy: &FinishedSlice,
    overlap: Overlap,
) -> Result<Option<Decision>> {
    // Files that cannot be compared count as having no row in common.
    let not_comparable = overlap.find_rejection(1, 1, 0);
    let (job, format) = (&plan.job, plan.mapping.format);
    let Ok(old) = PartitionFiles::read(run, job, live, index, format).await? else {
        return Ok(not_comparable);
    };
    let fields = keep_stored_fields(&plan.staged_fields(), "", &old);
    let loses_column = plan.dropped_columns().iter().any(|path| old.has_column(path));
    if !old.files.is_empty() && (fields.is_empty() || overlap == Overlap::All && loses_column) {
        return Ok(not_comparable);
    }
    let store = run.store(job, &copy.folder).await;
    let new_files: Vec<_> = (copy.files.iter())
        .map(|file| Object {
            key: file.location.path.clone(),
            size: file.bytes,
            age: Default::default(),
        })
        .map(|object| (store.clone(), object))
        .collect();
    let counts = count_common_rows(&old.files, &new_files, format, &fields, &run.stop).await?;
    Ok(overlap.find_rejection(counts.old_rows, copy.provenance.rows, counts.common_rows))
}

fn keep_stored_fields(fields: &[Field], parent: &str, files: &PartitionFiles) -> Vec<Field> {
    let keep = |field: &Field| {
        let path = format!("{parent}{}", field.name.to_lowercase());
        let kind = match &field.kind {
            Kind::Struct(inner) => {
                Kind::Struct(keep_stored_fields(inner, &format!("{path}."), files))
            }
            scalar => scalar.clone(),
        };
        files.has_column(&path).then(|| Field { kind, ..field.clone() })
    };
    fields.iter().filter_map(keep).collect()
}
