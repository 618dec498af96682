//! Partition values, and how Hive spells them in names and paths.

use std::fmt::Write;

use anyhow::{Result, bail};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::digest::digest;
use super::key::Key;

pub const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// The metastore's columns for one value and for a partition's whole name.
const MAX_VALUE_BYTES: usize = 255;
const MAX_NAME_BYTES: usize = 767;

/// File systems end a folder's name at 255 bytes, and S3 a whole key at 1,024.
const MAX_FOLDER_BYTES: usize = 200;

/// The key values of one replica partition; none for an unpartitioned replica.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SliceKey(pub Vec<Option<String>>);

impl SliceKey {
    pub fn single(value: Option<String>) -> Self {
        Self(vec![value])
    }

    pub fn value(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    pub fn from_hive_values(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let value = |text: &str| (text != HIVE_NULL).then(|| text.to_owned());
        Self(values.into_iter().map(|text| value(text.as_ref())).collect())
    }

    pub fn hive_values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|value| value.as_deref().unwrap_or(HIVE_NULL))
    }

    pub fn from_hive_name(name: &str) -> Self {
        let values = name.split('/').map(|pair| pair.split_once('=').unwrap_or_default().1);
        Self::from_hive_values(values.map(|value| percent_decode_str(value).decode_utf8_lossy()))
    }

    /// The metastore's name for the partition, such as `day=2024-01-31/country=GB`.
    pub fn hive_name<'a>(&self, key_names: impl IntoIterator<Item = &'a str>) -> String {
        let pairs = key_names.into_iter().zip(self.hive_values());
        pairs.map(|(name, value)| format!("{name}={}", escape(value))).join("/")
    }

    pub fn name(&self, keys: &[Key]) -> String {
        self.hive_name(keys.iter().map(|key| key.name.as_str()))
    }

    /// The partition's folder: its name, unless that is too long for a path.
    pub fn folder(&self, keys: &[Key]) -> String {
        let shorten = |pair: &str| {
            if pair.len() <= MAX_FOLDER_BYTES {
                return pair.to_owned();
            }
            format!(
                "{}-{}",
                &pair[..pair.floor_char_boundary(MAX_FOLDER_BYTES - 33)],
                digest(&pair)
            )
        };
        self.name(keys).split('/').map(shorten).join("/")
    }

    /// Refuses values that would not come back from a reader as they went in.
    pub fn check(&self, keys: &[Key]) -> Result<()> {
        for (key, value) in keys.iter().zip(&self.0) {
            let Some(value) = value else { continue };
            let column = key.column().unwrap_or("...");
            let (problem, remedy) = match value.as_str() {
                "" => ("is empty, which Hive turns into NULL", format!("NULLIF({column}, '')")),
                HIVE_NULL | "\\N" => {
                    ("is read as NULL by Hive and Trino", format!("CONCAT('_', {column})"))
                }
                _ if value.len() > MAX_VALUE_BYTES => {
                    ("is longer than the metastore's 255 bytes", format!("LEFT({column}, 60)"))
                }
                _ if value.contains('\0') => (
                    "holds a NUL, which the metastore cannot store",
                    format!("TO_HEX(CAST({column} AS BYTES))"),
                ),
                _ if value.ends_with(' ') => (
                    "ends with a space, which the metastore's database ignores when it compares names",
                    format!("RTRIM({column})"),
                ),
                _ => continue,
            };
            let shown = &value[..value.floor_char_boundary(60)];
            bail!(
                "the value {shown:?} of partition key `{name}` {problem}; partition by an expression \
                 such as `{remedy} AS {name}_key`, or filter those rows out",
                name = key.name
            );
        }
        let name = self.name(keys);
        if name.len() > MAX_NAME_BYTES {
            bail!(
                "the name of partition `{name}` is longer than the metastore's {MAX_NAME_BYTES} bytes; \
                 partition by fewer or shorter keys"
            );
        }
        Ok(())
    }
}

fn escape(value: &str) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            let _ = write!(escaped, "%{:02X}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::table::key::Rule;
    use crate::table::schema::Kind;

    fn keys() -> [Key; 2] {
        ["a", "b"]
            .map(|name| Key::new(name.into(), Rule::Column { column: name.into() }, Kind::String))
    }

    #[test]
    fn names_are_escaped_as_hive_escapes_them() {
        let key = SliceKey(vec![Some("a/b=c% é}\n".into()), None]);
        assert_eq!(key.name(&keys()), "a=a%2Fb%3Dc%25 é}%0A/b=__HIVE_DEFAULT_PARTITION__");
    }

    #[test]
    fn values_that_would_change_are_refused_by_name() {
        for value in ["", "\\N", HIVE_NULL, "x ", "x\0", &"é".repeat(128)] {
            let error = SliceKey(vec![None, Some(value.into())]).check(&keys()).unwrap_err();
            assert!(error.to_string().contains("partition key `b`"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn any_value_survives_its_name_and_stays_in_its_folder(
            values in prop::collection::vec(prop::option::of("(?s)[./%=\\\\a.]{0,9}.{1,90}"), 2),
        ) {
            let key = SliceKey(values);
            prop_assert_eq!(&SliceKey::from_hive_name(&key.name(&keys())), &key);
            let folder = key.folder(&keys());
            let parts: Vec<_> = folder.split('/').collect();
            prop_assert!(parts.len() == 2 && parts[0].starts_with("a=") && parts[1].starts_with("b="));
            prop_assert!(parts.iter().all(|part| part.len() <= MAX_FOLDER_BYTES));
        }
    }
}
