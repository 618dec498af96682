//! Limits on an expression's size, checked before it is parsed.
//!
//! The parser limits its own recursion, but builds `a + b + c ...` in a loop. Each operator then adds
//! a level to a tree that is visited and dropped recursively.

use anyhow::{Result, ensure};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

/// Half of BigQuery's limit on a query's text.
const MAX_BYTES: usize = 512 << 10;

/// Allows 5,000 terms like `a = 1 OR`.
const MAX_CHAIN_TOKENS: usize = 20_000;

pub fn check_length(text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_BYTES,
        "the expression is {} bytes long, and the limit is {} KiB; put its values in a table and \
         use a subquery, or replicate a view",
        text.len(),
        MAX_BYTES >> 10
    );
    Ok(())
}

pub fn check_depth<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> Result<()> {
    let chain_length = measure_longest_chain(tokens);
    ensure!(
        chain_length <= MAX_CHAIN_TOKENS,
        "the expression chains {chain_length} tokens, and the limit is {MAX_CHAIN_TOKENS}; write \
         `x IN (a, b, ...)` instead of many ORs, or replicate a view"
    );
    Ok(())
}

/// A comma-separated list between brackets, or the whole expression.
#[derive(Default)]
struct List {
    /// Of the present item, outside its brackets.
    token_count: usize,
    /// The longest chain inside the present item's brackets.
    max_inner_length: usize,
    max_item_length: usize,
    /// These chain across the commas of select lists.
    set_operator_count: usize,
}

impl List {
    fn end_item(&mut self) {
        self.max_item_length = self.max_item_length.max(self.token_count + self.max_inner_length);
        (self.token_count, self.max_inner_length) = (0, 0);
    }

    fn into_length(mut self) -> usize {
        self.end_item();
        self.max_item_length + self.set_operator_count
    }

    fn close_into(self, mut outer: Self) -> Self {
        outer.max_inner_length = outer.max_inner_length.max(self.into_length());
        outer
    }
}

/// Returns an upper bound on the depth of the syntax tree. Items of a list do not add up.
fn measure_longest_chain<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> usize {
    use Keyword::{EXCEPT, INTERSECT, MINUS, UNION};
    let (mut list, mut outer_lists) = (List::default(), Vec::new());
    for token in tokens {
        match token {
            Token::Whitespace(_) => {}
            Token::Comma => list.end_item(),
            Token::LParen | Token::LBracket | Token::LBrace => {
                list.token_count += 1;
                outer_lists.push(std::mem::take(&mut list));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                if let Some(outer) = outer_lists.pop() {
                    list = list.close_into(outer);
                }
            }
            Token::Word(word) if matches!(word.keyword, UNION | INTERSECT | EXCEPT | MINUS) => {
                list.set_operator_count += 1;
            }
            _ => list.token_count += 1,
        }
    }
    outer_lists.into_iter().rfold(list, List::close_into).into_length()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use crate::plan::fragment::Fragment;

    fn join_terms(count: usize, operator: &str) -> String {
        (0..count).map(|index| format!("a = {index}")).join(operator)
    }

    #[test]
    fn oversized_expressions_are_rejected_without_being_quoted() {
        let inner = format!("({})", "1+".repeat(6_000) + "1");
        let cases = [
            ("1+".repeat(500_000) + "1", "the limit is 512 KiB"),
            ("1+".repeat(200_000) + "1", "the limit is 20000"),
            ("1+".repeat(200_000) + "(", "the limit is 20000"),
            (join_terms(20_000, " AND "), "the limit is 20000"),
            (join_terms(20_000, " OR "), "the limit is 20000"),
            ("a.".repeat(200_000) + "a", "the limit is 20000"),
            (inner + &"+1".repeat(6_000), "the limit is 20000"),
            (format!("({}SELECT 1,2)", "SELECT 1,2 UNION ".repeat(25_000)), "the limit is 20000"),
            (format!("{}1{}", "(".repeat(1_000), ")".repeat(1_000)), "recursion limit"),
        ];
        for (text, expected) in cases {
            for error in [Fragment::split(&text).err(), Fragment::parse_aliased(&text).err()] {
                let message = format!("{:#}", error.unwrap());
                assert!(message.contains(expected) && message.len() < 400, "{message:.400}");
            }
        }
    }

    #[test]
    fn expressions_below_the_limits_are_parsed_and_rewritten() {
        let parse = || {
            assert_eq!(Fragment::split(&join_terms(5_000, " AND ")).unwrap().len(), 5_000);
            let alternatives = join_terms(5_000, "\nOR ");
            let rewritten = Fragment::parse(&alternatives).unwrap().sql(None, |_| Some("b".into()));
            assert_eq!(rewritten, alternatives.replace('a', "b"));
            let list = format!("a IN ({})", (-25_000..25_000).join(", "));
            assert_eq!(Fragment::split(&list).unwrap()[0].text, list);
        };
        // The stack size of the threads that run tables.
        std::thread::Builder::new().stack_size(16 << 20).spawn(parse).unwrap().join().unwrap();
    }
}
