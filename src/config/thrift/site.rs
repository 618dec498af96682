//! Reads Hadoop's `*-site.xml` files.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::properties::Properties;

/// Later files win.
pub fn load(files: &[PathBuf]) -> Result<Properties> {
    let mut properties = Properties::default();
    for file in files {
        let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        // Comments are often in Latin-1.
        let parsed = parse(&encoding_rs::UTF_8.decode(&bytes).0);
        properties.overlay(parsed.with_context(|| file.display().to_string())?);
    }
    Ok(properties)
}

pub fn parse(xml: &str) -> Result<Properties> {
    let options = ParsingOptions { allow_dtd: true, ..Default::default() };
    // The parser's own message can quote part of a value.
    let document = Document::parse_with_options(xml, options)
        .map_err(|error| anyhow!("not well-formed XML at {}; correct it", error.pos()))?;
    let root = document.root_element();
    ensure!(root.has_tag_name("configuration"), "no <configuration>; give a Hadoop site file");
    ensure!(
        !root.descendants().any(|node| node.has_tag_name("include")),
        "<xi:include> is not followed; remove it, and list that file in `site-xml`"
    );
    let (mut properties, mut problems) = (Properties::default(), Vec::new());
    for property in root.descendants().filter(|node| node.has_tag_name("property")) {
        let name = field(property, "name");
        if let Err(problem) = properties.set(&name, &field(property, "value")) {
            problems.push(format!("`{}` is {problem}", name.trim()));
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join(". "));
    Ok(properties)
}

fn field(property: Node, name: &str) -> String {
    match property.children().find(|child| child.has_tag_name(name)) {
        Some(child) => child.children().filter(Node::is_text).filter_map(|n| n.text()).collect(),
        None => property.attribute(name).unwrap_or_default().to_owned(),
    }
}
