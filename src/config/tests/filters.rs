//! `#{…}` in partition filters.

use super::*;

const FILTER: &str = "source-table.partition-filter";

#[test]
fn expressions_give_what_joda_gives() {
    let cases = [
        ("#nowUtc().minusDays(3).toString('yyyy-MM-dd')", "2024-03-28"),
        (" #nowUtc() .plusWeeks( -1 ).toString(\"YYYYMMdd\") ", "20240324"),
        ("#nowUtc()", "2024-03-31T02:05:09.042Z"),
        ("#nowUtc().minusMonths(1).plusYears(1).toString('yy/M/d')", "25/2/28"),
        (
            "#nowUtc().withDayOfMonth(1).withTimeAtStartOfDay().minusMillis(1)",
            "2024-02-29T23:59:59.999Z",
        ),
        (
            "#nowUtc().plusMinutes(5).minusSeconds(9).toString('dd''T''HH:mm:ss.SSSSSS')",
            "31T02:10:00.042000",
        ),
        (
            "#nowUtc().minusHours(2).toString('EEE MMMM xxxx-ww-e D h k K a Z')",
            "Sun March 2024-13-7 91 12 24 0 AM +0000",
        ),
        // London's clocks went forward that night, so a day is not 24 hours.
        ("#nowEuropeLondon().toString()", "2024-03-31T03:05:09.042+01:00"),
        ("#nowEuropeLondon().minusDays(1).hourOfDay", "3"),
        ("#nowEuropeLondon().minusHours(24).getHourOfDay()", "2"),
        ("#nowAmericaLosAngeles().getDayOfMonth()", "30"),
        ("#nowInZone('Asia/Kolkata').toString('HH:mm ZZZ')", "07:35 Asia/Kolkata"),
        ("#nowInZone('-03:00').getDayOfWeek()", "6"),
        ("#zeroPadLeft(#nowUtc().getMonthOfYear(), 2)", "03"),
        ("#zeroPadLeft('}', 3)", "00}"),
    ];
    for key in [FILTER, "copier-options.circus-train-bigquery-partition-filter"] {
        for (expression, expected) in cases {
            let filter = format!("a = '#{{{expression}}}' AND b = #{{1}}");
            let found = first(&entry_with(&[(key, &filter)])).options.partition_filter;
            assert_eq!(found, Some(format!("a = '{expected}' AND b = 1")), "{expression}");
        }
    }
}

#[test]
fn other_expressions_are_refused_by_name() {
    let cases = [
        ("#{#today()}", "this use of `#today` is not supported"),
        ("#{#nowUtc().toDate()}", "this use of `toDate` is not supported"),
        ("#{#nowUtc().minusDays('3')}", "this use of `minusDays` is not supported"),
        ("#{#nowUtc().withDayOfMonth(32)}", "`withDayOfMonth` gives a date that does not exist"),
        ("#{#nowUtc().plusYears(99999999999)}", "`plusYears` gives a date that does not exist"),
        ("#{#nowUtc().toString('G')}", "the pattern letter `G` is not supported"),
        ("#{#nowInZone('Mars/Gale')}", "`Mars/Gale` is not in this system's time zone database"),
        ("#{T(System).exit(1)}", "`#{…}` is not understood from `T(System).exit(1)}` on"),
        ("#{#nowUtc().year - 1}", "`#{…}` is not understood from `- 1}` on"),
        ("#{#nowUtc()", "a `#{` is never closed"),
    ];
    for (filter, problem) in cases {
        let expected = format!("command line: table-replications[0].{FILTER}: {problem}");
        assert_refused(&entry_with(&[(FILTER, filter)]), &expected);
    }
}

#[test]
fn a_filter_that_a_comment_cuts_short_is_refused() {
    for filter in
        ["é = 1 AND year >= #{#nowUtc().year}", "#{'a'} = 1", "a >=\n    #{1}", "\n    #{1} = a"]
    {
        let expected = format!("a.yml:6: table-replications[0].{FILTER}: YAML reads ` #{{` as");
        assert_refused(&with(&format!("  {FILTER}: {filter}\n")), &expected);
    }
}

#[test]
fn a_filter_that_yaml_keeps_whole_is_read() {
    let cases = [
        ("a = '#{1}' # why", Some("a = '1'")),
        ("\"a = #{1}\"", Some("a = 1")),
        (">\n    a =\n    #{1}", Some("a = 1")),
        ("${FILTER:}", None),
    ];
    for (written, expected) in cases {
        let found = first(&with(&format!("  {FILTER}: {written}\n"))).options.partition_filter;
        assert_eq!(found.as_deref(), expected, "{written}");
    }
}
