//! Glue's limits. Prose is cut to fit; anything else that does not fit is refused by name.

use super::error::GlueError;
use crate::catalog::{HiveColumn, HivePartition, HiveTable, Parameters, Storage};

pub const CREATES_PER_CALL: usize = 100;
pub const UPDATES_PER_CALL: usize = 100;
pub const DELETES_PER_CALL: usize = 25;
pub const READS_PER_CALL: usize = 1000;
pub const MAX_SEGMENTS: usize = 10;

// In bytes.
const NAME: usize = 255;
const COMMENT: usize = 255;
const TYPE: usize = 131_072;
const DESCRIPTION: usize = 2048;
const LOCATION: usize = 2056;
const PARTITION_VALUE: usize = 1024;
const PARAMETER_VALUE: usize = 512_000;

type Checked = Result<(), GlueError>;

pub fn comment(text: &str) -> String {
    cut(&text.replace("\r\n", " "), COMMENT, &['\t'])
}

pub fn description(text: &str) -> String {
    cut(text, DESCRIPTION, &['\t', '\r', '\n'])
}

fn cut(text: &str, most: usize, controls: &[char]) -> String {
    let text = text.replace(|c| is_forbidden(c) && !controls.contains(&c), " ");
    text[..text.floor_char_boundary(most)].to_owned()
}

fn is_forbidden(c: char) -> bool {
    c < ' ' || matches!(c, '\u{fffe}' | '\u{ffff}')
}

pub fn check_table(table: &HiveTable) -> Checked {
    table.keys.iter().try_for_each(check_column)?;
    check_storage(&table.storage)?;
    check_parameters(&table.parameters)
}

pub fn check_partition(partition: &HivePartition) -> Checked {
    partition.key.hive_values().try_for_each(|value| {
        fits("the partition value", value, value, PARTITION_VALUE, "partition by a shorter one")
    })?;
    check_storage(&partition.storage)?;
    check_parameters(&partition.parameters)
}

fn check_storage(Storage { location, columns, .. }: &Storage) -> Checked {
    fits("the location", location, location, LOCATION, "shorten `table-location`")?;
    columns.iter().try_for_each(check_column)
}

fn check_column(HiveColumn { name, hive_type, .. }: &HiveColumn) -> Checked {
    let remedy = "leave the column out with `exclude-columns`";
    fits("the name of column", name, name, NAME, remedy)?;
    fits("the type of column", name, hive_type, TYPE, remedy)
}

fn check_parameters(parameters: &Parameters) -> Checked {
    parameters.iter().try_for_each(|(key, value)| {
        let shorten = "shorten it in `table-properties`";
        let remedy = match key.as_str() {
            "avro.schema.literal" => "use `format: parquet`, or replicate fewer columns",
            _ => shorten,
        };
        fits("the name of parameter", key, key, NAME, shorten)?;
        fits("the parameter", key, value, PARAMETER_VALUE, remedy)
    })
}

fn fits(what: &str, name: &str, text: &str, most: usize, remedy: &str) -> Checked {
    if text.len() <= most {
        return Ok(());
    }
    let (shown, length) = (&name[..name.floor_char_boundary(100)], text.len());
    Err(GlueError::refused(format!(
        "{what} `{shown}` has {length} bytes, and Glue takes {most}; {remedy}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_is_cut_between_characters_and_loses_what_glue_forbids() {
        assert_eq!(comment("a\r\nb\nc\td\0"), "a b c\td ");
        assert_eq!(comment(&"é".repeat(200)), "é".repeat(127));
        assert_eq!(description("a\nb\u{b}"), "a\nb ");
        assert_eq!(description(&"x".repeat(3000)).len(), 2048);
    }
}
