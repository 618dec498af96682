//! Judges keys before any value is read: unknown, misshapen, refused or without meaning here.

use std::collections::HashSet;

use itertools::Itertools;

use super::document::{Setting, Value};
use super::keys::{self, Handling};
use super::loads::LOADS;
use super::path::{Branch, KeyPath, ROOT, Step, relax};
use super::report::Report;
use super::settings::Settings;

pub fn check_keys(settings: &Settings, report: &Report) {
    let all = || settings.under("").map(|(_, setting)| setting);
    let variable_groups: HashSet<_> = all()
        .filter(|setting| settings.is_referred_to(setting))
        .map(|setting| setting.path.shown(1))
        .collect();
    let mut reported = HashSet::new();
    for setting in all() {
        let Setting { path, origin, key_origin, .. } = setting;
        if !path.is_unknown() {
            check_known(setting, settings, report);
        } else if settings.is_referred_to(setting) || is_anchor_holder(setting) {
            // The user's own.
        } else if !variable_groups.contains(&path.shown(1)) {
            // The search for similar keys is slow, so it is not repeated for each value below one key.
            if reported.insert((key_origin, path.shown(1))) {
                report.problem(key_origin, &path.shown(1), unknown(path));
            }
        } else if setting.text().is_some() {
            let problem = "unknown key, and no placeholder refers to it; use it or remove it";
            report.problem(origin, &path.shown(usize::MAX), problem);
        }
    }
}

/// An anchor does not excuse what looks like a misspelled section.
fn is_anchor_holder(setting: &Setting) -> bool {
    let Setting { path, in_anchor_holder, .. } = setting;
    *in_anchor_holder
        && path.known.is_empty()
        && closest(&relax(&path.rest[0].written()), &ROOT.children).is_empty()
}

fn check_known(setting: &Setting, settings: &Settings, report: &Report) {
    let Setting { path, key_origin, value, .. } = setting;
    let problem = |text: &str| report.problem(key_origin, &path.known, text);
    match (path.branch.handling, &path.rest[..], value) {
        (_, [], Value::Null) => {}
        (None, _, Value::Text(_)) if is_list_of_entries(path) => problem(NEEDS_DASHES),
        (None, _, Value::Text(_)) => {
            let example = path.branch.children[0].name;
            problem(&format!("takes keys, not a value; put them below it, as in `{example}: …`"));
        }
        (None | Some(Handling::Silent), ..) => {}
        (Some(Handling::Text), [], Value::Text(_)) => {}
        (Some(Handling::Text), ..) => {
            problem("takes one value; put it in quotes if it starts with `[` or `{`");
        }
        (Some(Handling::List), [], Value::Text(_) | Value::List)
        | (Some(Handling::List), [Step::Index(_)], Value::Text(_)) => {}
        (Some(Handling::List), ..) => {
            problem(
                "takes a list of values; quote an item that holds `: ` or starts with `[` or `{`",
            );
        }
        (Some(Handling::Map), [] | [Step::Name(_), ..], Value::Map)
        | (Some(Handling::Map), [Step::Name(_), ..], Value::Text(_) | Value::Null) => {}
        (Some(Handling::Map), ..) => {
            problem("takes `name: value` pairs; quote a value that starts with `[`")
        }
        // An empty list or map asks for nothing, and a full one is judged by what it holds.
        (_, _, Value::List | Value::Map) => {}
        (Some(Handling::Ignored(_)), ..) if settings.is_referred_to(setting) => {}
        (Some(Handling::Ignored(reason)), ..) => {
            report.note(key_origin, &path.known, format!("ignored: {reason}"));
        }
        (Some(Handling::Refused(message)), ..) => problem(message),
    }
}

fn is_list_of_entries(path: &KeyPath) -> bool {
    [keys::ENTRIES, LOADS].contains(&path.known.as_str())
}

const NEEDS_DASHES: &str = "takes a list; start each entry with `- `";

fn unknown(path: &KeyPath) -> String {
    let name = match &path.rest[0] {
        Step::Index(_) => {
            return format!("`{}` takes keys, not a list; remove the `- `", path.known);
        }
        Step::Name(_) if is_list_of_entries(path) => {
            return format!("`{}` {NEEDS_DASHES}", path.known);
        }
        Step::Name(name) => relax(name),
    };
    if name.contains([':', '=']) {
        return "unknown key; write `key: value`, with a space after the colon".to_owned();
    }
    if name.contains(')') {
        return "inside `{…}` a comma ends a value; put the whole value in quotes".to_owned();
    }
    let quoted =
        |names: Vec<&str>| names.iter().take(3).map(|name| format!("`{name}`")).join(" or ");
    let here = closest(&name, &path.branch.children);
    // A load's keys are of no use to a replication.
    let may_be_meant = |key: &&Branch| {
        !key.pattern.starts_with(&format!("{LOADS}[")) || path.known.starts_with(LOADS)
    };
    let elsewhere = closest(&name, ROOT.descendants().into_iter().filter(may_be_meant));
    let misplaced = elsewhere.iter().any(|branch| branch.relaxed_name == name);
    let longer = path.branch.children.iter().filter(|child| child.relaxed_name.contains(&name));
    let longer = longer.map(|child| child.name).collect_vec();
    if !here.is_empty() && !misplaced {
        format!("unknown key; did you mean {}?", quoted(here.iter().map(|key| key.name).collect()))
    } else if !elsewhere.is_empty() {
        let in_entry = |pattern: &str| pattern.starts_with(keys::ENTRIES);
        let patterns = elsewhere.iter().map(|branch| branch.pattern.as_str());
        let nearest = patterns.max_set_by_key(|pattern| in_entry(pattern) == in_entry(&path.known));
        format!("unknown key at this level; did you mean {}?", quoted(nearest))
    } else if !longer.is_empty() && name.len() > 3 {
        format!("unknown key; did you mean {}?", quoted(longer))
    } else {
        "unknown key; remove it, or find the right one in docs/configuration.md".to_owned()
    }
}

/// The keys whose names are nearest to `name`, if a slip of the fingers explains the difference.
fn closest<'a>(name: &str, keys: impl IntoIterator<Item = &'a Branch>) -> Vec<&'a Branch> {
    let tolerance = (name.len() / 4).clamp(1, 3);
    let distance = |key: &&Branch| strsim::osa_distance(name, &key.relaxed_name);
    keys.into_iter()
        .filter(|key| key.relaxed_name.len().abs_diff(name.len()) <= tolerance)
        .filter(|key| distance(key) <= tolerance)
        .min_set_by_key(distance)
}
