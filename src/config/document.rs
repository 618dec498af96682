//! Flattens one YAML document into settings, each with its full path.

use std::collections::HashMap;
use std::rc::Rc;

use super::path::{KeyPath, Step};
use super::report::{Origin, Report};
use super::yaml::{Content, Node, Pair};

#[derive(Clone)]
pub struct Setting {
    pub path: KeyPath,
    pub value: Value,
    pub origin: Origin,
    /// Where the path reaches its known key, or its first unknown one.
    pub key_origin: Origin,
    /// YAML took a `#{…}` after the value for a comment.
    pub cut_short: bool,
    /// It lies under a top-level key that only holds anchors.
    pub in_anchor_holder: bool,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(Rc<str>),
    /// What a list or a mapping holds follows it as further settings.
    List,
    Map,
}

impl Setting {
    pub fn new(path: KeyPath, value: Value, origin: Origin) -> Self {
        let key_origin = origin.clone();
        Self { path, value, origin, key_origin, cut_short: false, in_anchor_holder: false }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    fn child(&self, path: KeyPath, node: &Node, origin: Origin) -> Self {
        let value = match &node.content {
            Content::Null => Value::Null,
            Content::Text(text) => Value::Text(text.clone()),
            Content::List(_) => Value::List,
            Content::Map(_) => Value::Map,
        };
        let top_level = self.path.is_section() && self.path.known.is_empty();
        Self {
            key_origin: if self.path.is_section() { &origin } else { &self.key_origin }.clone(),
            cut_short: node.before_expression,
            in_anchor_holder: if top_level { node.only_anchors } else { self.in_anchor_holder },
            ..Self::new(path, value, origin)
        }
    }
}

/// The settings of a document in the order written, each before those inside it.
pub fn flatten(file: &Rc<str>, root: &Node, report: &Report) -> Vec<Setting> {
    let mut walk = Walk { file, report, settings: Vec::new(), values: HashMap::new() };
    let origin = walk.at(root.line);
    match &root.content {
        Content::Null => {}
        Content::Map(pairs) => {
            walk.mapping(&Setting::new(KeyPath::root(), Value::Map, origin), pairs)
        }
        _ => report.problem(&origin, "", "this is not a configuration; write `key: value` lines"),
    }
    walk.settings
}

struct Walk<'a> {
    file: &'a Rc<str>,
    report: &'a Report,
    settings: Vec<Setting>,
    /// Where each value was given, to notice a key that is both dotted and nested.
    values: HashMap<String, Origin>,
}

impl Walk<'_> {
    fn at(&self, line: usize) -> Origin {
        Origin::File { name: self.file.clone(), line }
    }

    fn visit(&mut self, setting: Setting, node: &Node) {
        if matches!(setting.value, Value::Text(_) | Value::List)
            && let Some(first) = self.values.insert(setting.path.id(), setting.origin.clone())
        {
            return self.given_twice(&setting, &first);
        }
        self.settings.push(setting.clone());
        match &node.content {
            Content::Map(pairs) => self.mapping(&setting, pairs),
            Content::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    let path = setting.path.clone().step(Step::Index(index));
                    self.visit(setting.child(path, item, self.at(item.line)), item);
                }
            }
            Content::Null | Content::Text(_) => {}
        }
    }

    fn mapping(&mut self, parent: &Setting, pairs: &[Pair]) {
        let mut lines = HashMap::new();
        for pair in pairs {
            let setting =
                parent.child(parent.path.follow(&pair.key), &pair.value, self.at(pair.line));
            match lines.insert(setting.path.id(), pair.line) {
                None => self.visit(setting, &pair.value),
                Some(_) if pair.merged => {}
                Some(line) => self.given_twice(&setting, &self.at(line)),
            }
        }
    }

    fn given_twice(&self, setting: &Setting, first: &Origin) {
        let path = setting.path.shown(usize::MAX);
        self.report.problem(&setting.origin, &path, format!("also given at {first}; remove one"));
    }
}
