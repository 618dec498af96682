//! Filter terms that bound one column, and so can rule out a partition by its first and last value.

use sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use sqlparser::dialect::BigQueryDialect;
use sqlparser::parser::Parser;

use super::fragment::Fragment;

/// One-sided comparisons whose conjunction is `term`, or none if `term` is not a range. Each holds
/// for some value of an interval only if it holds at one of the interval's ends.
pub fn split_into_bounds(term: &Fragment) -> Vec<Fragment> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq};
    if term.references.len() != 1 {
        return Vec::new();
    }
    let parser = Parser::new(&BigQueryDialect).try_with_sql(&term.text);
    let texts = match parser.and_then(|mut parser| parser.parse_expr()) {
        Ok(Expr::BinaryOp { left, op, right }) if is_monotonic(&left) || is_monotonic(&right) => {
            match op {
                Gt | GtEq | Lt | LtEq => vec![term.text.clone()],
                Eq => vec![format!("{left} >= {right}"), format!("{left} <= {right}")],
                _ => Vec::new(),
            }
        }
        Ok(Expr::Between { expr, negated: false, low, high }) if is_monotonic(&expr) => {
            vec![format!("{expr} >= {low}"), format!("{expr} <= {high}")]
        }
        _ => Vec::new(),
    };
    texts.iter().filter_map(|text| Fragment::parse(text).ok()).collect()
}

/// Whether `expression` is a name, or a function of one that never decreases as it grows.
fn is_monotonic(expression: &Expr) -> bool {
    match expression {
        Expr::Identifier(name) => !name.value.eq_ignore_ascii_case("CURRENT_DATETIME"),
        Expr::CompoundIdentifier(_) => true,
        Expr::Nested(inner) | Expr::Cast { expr: inner, data_type: DataType::Date, .. } => {
            is_monotonic(inner)
        }
        Expr::Function(function) => {
            let name = function.name.to_string().to_uppercase();
            let FunctionArguments::List(list) = &function.args else { return false };
            // With three arguments DATE takes a year, a month and a day.
            let is_known = matches!(name.as_str(), "DATE" | "TIMESTAMP") && list.args.len() < 3
                || matches!(name.as_str(), "DATE_TRUNC" | "DATETIME_TRUNC" | "TIMESTAMP_TRUNC");
            let first = list.args.first();
            is_known
                && matches!(first, Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) if is_monotonic(first))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_over_a_monotonic_operand_have_bounds() {
        let cases: [(&str, &[&str]); 8] = [
            ("ts >= CURRENT_TIMESTAMP()", &["ts >= CURRENT_TIMESTAMP()"]),
            ("5 < id", &["5 < id"]),
            ("id BETWEEN 1 AND 2 + 3", &["id >= 1", "id <= 2 + 3"]),
            (
                "DATE(ts, 'Asia/Tokyo') = '2024-01-01'",
                &[
                    "DATE(ts, 'Asia/Tokyo') >= '2024-01-01'",
                    "DATE(ts, 'Asia/Tokyo') <= '2024-01-01'",
                ],
            ),
            ("EXTRACT(HOUR FROM ts) = 3", &[]),
            ("CURRENT_DATETIME > DATETIME(ts, 'Europe/London')", &[]),
            ("id NOT BETWEEN 1 AND 2", &[]),
            ("id != 1", &[]),
        ];
        for (term, expected) in cases {
            let bounds = split_into_bounds(&Fragment::parse(term).unwrap());
            let texts: Vec<_> = bounds.iter().map(|bound| bound.text.as_str()).collect();
            assert_eq!(texts, expected, "{term}");
        }
    }
}
