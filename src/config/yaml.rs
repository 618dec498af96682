//! Turns a file into trees whose scalars are still text and whose nodes know their lines.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, Tag};

use super::MAX_FILE_BYTES;
use super::path::check_key_size;

/// Aliases of aliases can make a small file stand for a huge or deep one.
const MAX_EXPANDED_BYTES: usize = 4 * MAX_FILE_BYTES;
/// Each setting stores its full path, so a long key costs memory for every value below it.
const MAX_PATH_BYTES: usize = 4 * MAX_FILE_BYTES;
const MAX_DEPTH: usize = 32;
/// What a node counts for, apart from its text.
const NODE_BYTES: usize = 32;

#[derive(Clone)]
pub struct Node {
    pub line: usize,
    pub content: Content,
    /// It defines an anchor, or everything in it does.
    pub only_anchors: bool,
    /// It is unquoted, and what follows is a comment that starts with `#{`.
    pub before_expression: bool,
    expanded_bytes: usize,
    depth: usize,
    flattened: FlattenedSize,
}

/// What a node becomes as settings.
#[derive(Clone, Copy)]
struct FlattenedSize {
    setting_count: usize,
    /// Summed over those settings, for the part of each path below this node.
    path_bytes: usize,
}

impl FlattenedSize {
    const SCALAR: Self = Self { setting_count: 1, path_bytes: 0 };

    fn measure(content: &Content) -> Result<Self, SyntaxError> {
        let mut size = Self::SCALAR;
        let mut add_child = |child: &Node, key_bytes: usize| {
            let Self { setting_count, path_bytes } = child.flattened;
            size.setting_count += setting_count;
            size.path_bytes += path_bytes + setting_count * key_bytes;
        };
        match content {
            Content::List(items) => items.iter().for_each(|item| add_child(item, NODE_BYTES)),
            Content::Map(pairs) => {
                for Pair { key, line, value, .. } in pairs.iter() {
                    let part_count =
                        check_key_size(key).or_else(|error| refuse(*line, error.to_string()))?;
                    add_child(value, key.len() + part_count * NODE_BYTES);
                }
            }
            Content::Null | Content::Text(_) => {}
        }
        Ok(size)
    }
}

#[derive(Clone)]
pub enum Content {
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// The mapping's own pairs, and then those that `<<` brings, strongest first.
    Map(Rc<[Pair]>),
}

#[derive(Clone)]
pub struct Pair {
    pub key: Rc<str>,
    pub line: usize,
    pub value: Node,
    pub merged: bool,
}

pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

fn refuse<T>(line: usize, message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError { line, message: message.into() })
}

/// The root of each document in a file.
pub fn parse(bytes: &[u8]) -> Result<Vec<Node>, SyntaxError> {
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return refuse(1, format!("the file is larger than {limit} MiB; split it"));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or(0);
        return refuse(line + 1, "this is not UTF-8 text; save the file as UTF-8");
    }
    if let Some(line) = text.lines().position(has_no_break_space_as_syntax) {
        return refuse(
            line + 1,
            "YAML takes a no-break space (U+00A0) for text; type a plain space",
        );
    }
    let mut builder = Builder { text: &text, ..Builder::default() };
    for event in Parser::new_from_str(&text) {
        match event {
            Ok((event, span)) => builder.take(event, span)?,
            Err(error) => {
                let message = format!(
                    "not valid YAML ({}); check the indentation, and quote a value that holds \
                     `: ` or starts with a symbol",
                    error.info()
                );
                return refuse(error.marker().line(), message);
            }
        }
    }
    let path_bytes: usize = builder.documents.iter().map(|root| root.flattened.path_bytes).sum();
    if path_bytes > MAX_PATH_BYTES {
        let (size, limit) = (path_bytes >> 20, MAX_PATH_BYTES >> 20);
        return refuse(
            1,
            format!(
                "the full keys of the file's values add up to {size} MiB, and the limit is {limit} MiB; split it"
            ),
        );
    }
    Ok(builder.documents)
}

/// Text pasted from a web page has them in its indentation or after a key, where they cannot be seen.
fn has_no_break_space_as_syntax(line: &str) -> bool {
    let after_indent = line.trim_start_matches([' ', '-']);
    let after_key =
        after_indent.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c));
    after_indent.starts_with('\u{a0}') || after_key.starts_with(":\u{a0}")
}

/// A list or mapping whose end is still to come.
struct Open {
    line: usize,
    anchor: usize,
    children: Vec<Node>,
}

#[derive(Default)]
struct Builder<'a> {
    text: &'a str,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    documents: Vec<Node>,
    expanded_bytes: usize,
}

