//! The methods and format patterns of Joda-Time's `DateTime` that filters use.

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use jiff::{Span, ZonedDateTime};

use super::expression::Operand;

pub fn call(time: &ZonedDateTime, method: &str, arguments: &[Operand]) -> Result<Operand> {
    let moved = match (method, arguments) {
        ("toString", [Operand::Text(pattern)]) => return format(time, pattern).map(Operand::Text),
        ("withTimeAtStartOfDay", []) => Some(time.start_of_day()),
        ("withDayOfMonth", [Operand::Number(day)]) => {
            Some(time.with().day(i8::try_from(*day).unwrap_or(0)).build())
        }
        (_, [Operand::Number(amount)]) => shift(time, method, *amount),
        (_, []) => {
            let number = method.strip_prefix("get").and_then(|name| field(time, name));
            return number.map(Operand::Number).with_context(|| unsupported(method));
        }
        _ => None,
    };
    let moved = moved.with_context(|| unsupported(method))?.ok();
    moved.map(Operand::Time).with_context(|| {
        format!("`{method}` gives a date that does not exist; change its argument")
    })
}

/// Spring reads `.year` as `.getYear()`.
pub fn property(time: &ZonedDateTime, name: &str) -> Result<Operand> {
    field(time, name).map(Operand::Number).with_context(|| unsupported(name))
}

fn unsupported(method: &str) -> String {
    format!(
        "this use of `{method}` is not supported; use plusDays(N), minusDays(N) and their like, \
         withDayOfMonth(N), withTimeAtStartOfDay(), a getter or toString('PATTERN')"
    )
}

fn shift(
    time: &ZonedDateTime,
    method: &str,
    amount: i64,
) -> Option<Result<ZonedDateTime, jiff::Error>> {
    let (unit, amount) = match method.strip_prefix("minus") {
        Some(unit) => (unit, amount.saturating_neg()),
        None => (method.strip_prefix("plus")?, amount),
    };
    let span = match unit {
        "Years" => Span::new().try_years(amount),
        "Months" => Span::new().try_months(amount),
        "Weeks" => Span::new().try_weeks(amount),
        "Days" => Span::new().try_days(amount),
        "Hours" => Span::new().try_hours(amount),
        "Minutes" => Span::new().try_minutes(amount),
        "Seconds" => Span::new().try_seconds(amount),
        "Millis" => Span::new().try_milliseconds(amount),
        _ => return None,
    };
    Some(span.and_then(|span| time.checked_add(span)))
}

fn field(time: &ZonedDateTime, name: &str) -> Option<i64> {
    let minute_of_day = i64::from(time.hour()) * 60 + i64::from(time.minute());
    Some(match name.to_ascii_lowercase().as_str() {
        "year" | "yearofera" => time.year().into(),
        "yearofcentury" => (time.year() % 100).into(),
        "weekyear" => time.date().iso_week_date().year().into(),
        "weekofweekyear" => time.date().iso_week_date().week().into(),
        "monthofyear" => time.month().into(),
        "dayofyear" => time.day_of_year().into(),
        "dayofmonth" => time.day().into(),
        "dayofweek" => time.weekday().to_monday_one_offset().into(),
        "hourofday" => time.hour().into(),
        "minuteofday" => minute_of_day,
        "minuteofhour" => time.minute().into(),
        "secondofday" => minute_of_day * 60 + i64::from(time.second()),
        "secondofminute" => time.second().into(),
        "millisofsecond" => time.millisecond().into(),
        "millis" => time.timestamp().as_millisecond(),
        _ => return None,
    })
}

/// What `toString()` gives.
pub fn iso_text(time: &ZonedDateTime) -> Result<String> {
    let zone = if time.offset().seconds() == 0 { "'Z'" } else { "ZZ" };
    format(time, &format!("yyyy-MM-dd'T'HH:mm:ss.SSS{zone}"))
}

fn format(time: &ZonedDateTime, pattern: &str) -> Result<String> {
    let mut output = String::new();
    let mut quoted = false;
    for (count, symbol) in pattern.chars().dedup_with_count() {
        if symbol == '\'' {
            output += &"'".repeat(count / 2);
            quoted ^= count % 2 == 1;
        } else if quoted || !symbol.is_ascii_alphabetic() {
            output.extend(std::iter::repeat_n(symbol, count));
        } else {
            output += &format_letter(time, symbol, count)?;
        }
    }
    Ok(output)
}

fn format_letter(time: &ZonedDateTime, letter: char, count: usize) -> Result<String> {
    let strftime = |directive: &str| Ok(time.strftime(directive).to_string());
    let week_date = time.date().iso_week_date();
    let number: i16 = match (letter, count) {
        ('y' | 'Y', 2) => time.year() % 100,
        ('y' | 'Y', _) => time.year(),
        ('x', 2) => week_date.year() % 100,
        ('x', _) => week_date.year(),
        ('w', _) => week_date.week().into(),
        ('M', 1 | 2) => time.month().into(),
        ('M', 3) => return strftime("%b"),
        ('M', _) => return strftime("%B"),
        ('D', _) => time.day_of_year(),
        ('d', _) => time.day().into(),
        ('e', _) => time.weekday().to_monday_one_offset().into(),
        ('E', 1..=3) => return strftime("%a"),
        ('E', _) => return strftime("%A"),
        ('a', _) => return strftime("%p"),
        ('H', _) => time.hour().into(),
        ('k', _) => ((time.hour() + 23) % 24 + 1).into(),
        ('K', _) => (time.hour() % 12).into(),
        ('h', _) => ((time.hour() + 11) % 12 + 1).into(),
        ('m', _) => time.minute().into(),
        ('s', _) => time.second().into(),
        ('S', _) => {
            let millis = format!("{:03}", time.millisecond());
            return Ok(millis.chars().pad_using(count, |_| '0').take(count).collect());
        }
        ('Z', 1) => return strftime("%z"),
        ('Z', 2) => return strftime("%:z"),
        ('Z', _) => return strftime("%:Q"),
        _ => bail!("the pattern letter `{letter}` is not supported; put literal letters in quotes"),
    };
    let digits = number.to_string();
    Ok("0".repeat(count.saturating_sub(digits.len())) + &digits)
}
