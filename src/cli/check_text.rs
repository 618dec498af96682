//! The findings of `check`, for people.

use super::output::word;
use crate::check::{Finding, Status};

pub fn render(findings: &[Finding]) -> String {
    let mut lines = Vec::new();
    for Finding { check, subject, status, detail, remedy } in findings {
        let status = if *status == Status::Failed { "FAILED".to_owned() } else { word(status) };
        lines.push(format!("{status:<8} {check:<15} {subject}: {detail}"));
        lines.extend(remedy.iter().map(|remedy| format!("{:<8} {:<15} {remedy}", "", "  remedy")));
    }
    let with = |status| findings.iter().filter(|finding| finding.status == status).count();
    lines.push(format!(
        "\n{}: {} ok, {} failed, {} with a warning, {} untested.",
        if with(Status::Failed) == 0 { "PASSED" } else { "FAILED" },
        with(Status::Ok),
        with(Status::Failed),
        with(Status::Warning),
        with(Status::Untested)
    ));
    lines.join("\n")
}