impl Builder<'_> {
    fn take(&mut self, event: Event, span: Span) -> Result<(), SyntaxError> {
        let line = span.start.line();
        if event.tag().is_some_and(Tag::is_custom) {
            return refuse(line, "YAML reads a leading `!` as a tag; put the value in quotes");
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. });
                let tagged_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let null =
                    plain && !tagged_text && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let node = Node {
                    line,
                    expanded_bytes: NODE_BYTES + value.len(),
                    content: if null { Content::Null } else { Content::Text(value.into()) },
                    only_anchors: false,
                    before_expression: self.expression_follows(span) && plain,
                    depth: 0,
                    flattened: FlattenedSize::SCALAR,
                };
                self.count(&node)?;
                self.place(node, anchor_id);
            }
            Event::Alias { anchor_id, .. } => {
                let Some(target) = self.anchors.get(&anchor_id) else {
                    return refuse(line, "this alias is inside its own anchor; move it out");
                };
                let node = Node { line, only_anchors: false, ..target.clone() };
                self.count(&node)?;
                self.place(node, 0);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.open.push(Open { line, anchor: anchor_id, children: Vec::new() });
            }
            Event::SequenceEnd { .. } => self.close(|items| Ok(Content::List(items.into())))?,
            Event::MappingEnd { .. } => self.close(mapping)?,
            _ => {}
        }
        Ok(())
    }

    /// Also looks past a key's colon, for a value that is nothing but the comment.
    fn expression_follows(&self, span: Span) -> bool {
        let rest = span.end.byte_offset().and_then(|end| self.text.get(end..)).unwrap_or("");
        rest.trim_start_matches(|c: char| c.is_whitespace() || c == ':').starts_with("#{")
    }

    fn count(&mut self, node: &Node) -> Result<(), SyntaxError> {
        self.expanded_bytes += node.expanded_bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return refuse(
                node.line,
                "with its aliases written out the file is too large; split it",
            );
        }
        Ok(())
    }

    fn close(
        &mut self,
        build: impl FnOnce(Vec<Node>) -> Result<Content, SyntaxError>,
    ) -> Result<(), SyntaxError> {
        let Open { line, anchor, children } = self.open.pop().expect("the parser pairs its events");
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return refuse(line, format!("nested more than {MAX_DEPTH} levels deep; flatten it"));
        }
        let inner_bytes: usize = children.iter().map(|child| child.expanded_bytes).sum();
        let content = build(children)?;
        let only_anchors = match &content {
            Content::List(items) => !items.is_empty() && items.iter().all(|item| item.only_anchors),
            Content::Map(pairs) => {
                !pairs.is_empty() && pairs.iter().all(|pair| pair.value.only_anchors)
            }
            _ => false,
        };
        let expanded_bytes = NODE_BYTES + inner_bytes;
        let flattened = FlattenedSize::measure(&content)?;
        let node = Node {
            line,
            content,
            only_anchors,
            before_expression: false,
            expanded_bytes,
            depth,
            flattened,
        };
        self.place(node, anchor);
        Ok(())
    }

    fn place(&mut self, mut node: Node, anchor: usize) {
        if anchor != 0 {
            node.only_anchors = true;
            self.anchors.insert(anchor, node.clone());
        }
        self.open.last_mut().map_or(&mut self.documents, |open| &mut open.children).push(node);
    }
}

/// `children` are keys and values in turn.
fn mapping(children: Vec<Node>) -> Result<Content, SyntaxError> {
    let mut pairs = Vec::new();
    let mut merged = None;
    for [key, value] in children.as_chunks().0 {
        let Content::Text(name) = &key.content else {
            return refuse(
                key.line,
                "a key must be text; put a value that starts with `{` in quotes",
            );
        };
        if &**name != "<<" {
            let before_expression = key.before_expression || value.before_expression;
            let value = Node { before_expression, ..value.clone() };
            pairs.push(Pair { key: name.clone(), line: key.line, value, merged: false });
        } else if merged.replace(merged_pairs(value)?).is_some() {
            return refuse(key.line, "`<<` is given twice; write `<<: [*first, *second]`");
        }
    }
    pairs.extend(merged.into_iter().flatten());
    Ok(Content::Map(pairs.into()))
}

fn merged_pairs(value: &Node) -> Result<Vec<Pair>, SyntaxError> {
    let sources = match &value.content {
        Content::List(items) => items,
        _ => std::slice::from_ref(value),
    };
    let mut merged = Vec::new();
    for source in sources {
        let Content::Map(pairs) = &source.content else {
            return refuse(source.line, "`<<` merges only mappings; write `<<: *anchor`");
        };
        merged.extend(pairs.iter().map(|pair| Pair { merged: true, ..pair.clone() }));
    }
    Ok(merged)
}
