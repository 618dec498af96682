//! Collects problems and notes, each with the place that caused it.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use itertools::Itertools;

/// Every problem of a configuration, one on each line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .problems.join("\n"))]
pub struct ConfigError {
    problems: Vec<String>,
}

/// Where a setting was written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    File { name: Rc<str>, line: usize },
    Environment(Rc<str>),
    CommandLine,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { name, line } => write!(f, "{name}:{line}"),
            Self::Environment(variable) => write!(f, "environment variable {variable}"),
            Self::CommandLine => f.write_str("command line"),
        }
    }
}

struct Remark {
    origin: Origin,
    path: String,
    text: String,
}

impl Remark {
    fn new(origin: &Origin, path: &str, text: impl fmt::Display) -> Self {
        Self { origin: origin.clone(), path: path.to_owned(), text: text.to_string() }
    }

    /// Equal for all the entries that share one line of a file through an anchor.
    fn cause(&self) -> (Origin, String, String) {
        let path = match self.origin {
            Origin::File { .. } => self.path.split_once("].").map_or(&*self.path, |split| split.1),
            _ => &self.path,
        };
        (self.origin.clone(), path.to_owned(), self.text.clone())
    }

    fn line(&self) -> String {
        let separator = if self.path.is_empty() { "" } else { ": " };
        let line = format!("{}: {}{separator}{}", self.origin, self.path, self.text);
        line.replace(char::is_control, " ")
    }
}

#[derive(Default)]
pub struct Report {
    problems: RefCell<Vec<Remark>>,
    notes: RefCell<Vec<Remark>>,
}

impl Report {
    pub fn problem(&self, origin: &Origin, path: &str, text: impl fmt::Display) {
        self.problems.borrow_mut().push(Remark::new(origin, path, text));
    }

    pub fn note(&self, origin: &Origin, path: &str, text: impl fmt::Display) {
        self.notes.borrow_mut().push(Remark::new(origin, path, text));
    }

    /// The notes, unless there are problems.
    pub fn finish(self) -> Result<Vec<String>, ConfigError> {
        let problems = lines(self.problems.into_inner());
        if problems.is_empty() {
            Ok(lines(self.notes.into_inner()))
        } else {
            Err(ConfigError { problems })
        }
    }
}

fn lines(mut remarks: Vec<Remark>) -> Vec<String> {
    remarks.sort_by(|a, b| a.origin.cmp(&b.origin));
    remarks.iter().unique_by(|remark| remark.cause()).map(Remark::line).collect()
}
