//! Evaluates the `#{…}` of a partition filter: the part of Spring's language that does dates.

use anyhow::{Context, Result, bail, ensure};
use jiff::fmt::temporal::DateTimeParser;
use jiff::{Timestamp, ZonedDateTime};

use super::joda;

const MAX_NESTING: usize = 16;
const MAX_PADDING: i64 = 100;

pub enum Operand {
    Time(ZonedDateTime),
    Number(i64),
    Text(String),
}

impl Operand {
    fn into_text(self) -> Result<String> {
        match self {
            Self::Time(time) => joda::iso_text(&time),
            Self::Number(number) => Ok(number.to_string()),
            Self::Text(text) => Ok(text),
        }
    }
}

/// `text` with each `#{…}` replaced by its value.
pub fn evaluate_all(text: &str, now: Timestamp) -> Result<String> {
    let mut output = String::new();
    let mut parser = Parser { rest: text, now };
    while let Some((before, after)) = parser.rest.split_once("#{") {
        parser.rest = after;
        output += before;
        output += &parser.chain(0)?.into_text()?;
        parser.expect('}')?;
    }
    Ok(output + parser.rest)
}

struct Parser<'a> {
    rest: &'a str,
    now: Timestamp,
}

impl<'a> Parser<'a> {
    /// An operand and the calls made on it.
    fn chain(&mut self, depth: usize) -> Result<Operand> {
        ensure!(depth < MAX_NESTING, "`#{{…}}` is nested too deeply; simplify it");
        let mut operand = self.operand(depth)?;
        while self.take('.') {
            let name = self.word();
            let arguments = if self.take('(') { Some(self.arguments(depth)?) } else { None };
            operand = match (operand, name, arguments.as_deref()) {
                (operand, "toString", Some([])) => Operand::Text(operand.into_text()?),
                (Operand::Time(time), _, Some(arguments)) => joda::call(&time, name, arguments)?,
                (Operand::Time(time), _, None) => joda::property(&time, name)?,
                _ => bail!("`{name}` is supported only on a time; call it before `toString`"),
            };
        }
        Ok(operand)
    }

    fn operand(&mut self, depth: usize) -> Result<Operand> {
        if self.take('#') {
            let name = self.word();
            self.expect('(').with_context(|| unknown_function(name))?;
            let arguments = self.arguments(depth)?;
            return self.function(name, &arguments);
        }
        if let Some(quote) = ['\'', '"'].into_iter().find(|&quote| self.take(quote)) {
            return self.string(quote).map(Operand::Text);
        }
        let sign = if self.take('-') { -1 } else { 1 };
        let start = self.rest;
        let number = self.word().parse::<i64>().ok().with_context(|| unexpected(start))?;
        Ok(Operand::Number(sign * number))
    }

    fn function(&self, name: &str, arguments: &[Operand]) -> Result<Operand> {
        let padded = |text: &dyn ToString, width: i64| {
            Ok(Operand::Text(format!("{:0>1$}", text.to_string(), width as usize)))
        };
        let zone = match (name, arguments) {
            ("nowUtc", []) => "UTC",
            ("nowEuropeLondon", []) => "Europe/London",
            ("nowAmericaLosAngeles", []) => "America/Los_Angeles",
            ("nowInZone", [Operand::Text(zone)]) => zone,
            (
                "zeroPadLeft",
                [Operand::Number(number), Operand::Number(width @ 0..=MAX_PADDING)],
            ) => {
                return padded(number, *width);
            }
            ("zeroPadLeft", [Operand::Text(text), Operand::Number(width @ 0..=MAX_PADDING)]) => {
                return padded(text, *width);
            }
            _ => bail!(unknown_function(name)),
        };
        let zone = DateTimeParser::new().parse_time_zone(zone).ok().with_context(|| {
            format!("`{zone}` is not in this system's time zone database; write a name like `Asia/Tokyo`, or install tzdata")
        })?;
        Ok(Operand::Time(self.now.to_zoned_datetime(zone)))
    }

    /// What follows an opening parenthesis.
    fn arguments(&mut self, depth: usize) -> Result<Vec<Operand>> {
        let mut arguments = Vec::new();
        while !self.take(')') {
            if !arguments.is_empty() {
                self.expect(',')?;
            }
            arguments.push(self.chain(depth + 1)?);
        }
        Ok(arguments)
    }

    /// What follows an opening quote. A doubled quote stands for itself.
    fn string(&mut self, quote: char) -> Result<String> {
        let mut text = String::new();
        loop {
            let (part, after) = self
                .rest
                .split_once(quote)
                .context("a quote in `#{…}` is never closed; close it")?;
            text += part;
            self.rest = after.strip_prefix(quote).unwrap_or(after);
            if !after.starts_with(quote) {
                return Ok(text);
            }
            text.push(quote);
        }
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    fn take(&mut self, symbol: char) -> bool {
        let after = self.rest.trim_start().strip_prefix(symbol);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        ensure!(self.take(symbol), unexpected(self.rest));
        Ok(())
    }
}

fn unknown_function(name: &str) -> String {
    format!(
        "this use of `#{name}` is not supported; write #nowUtc(), #nowEuropeLondon(), \
         #nowAmericaLosAngeles(), #nowInZone('ZONE') or #zeroPadLeft(VALUE, WIDTH)"
    )
}

fn unexpected(rest: &str) -> String {
    match rest.trim_start().chars().take(24).collect::<String>().as_str() {
        "" => "a `#{` is never closed; add the `}`".to_owned(),
        excerpt => format!(
            "`#{{…}}` is not understood from `{excerpt}` on; write calls like \
             #nowUtc().minusDays(3).toString('yyyy-MM-dd'), or use GoogleSQL's date functions"
        ),
    }
}
