//! Typed access to the settings under one path. What is wrong is reported, and reads as unset.

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, anyhow, ensure};

use super::document::{Setting, Value};
use super::path::join;
use super::report::Report;
use super::settings::Settings;
use super::{Inputs, expression, placeholder, value};

pub struct Section<'a> {
    settings: &'a Settings,
    inputs: &'a Inputs,
    report: &'a Report,
    path: String,
}

impl<'a> Section<'a> {
    pub fn root(settings: &'a Settings, inputs: &'a Inputs, report: &'a Report) -> Self {
        Self { settings, inputs, report, path: String::new() }
    }

    pub fn child(&self, key: &str) -> Self {
        Self { path: self.id(key), ..*self }
    }

    /// The sections that are the items of the list `key`.
    pub fn items(&self, key: &str) -> Vec<Self> {
        let indexes = self.settings.indexes(&self.id(key));
        indexes.into_iter().map(|index| self.child(&format!("{key}[{index}]"))).collect()
    }

    fn id(&self, key: &str) -> String {
        join(&self.path, key)
    }

    /// Whether `key` is given, rightly or not.
    pub fn has(&self, key: &str) -> bool {
        let id = self.id(key);
        self.settings.get(&id).is_some_and(|setting| !matches!(setting.value, Value::Null))
            || self.settings.under(&format!("{id}[")).next().is_some()
    }

    pub fn refuse(&self, key: &str, problem: impl Display) {
        let id = self.id(key);
        self.report.problem(self.settings.origin(&id), &id, problem);
    }

    pub fn note(&self, key: &str, text: impl Display) {
        let id = self.id(key);
        self.report.note(self.settings.origin(&id), &id, text);
    }

    /// Reports `key` if it is missing. `wanted` says what it should hold.
    pub fn require(&self, key: &str, wanted: &str) -> &Self {
        if !self.has(key) {
            self.refuse(key, format!("missing; give {wanted}"));
        }
        self
    }

    pub fn get<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        self.read(self.settings.get(&self.id(key))?, |text| {
            ensure!(
                !text.contains("#{") || placeholder::is_secret_name(key),
                "`#{{…}}` is evaluated only in partition filters; write the value out"
            );
            parse(not_blank(text)?)
        })
    }

    /// The value as it was written, with no placeholder or expression substituted.
    pub fn get_raw_text(&self, key: &str) -> Option<String> {
        Some(self.settings.get(&self.id(key))?.text()?.trim().to_owned())
    }

    /// Items given by index replace those of a value with commas.
    pub fn list<T>(&self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Option<Vec<T>> {
        if !self.has(key) {
            return None;
        }
        let id = self.id(key);
        let mut items = BTreeMap::new();
        if let Some(whole) = self.settings.get(&id).filter(|whole| whole.text().is_some()) {
            let parsed: Vec<T> =
                self.read(whole, |text| value::split(text).into_iter().map(&parse).collect())?;
            items.extend(parsed.into_iter().map(Some).enumerate());
        }
        for index in self.settings.indexes(&id) {
            items.insert(index, self.get(&format!("{key}[{index}]"), &parse));
        }
        items.into_values().collect()
    }

    /// A map whose keys are literal and pass `check`.
    pub fn map(&self, key: &str, check: impl Fn(&str) -> Result<()>) -> BTreeMap<String, String> {
        let pair = |(name, setting): (&str, &Setting)| {
            let text = self.read(setting, |text| check(name).map(|()| text.to_owned()))?;
            Some((name.to_owned(), text))
        };
        self.settings.under(&format!("{}.", self.id(key))).filter_map(pair).collect()
    }

    /// SQL with its `#{…}` evaluated. A blank filter is none, so that `${FILTER:}` works.
    pub fn filter(&self, key: &str) -> Option<String> {
        let setting = self.settings.get(&self.id(key))?;
        if setting.cut_short {
            self.refuse(
                key,
                "YAML reads ` #{` as the start of a comment, which cuts the filter short; \
                 put the whole filter in double quotes",
            );
            return None;
        }
        let sql = self.read(setting, |text| expression::evaluate_all(text.trim(), self.inputs.now));
        sql.filter(|sql| !sql.is_empty())
    }

    fn read<T>(&self, setting: &Setting, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        let filled =
            placeholder::fill(setting, setting.text()?, self.settings, &self.inputs.environment);
        let parsed = filled.and_then(|filled| {
            ensure!(
                !is_encrypted(&filled.text),
                "`ENC(…)` values cannot be decrypted; put the plain value in an environment \
                 variable and write `${{NAME}}`"
            );
            parse(&filled.text).map_err(|error| match filled.secret {
                true => anyhow!(
                    "not valid, and not shown since it holds a secret; check its placeholders"
                ),
                false => error,
            })
        });
        let path = || setting.path.shown(usize::MAX);
        parsed.map_err(|error| self.report.problem(&setting.origin, &path(), error)).ok()
    }
}

/// A placeholder can put an encrypted value in the middle of another.
fn is_encrypted(text: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    text.match_indices("ENC(").any(|(at, _)| !text[..at].ends_with(in_word))
}

fn not_blank(text: &str) -> Result<&str> {
    ensure!(!text.trim().is_empty(), "empty; give a value or remove the key");
    Ok(text.trim())
}
