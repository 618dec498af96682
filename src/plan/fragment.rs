//! GoogleSQL that a user wrote. It is parsed to learn what it names, and otherwise kept as typed.

mod limits;
mod offsets;

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, bail, ensure};
use sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, Query, Visit, Visitor,
};
use sqlparser::dialect::{BigQueryDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use self::offsets::Offsets;

const DIALECT: BigQueryDialect = BigQueryDialect;

/// An error message quotes no more of an expression.
const MAX_QUOTED_CHARACTERS: usize = 200;

/// A name that may be a column, or a field inside one.
#[derive(Clone, Debug)]
pub struct Reference {
    pub path: Vec<String>,
    /// Written as `DATE(name)`.
    pub only_its_date: bool,
    pub in_subquery: bool,
    range: Range<usize>,
}

/// One expression.
#[derive(Clone, Debug)]
pub struct Fragment {
    pub text: String,
    pub references: Vec<Reference>,
    pub reads_a_table: bool,
    /// Calls a function that may answer differently each time.
    pub is_random: bool,
    /// Bounds one name, so that what holds at two values holds between them.
    pub is_a_range: bool,
    clock_calls: Vec<ClockCall>,
}

/// `CURRENT_DATE` and its like, up to where a time zone argument would begin.
#[derive(Clone, Debug)]
struct ClockCall {
    range: Range<usize>,
    function: &'static str,
    has_zone: bool,
}

impl Fragment {
    pub fn parse(text: &str) -> Result<Self> {
        let (fragment, alias) = Self::parse_aliased(text)?;
        ensure!(alias.is_none(), "{} is not one GoogleSQL expression", quote_excerpt(text));
        Ok(fragment)
    }

    /// `EXPRESSION` or `EXPRESSION AS name`.
    pub fn parse_aliased(text: &str) -> Result<(Self, Option<String>)> {
        let (mut parser, offsets) = (parser(text)?, Offsets::new(text));
        let (expression, range) =
            next_expression(&mut parser, text, &offsets, DIALECT.prec_unknown())?;
        let alias =
            parser.parse_keyword(Keyword::AS).then(|| parser.parse_identifier()).transpose();
        let alias = alias.with_context(|| not_sql(text))?.map(|name| name.value);
        expect_end(&parser, text)?;
        if range != (0..text.len()) {
            return Ok((Self::parse(&text[range])?, alias));
        }
        let clock_calls = clock_calls(text, &offsets)?;
        let mut finder = Finder { text, offsets, ..Finder::default() };
        let _ = expression.visit(&mut finder);
        let Finder { references, reads_a_table, is_random, .. } = finder;
        let is_a_range = references.len() == 1 && is_a_range(&expression);
        Ok((
            Self {
                text: text.to_owned(),
                references,
                reads_a_table,
                is_random,
                is_a_range,
                clock_calls,
            },
            alias,
        ))
    }

    /// The terms between a predicate's top-level ANDs.
    pub fn split(text: &str) -> Result<Vec<Self>> {
        let whole = Self::parse(text)?;
        let text = &whole.text;
        match parser(text)?.parse_expr()? {
            Expr::Nested(_) => Self::split(&text[1..text.len() - 1]),
            Expr::BinaryOp { op: BinaryOperator::And, .. } => {
                let (mut parser, mut terms) = (parser(text)?, Vec::new());
                let (offsets, precedence) =
                    (Offsets::new(text), DIALECT.prec_value(Precedence::And));
                loop {
                    let (_, range) = next_expression(&mut parser, text, &offsets, precedence)?;
                    terms.extend(Self::split(&text[range])?);
                    if !parser.parse_keyword(Keyword::AND) {
                        return expect_end(&parser, text).map(|()| terms);
                    }
                }
            }
            _ => Ok(vec![whole]),
        }
    }

    pub fn reads_the_clock(&self) -> bool {
        !self.clock_calls.is_empty()
    }

    /// Whether the same rows always give the same answer.
    pub fn is_repeatable(&self) -> bool {
        !(self.reads_the_clock() || self.reads_a_table || self.is_random)
    }

    /// The name that is the whole expression, if it is only that.
    pub fn as_name(&self) -> Option<&[String]> {
        match self.references.as_slice() {
            [only] if only.range == (0..self.text.len()) => Some(&only.path),
            _ => None,
        }
    }

    /// The text with names replaced and, given SQL for `now`, with the clock stopped there.
    pub fn sql(
        &self,
        now: Option<&str>,
        replacement: impl Fn(&[String]) -> Option<String>,
    ) -> String {
        let outer = self.references.iter().filter(|name| !name.in_subquery);
        let mut edits: Vec<_> =
            outer.filter_map(|name| Some((name.range.clone(), replacement(&name.path)?))).collect();
        if let Some(now) = now {
            edits.extend(self.clock_calls.iter().map(|call| {
                let end = if call.has_zone { ", " } else { ")" };
                (call.range.clone(), format!("{}({now}{end}", call.function))
            }));
        }
        edits.sort_by_key(|(range, _)| range.start);
        let (mut text, mut copied_to) = (String::new(), 0);
        for (range, new) in edits {
            // A field named `current_date` inside a replaced name is not a clock call.
            if range.start >= copied_to {
                text.extend([&self.text[copied_to..range.start], &new]);
                copied_to = range.end;
            }
        }
        text + &self.text[copied_to..]
    }
}

fn is_a_range(expression: &Expr) -> bool {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq};
    let is_name = |side: &Expr| matches!(side, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    match expression {
        Expr::Between { expr, negated: false, .. } => is_name(expr),
        Expr::BinaryOp { left, op: Eq | Gt | GtEq | Lt | LtEq, right } => {
            is_name(left) || is_name(right)
        }
        _ => false,
    }
}

fn not_sql(text: &str) -> String {
    format!("{} is not a GoogleSQL expression", quote_excerpt(text))
}

fn quote_excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARACTERS) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

