//! Follows a key, however it is spelled, through the tree of known keys.

use std::sync::LazyLock;

use anyhow::{Result, ensure};

use super::keys::{self, Handling, Key};
use super::loads;

/// The name of the branch that stands for any index.
const ITEM: &str = "[]";

const MAX_KEY_BYTES: usize = 1024;
const MAX_KEY_PARTS: usize = 32;

/// Returns an upper bound on the steps in `key`, or an error that does not quote an oversized key.
pub fn check_key_size(key: &str) -> Result<usize> {
    ensure!(
        key.len() <= MAX_KEY_BYTES,
        "a key is {} bytes long, and the limit is {MAX_KEY_BYTES}; shorten it",
        key.len()
    );
    let part_count = key.split(['.', '[']).count();
    ensure!(
        part_count <= MAX_KEY_PARTS,
        "a key has {part_count} dotted parts, and the limit is {MAX_KEY_PARTS}; shorten it"
    );
    Ok(part_count)
}

/// A known key, or a section that holds known keys.
#[derive(Default)]
pub struct Branch {
    pub name: &'static str,
    pub relaxed_name: String,
    /// The path from the root, such as `table-replications[].transfer`.
    pub pattern: String,
    /// None for a section.
    pub handling: Option<Handling>,
    pub children: Vec<Branch>,
}

pub static ROOT: LazyLock<Branch> = LazyLock::new(|| {
    let mut root = Branch::default();
    root.grow(keys::global().chain(keys::SHARED).copied());
    root.sprout(keys::ENTRIES)
        .sprout(ITEM)
        .grow(keys::PER_ENTRY.iter().chain(keys::SHARED).copied());
    root.sprout(loads::LOADS).sprout(ITEM).grow(loads::keys());
    root
});

impl Branch {
    fn grow(&mut self, keys: impl Iterator<Item = Key>) {
        for (path, handling) in keys {
            path.split('.').fold(&mut *self, Self::sprout).handling = Some(handling);
        }
    }

    fn sprout(&mut self, name: &'static str) -> &mut Self {
        let index =
            self.children.iter().position(|child| child.name == name).unwrap_or_else(|| {
                let pattern = join(&self.pattern, name);
                self.children.push(Self {
                    name,
                    relaxed_name: relax(name),
                    pattern,
                    ..Self::default()
                });
                self.children.len() - 1
            });
        &mut self.children[index]
    }

    fn find(&self, step: &Step) -> Option<&Self> {
        let wanted = match step {
            Step::Name(name) => relax(name),
            Step::Index(_) => return self.children.iter().find(|child| child.name == ITEM),
        };
        self.children.iter().find(|child| match child.relaxed_name.strip_suffix('*') {
            Some(prefix) => wanted.starts_with(prefix),
            None => wanted == child.relaxed_name && child.name != ITEM,
        })
    }

    pub fn descendants(&self) -> Vec<&Self> {
        let with_descendants = |child| std::iter::once(child).chain(Self::descendants(child));
        self.children.iter().flat_map(with_descendants).collect()
    }
}

/// What the spellings of a key or of a choice have in common.
pub fn relax(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '-' | '_')).map(|c| c.to_ascii_lowercase()).collect()
}

pub fn join(path: &str, name: &str) -> String {
    let dot = if path.is_empty() || name.is_empty() || name.starts_with('[') { "" } else { "." };
    format!("{path}{dot}{name}")
}

#[derive(Clone, Debug)]
pub enum Step {
    Name(String),
    Index(usize),
}

impl Step {
    pub fn written(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Index(index) => format!("[{index}]"),
        }
    }
}

#[derive(Clone)]
pub struct KeyPath {
    /// As far as the path is known.
    pub branch: &'static Branch,
    /// The path of `branch` in the manual's spelling, with its index.
    pub known: String,
    /// What follows: a list's index, a map's key, or something unknown.
    pub rest: Vec<Step>,
}

impl KeyPath {
    pub fn root() -> Self {
        Self { branch: &ROOT, known: String::new(), rest: Vec::new() }
    }

    pub fn step(mut self, step: Step) -> Self {
        match self.branch.find(&step).filter(|_| self.rest.is_empty()) {
            Some(child) => {
                let as_written = child.name == ITEM || child.name.ends_with('*');
                let name = if as_written { &step.written() } else { child.name };
                self.known = join(&self.known, name);
                self.branch = child;
            }
            None => self.rest.push(step),
        }
        self
    }

    /// Follows a key such as `a.b[0].c` or `a[dotted.name]`. User input must pass [`check_key_size`] first.
    pub fn follow(&self, key: &str) -> Self {
        let mut path = self.clone();
        let mut key = key.trim();
        loop {
            let bracketed = key.strip_prefix('[').and_then(|inner| inner.split_once(']'));
            let in_map = path.branch.handling == Some(Handling::Map);
            let (name, after) = match bracketed {
                Some(split) => split,
                None if in_map => (key, ""),
                None => {
                    key.split_at(key.find(['.', '[']).filter(|&at| at > 0).unwrap_or(key.len()))
                }
            };
            path = path.step(match name.parse() {
                Ok(index) if bracketed.is_some() && !in_map => Step::Index(index),
                _ => Step::Name(name.to_owned()),
            });
            key = after.strip_prefix('.').unwrap_or(after);
            if key.is_empty() {
                return path;
            }
        }
    }

    pub fn is_section(&self) -> bool {
        self.branch.handling.is_none() && self.rest.is_empty()
    }

    pub fn is_unknown(&self) -> bool {
        self.branch.handling.is_none() && !self.rest.is_empty()
    }

    /// The same for all spellings of this path.
    pub fn id(&self) -> String {
        self.rest.iter().fold(self.known.clone(), |id, step| match step {
            // The dot keeps it apart from known keys, which are spelled with dashes.
            Step::Name(name) if self.is_unknown() => format!("{id}.{}", relax(name)),
            Step::Name(name) => format!("{id}.{name}"),
            Step::Index(index) => format!("{id}[{index}]"),
        })
    }

    /// The path for a message, with the first `steps` of its rest.
    pub fn shown(&self, steps: usize) -> String {
        // A missing space makes a value, perhaps a secret, part of its key.
        let name =
            |step: &Step| step.written().split_inclusive([':', '=']).take(1).collect::<String>();
        self.rest.iter().take(steps).fold(self.known.clone(), |path, step| join(&path, &name(step)))
    }
}
