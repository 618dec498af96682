//! Hours, days, months and years, always in UTC.

use jiff::Span;
use jiff::civil::{Date, DateTime};
use serde::{Deserialize, Serialize};

use super::schema::Kind;

pub const EPOCH: DateTime = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Unit {
    Hour,
    Day,
    Month,
    Year,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Hour, Self::Day, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// How much of `2024-01-31T05` names one period.
    pub fn label_length(self) -> usize {
        match self {
            Self::Hour => 13,
            Self::Day => 10,
            Self::Month => 7,
            Self::Year => 4,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub unit: Unit,
    pub start: DateTime,
}

impl Period {
    /// The period that holds a partition id, a label or an ISO time: only the digits count.
    pub fn parse(unit: Unit, text: &str) -> Option<Self> {
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        let part = |at: usize, needed: Unit, absent: i8| {
            if unit <= needed { digits.get(at..at + 2)?.parse().ok() } else { Some(absent) }
        };
        let year = digits.get(..4)?.parse().ok()?;
        let (month, day, hour) =
            (part(4, Unit::Month, 1)?, part(6, Unit::Day, 1)?, part(8, Unit::Hour, 0)?);
        Some(Self { unit, start: DateTime::new(year, month, day, hour, 0, 0, 0).ok()? })
    }

    /// The period that holds `day`; for hours, the day itself.
    pub fn covering(unit: Unit, day: Date) -> Self {
        let first = match unit {
            Unit::Hour | Unit::Day => day,
            Unit::Month => day.first_of_month(),
            Unit::Year => day.first_of_year(),
        };
        Self { unit: unit.max(Unit::Day), start: first.into() }
    }

    /// The period's last microsecond.
    pub fn last(self) -> DateTime {
        let day = match self.unit {
            Unit::Hour => {
                return self.start.saturating_add(Span::new().microseconds(3_599_999_999_i64));
            }
            Unit::Day => self.start.date(),
            Unit::Month => self.start.date().last_of_month(),
            Unit::Year => self.start.date().last_of_year(),
        };
        day.at(23, 59, 59, 999_999_000)
    }

    /// Sortable text such as `2024-01` or `2024-01-31T05`.
    pub fn label(self) -> String {
        self.start.to_string()[..self.unit.label_length()].to_owned()
    }
}

/// `time` as a value of `kind`, spelled as [`super::mapping::text_sql`] spells it.
pub fn time_text(kind: &Kind, time: DateTime) -> String {
    match kind {
        Kind::Date => time.date().to_string(),
        Kind::Datetime => format!("{time:.6}"),
        _ => format!("{time:.6}Z"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_ids_become_labels() {
        let cases = [
            (Unit::Hour, "2024022923", "2024-02-29T23", "2024-02-29T23:59:59.999999"),
            (Unit::Day, "99991231", "9999-12-31", "9999-12-31T23:59:59.999999"),
            (Unit::Month, "202402", "2024-02", "2024-02-29T23:59:59.999999"),
            (Unit::Year, "0001", "0001", "0001-12-31T23:59:59.999999"),
        ];
        for (unit, id, label, last) in cases {
            let period = Period::parse(unit, id).unwrap();
            assert_eq!((period.label(), period.last().to_string()), (label.into(), last.into()));
            assert_eq!(Period::parse(unit, label), Some(period));
        }
    }

    #[test]
    fn special_ids_are_not_dates() {
        for id in ["__NULL__", "__UNPARTITIONED__", "20241301"] {
            assert_eq!(Period::parse(Unit::Day, id), None);
        }
    }
}
