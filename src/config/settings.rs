//! Lays files, the environment and the command line over one another.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use super::document::{self, Setting, Value};
use super::keys::{self, Handling};
use super::path::{KeyPath, check_key_size};
use super::report::{Origin, Report};
use super::{Inputs, placeholder, yaml};

const PROFILES: &str = "spring.profiles";
const DEFAULT_PROFILES: [&str; 2] = ["replication", "housekeeping"];

pub struct Settings {
    /// By [`KeyPath::id`].
    by_id: BTreeMap<String, Setting>,
    /// The ids that placeholders name, even in values that were overridden or not selected.
    referred_to: HashSet<String>,
    /// Where to point when something is missing from the top level.
    start: Origin,
    /// How much text placeholders have produced in all values so far.
    pub substituted_bytes: Cell<usize>,
}

impl Settings {
    /// None if a file cannot be parsed, since all its keys would then be reported as missing.
    pub fn gather(inputs: &Inputs, report: &Report) -> Option<Self> {
        let start = match inputs.files.first() {
            Some((name, _)) => Origin::File { name: name.as_str().into(), line: 1 },
            None => Origin::CommandLine,
        };
        let mut settings = Self {
            by_id: BTreeMap::new(),
            referred_to: HashSet::new(),
            start,
            substituted_bytes: Cell::new(0),
        };
        let mut parsed = true;
        for (name, bytes) in &inputs.files {
            let name = Rc::from(name.as_str());
            match yaml::parse(bytes) {
                Ok(roots) => settings.add_file(&name, &roots, inputs, report),
                Err(error) => {
                    report.problem(&Origin::File { name, line: error.line }, "", error.message);
                    parsed = false;
                }
            }
        }
        settings.add_environment(inputs, report);
        for (key, text) in &inputs.overrides {
            match check_key_size(key) {
                Ok(_) => settings.add_text(key, text, Origin::CommandLine),
                Err(error) => report.problem(&Origin::CommandLine, "", error),
            }
        }
        parsed.then_some(settings)
    }

    fn add_file(&mut self, name: &Rc<str>, roots: &[yaml::Node], inputs: &Inputs, report: &Report) {
        let mut for_profiles = Vec::new();
        for root in roots {
            let document = document::flatten(name, root, report);
            document.iter().filter_map(Setting::text).for_each(|text| self.note_references(text));
            match is_selected(&document, &inputs.profiles, report) {
                None => document.into_iter().for_each(|setting| self.set(setting)),
                Some(true) => for_profiles.extend(document),
                Some(false) => {}
            }
        }
        for_profiles.into_iter().for_each(|setting| self.set(setting));
    }

    /// Keys of one part are left out: other programs use names like `REQUEST_TIMEOUT` too.
    fn add_environment(&mut self, inputs: &Inputs, report: &Report) {
        for (key, handling) in keys::global().chain(keys::SHARED) {
            let matters = handling.is_read() || handling.is_refused();
            let variable = placeholder::variable_name(key);
            let text = inputs.environment.get(&variable).filter(|text| !text.is_empty());
            if let Some(text) = text.filter(|_| matters && key.contains('.')) {
                let origin = Origin::Environment(variable.into());
                report.note(&origin, key, "overrides the files");
                self.add_text(key, text, origin);
            }
        }
    }

    fn add_text(&mut self, key: &str, text: &str, origin: Origin) {
        self.note_references(text);
        self.set(Setting::new(KeyPath::root().follow(key), Value::Text(text.into()), origin));
    }

    fn note_references(&mut self, text: &str) {
        let names = placeholder::names(text).filter(|name| check_key_size(name).is_ok());
        let ids = names.map(|name| KeyPath::root().follow(name).id());
        self.referred_to.extend(ids);
    }

    fn set(&mut self, setting: Setting) {
        let id = setting.path.id();
        // Merged by index, `columns: [a]` over `[x, y]` would copy `y`, which nobody asked for.
        if setting.path.branch.handling == Some(Handling::List) {
            self.remove_under(&format!("{id}["));
        }
        if setting.path.branch.handling.is_some() && matches!(setting.value, Value::Null) {
            self.remove_under(&format!("{id}."));
        }
        self.by_id.insert(id, setting);
    }

    fn remove_under(&mut self, prefix: &str) {
        let ids: Vec<_> = self.under(prefix).map(|(rest, _)| format!("{prefix}{rest}")).collect();
        for id in ids {
            self.by_id.remove(&id);
        }
    }

    pub fn get(&self, id: &str) -> Option<&Setting> {
        self.by_id.get(id)
    }

    /// The settings whose ids start with `prefix`, each with the rest of its id.
    pub fn under<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a Setting)> {
        let from_prefix = self.by_id.range(prefix.to_owned()..);
        from_prefix.map_while(move |(id, setting)| Some((id.strip_prefix(prefix)?, setting)))
    }

    /// The indexes that are given for the list `id`.
    pub fn indexes(&self, id: &str) -> BTreeSet<usize> {
        let index = |rest: &str| rest.split_once(']')?.0.parse().ok();
        self.under(&format!("{id}[")).filter_map(|(rest, _)| index(rest)).collect()
    }

    pub fn is_referred_to(&self, setting: &Setting) -> bool {
        self.referred_to.contains(&setting.path.id())
    }

    /// Where `id` was written, or else the nearest section around it.
    pub fn origin(&self, mut id: &str) -> &Origin {
        while !id.is_empty() {
            if let Some((_, setting)) =
                self.under(id).find(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[']))
            {
                return &setting.origin;
            }
            id = &id[..id.rfind(['.', '[']).unwrap_or(0)];
        }
        &self.start
    }
}

/// Whether the document's profiles select it, if it has any.
fn is_selected(document: &[Setting], active: &[String], report: &Report) -> Option<bool> {
    let is_active = |name: &str| match active {
        [] => DEFAULT_PROFILES.contains(&name),
        _ => active.iter().any(|profile| profile.trim() == name),
    };
    let mut names = Vec::new();
    let mut origin = None;
    for setting in document.iter().filter(|setting| setting.path.known == PROFILES) {
        if setting.path.id().starts_with(&format!("{PROFILES}.")) {
            let problem = "a file cannot choose profiles; name them in `--modules`";
            report.problem(&setting.origin, &setting.path.shown(1), problem);
        } else if let Some(text) = setting.text() {
            names.extend(text.split(',').map(str::trim));
            origin = Some(&setting.key_origin);
        }
    }
    let origin = origin?;
    let (barred, wanted): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|name| name.starts_with('!'));
    let selected = !barred.iter().any(|name| is_active(&name[1..]))
        && (wanted.is_empty() || wanted.into_iter().any(is_active));
    if !selected {
        report.note(
            origin,
            PROFILES,
            "this document is skipped, as `--modules` does not select it",
        );
    }
    Some(selected)
}
