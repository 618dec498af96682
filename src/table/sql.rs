//! Quoting for GoogleSQL. Every name and value reaches a statement through here.

use std::fmt::Write;

use itertools::Itertools;

pub fn identifier(name: &str) -> String {
    quoted(name, '`')
}

pub fn string(text: &str) -> String {
    quoted(text, '\'')
}

pub fn optional_string(text: Option<&str>) -> String {
    text.map_or_else(|| "CAST(NULL AS STRING)".to_owned(), string)
}

/// A column, or a field inside one.
pub fn path(parts: &[String]) -> String {
    parts.iter().map(|part| identifier(part)).join(".")
}

/// The conjunction of `terms`, which is true when there are none.
pub fn all<T: AsRef<str>>(terms: impl IntoIterator<Item = T>) -> String {
    let joined = terms.into_iter().map(|term| format!("({})", term.as_ref())).join(" AND ");
    if joined.is_empty() { "TRUE".to_owned() } else { joined }
}

fn quoted(text: &str, quote: char) -> String {
    let mut out = String::from(quote);
    for character in text.chars() {
        if character == quote || character == '\\' {
            out.extend(['\\', character]);
        } else if character.is_control() {
            let _ = write!(out, "\\u{:04x}", u32::from(character));
        } else {
            out.push(character);
        }
    }
    out.push(quote);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(string("it's \\ a\nline"), r"'it\'s \\ a\u000aline'");
        assert_eq!(identifier("a`; DROP x"), r"`a\`; DROP x`");
    }
}
