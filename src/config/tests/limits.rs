//! Limits on a configuration's size.

use super::*;

#[test]
fn oversized_keys_are_rejected_without_being_quoted() {
    let list = format!("[{}]", "1,".repeat(100_000));
    let dotted = "a.".repeat(200_000) + "a";
    let cases = [
        (format!("? {}\n: {list}", "k".repeat(100_000)), "a.yml:6: a key is 100000 bytes long"),
        (format!("? {dotted}\n: 1"), "a.yml:6: a key is 400001 bytes long"),
        (format!("{}a: 1", "a.".repeat(100)), "a.yml:6: a key has 101 dotted parts"),
        (format!("{}: {list}", "k".repeat(1_000)), "a.yml:1: the full keys of the file's values"),
        (format!("request-timeout: ${{{dotted}}}"), "a.yml:6: request-timeout: a key is 400001"),
    ];
    for (lines, expected) in cases {
        let message = problems(&with(&lines));
        assert!(message.starts_with(expected) && message.len() < 200, "{message:.200}");
    }
    let inputs = Inputs { overrides: owned(&[(&dotted, "1")]), ..with("") };
    assert_refused(&inputs, "command line: a key is 400001 bytes long");
}

#[test]
fn placeholders_cannot_multiply_a_small_file() {
    let properties: String = (0..100).map(|index| format!("  p{index}: ${{large}}\n")).collect();
    let large = "x".repeat(1_000_000);
    let inputs =
        with(&format!("large: {large}\ntransform-options.table-properties:\n{properties}"));
    assert!(problems(&inputs).contains("placeholders add more than 64 MiB"));
}

/// The planner rejects it, which fails only that table.
#[test]
fn oversized_filter_does_not_fail_the_configuration() {
    let filter = "1+".repeat(1 << 20) + "1";
    let table = first(&entry_with(&[("source-table.partition-filter", &filter)]));
    assert!(table.options.partition_filter == Some(filter));
}