fn parser(text: &str) -> Result<Parser<'static>> {
    limits::check_length(text)?;
    let tokens = Tokenizer::new(&DIALECT, text).tokenize_with_location();
    let tokens = tokens.with_context(|| not_sql(text))?;
    limits::check_depth(tokens.iter().map(|token| &token.token))?;
    Ok(Parser::new(&DIALECT).with_tokens_with_locations(tokens))
}

fn next_expression(
    parser: &mut Parser,
    text: &str,
    offsets: &Offsets,
    precedence: u8,
) -> Result<(Expr, Range<usize>)> {
    let start = parser.peek_token().span.start;
    let expression = parser.parse_subexpr(precedence).with_context(|| not_sql(text))?;
    // The parser may have looked ahead, so it is stepped back onto the expression's last token.
    parser.prev_token();
    let end = parser.next_token().span.end;
    Ok((expression, offsets.get_range(start, end)))
}

fn expect_end(parser: &Parser, text: &str) -> Result<()> {
    match parser.peek_token().token {
        Token::EOF => Ok(()),
        extra => bail!("{}: it goes on with `{extra}`", not_sql(text)),
    }
}

fn clock_calls(text: &str, offsets: &Offsets) -> Result<Vec<ClockCall>> {
    let mut tokens = Tokenizer::new(&DIALECT, text).tokenize_with_location()?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let call = |(index, token): (usize, &TokenWithSpan)| {
        let Token::Word(word) = &token.token else { return None };
        let function = match word.keyword {
            Keyword::CURRENT_DATE => "DATE",
            Keyword::CURRENT_TIME => "TIME",
            Keyword::CURRENT_TIMESTAMP => "",
            _ if word.quote_style.is_none()
                && word.value.eq_ignore_ascii_case("CURRENT_DATETIME") =>
            {
                "DATETIME"
            }
            _ => return None,
        };
        let is = |ahead: usize, wanted: Token| {
            tokens.get(index + ahead).is_some_and(|next| next.token == wanted)
        };
        let taken = if is(1, Token::LParen) { 1 + usize::from(is(2, Token::RParen)) } else { 0 };
        let range = offsets.get_range(token.span.start, tokens[index + taken].span.end);
        Some(ClockCall { range, function, has_zone: taken == 1 })
    };
    Ok(tokens.iter().enumerate().filter_map(call).collect())
}

#[derive(Default)]
struct Finder<'a> {
    text: &'a str,
    offsets: Offsets,
    references: Vec<Reference>,
    reads_a_table: bool,
    is_random: bool,
    subquery_depth: usize,
    /// Words such as the `DAY` of `DATE_TRUNC(d, DAY)`, which look like columns.
    date_parts: HashSet<Location>,
    dated: HashSet<Location>,
}

impl Finder<'_> {
    fn note_name(&mut self, parts: &[Ident]) {
        let (start, end) = (parts[0].span.start, parts[parts.len() - 1].span.end);
        let is_clock = parts[0].quote_style.is_none()
            && parts[0].value.eq_ignore_ascii_case("CURRENT_DATETIME");
        let range = self.offsets.get_range(start, end);
        let is_field = self.text[..range.start].trim_end().ends_with('.');
        if !is_clock && !is_field && !self.date_parts.contains(&start) {
            self.references.push(Reference {
                path: parts.iter().map(|part| part.value.clone()).collect(),
                only_its_date: self.dated.contains(&start),
                in_subquery: self.subquery_depth > 0,
                range,
            });
        }
    }

    fn note_call(&mut self, function: &Function) {
        let full_name = function.name.to_string().to_uppercase();
        let name = full_name.trim_start_matches("SAFE.");
        let is_users_own = name.contains('.') && !name.starts_with("NET.");
        self.is_random |= is_users_own || matches!(name, "RAND" | "GENERATE_UUID" | "SESSION_USER");
        let arguments = arguments(function);
        let date_part = match name.rsplit_once('_') {
            Some((_, "TRUNC") | ("LAST", "DAY")) => arguments.get(1),
            Some((_, "DIFF")) => arguments.get(2),
            _ => None,
        };
        let words = match date_part {
            Some(Expr::Function(week)) => self::arguments(week),
            word => word.into_iter().copied().collect(),
        };
        let start = |word: &Expr| {
            if let Expr::Identifier(word) = word { Some(word.span.start) } else { None }
        };
        self.date_parts.extend(words.into_iter().filter_map(start));
        if let ("DATE", [only]) = (name, arguments.as_slice()) {
            self.dated.extend(start(only));
        }
    }
}

fn arguments(function: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    let positional = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    positional.collect()
}

impl Visitor for Finder<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, _: &ObjectName) -> ControlFlow<()> {
        self.reads_a_table = true;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        match expression {
            Expr::Identifier(name) => self.note_name(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.note_name(parts),
            Expr::Function(function) => self.note_call(function),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn terms(filter: &str) -> Vec<String> {
        Fragment::split(filter).unwrap().into_iter().map(|term| term.text).collect()
    }

    #[test]
    fn only_top_level_ands_split() {
        assert_eq!(terms("a = 1 AND b = 2 OR c"), ["a = 1 AND b = 2 OR c"]);
        assert_eq!(terms(" ((a AND (b OR c))) -- why\n and d # end"), ["a", "b OR c", "d"]);
    }

    #[test]
    fn text_that_would_escape_its_parentheses_is_refused() {
        for filter in ["a) OR (TRUE", "a; DROP TABLE t", "a = 'open", "a AS b", "", "a /* open"] {
            assert!(Fragment::split(filter).is_err(), "{filter}");
        }
    }

    #[test]
    fn date_parts_and_functions_are_not_columns() {
        let text = "DATE_TRUNC(date, MONTH) > DATE_SUB(DATE(u.ts), INTERVAL 1 DAY) \
                    OR DATE_DIFF(a[OFFSET(0)].day, b, WEEK(MONDAY)) = EXTRACT(YEAR FROM CURRENT_DATETIME)";
        let names: Vec<_> =
            Fragment::parse(text).unwrap().references.iter().map(|r| r.path.join(".")).collect();
        assert_eq!(names, ["date", "u.ts", "a", "b"]);
    }

    #[test]
    fn names_are_replaced_and_the_clock_stopped() {
        let text = "'é day' < day OR\n day IN (CURRENT_DATE, current_date(), CURRENT_DATE('Asia/Tokyo'), CURRENT_TIMESTAMP())";
        assert_eq!(
            Fragment::parse(text).unwrap().sql(Some("T"), |_| Some("k".into())),
            "'é day' < k OR\n k IN (DATE(T), DATE(T), DATE(T, 'Asia/Tokyo'), (T))"
        );
    }

    const TERMS: [&str; 12] = [
        "day BETWEEN '2024-01-01' AND '2024-01-31'",
        "n NOT BETWEEN 1 AND 2",
        "s = 'it\\'s AND é'",
        "s = \"x AND y\"",
        "REGEXP_CONTAINS(s, r'\\d AND \\w')",
        "CASE WHEN a AND b THEN 1 END = 1",
        "NOT (a AND b)",
        "IF(a AND b, 1, 0) = 1",
        "`x AND y` IS NOT NULL",
        "n IN (SELECT n FROM d.t WHERE a AND b)",
        "a IS DISTINCT FROM b",
        "ts > TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 7 DAY)",
    ];

    proptest! {
        #![proptest_config(crate::table::seeded())]

        #[test]
        fn terms_come_back_as_typed(
            parts in prop::collection::vec(
                (prop::sample::select(&TERMS[..]), any::<bool>(), prop::sample::select(&[" AND ", "\r\nand\t", " /* AND */ AND "][..])),
                1..6,
            ),
        ) {
            let mut filter = String::new();
            for (index, (term, nested, joint)) in parts.iter().enumerate() {
                filter += if index == 0 { "" } else { joint };
                filter += &if *nested { format!("({term})") } else { (*term).to_owned() };
            }
            prop_assert_eq!(terms(&filter), parts.iter().map(|part| part.0).collect::<Vec<_>>());
        }
    }
}
