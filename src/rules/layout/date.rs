//! The time that a path spells out, gathered placeholder by placeholder.

use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::Offset;

use crate::model::Time;

/// Where a layout names a part twice, the first one counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dated {
    pub year: Option<i16>,
    pub month: Option<i8>,
    pub day: Option<i8>,
    pub hour: Option<i8>,
}

impl Dated {
    fn first_day(&self) -> Option<Date> {
        // 2000 was a leap year, so 29 February stands until a year says otherwise.
        Date::new(self.year.unwrap_or(2000), self.month.unwrap_or(1), self.day.unwrap_or(1)).ok()
    }

    pub fn is_real(&self) -> bool {
        self.first_day().is_some()
    }

    pub fn period(&self) -> Option<Range<Time>> {
        let (year, first_day) = (self.year?, self.first_day()?);
        let (start, length) = match (self.month, self.day, self.hour) {
            (None, ..) => (Date::new(year, 1, 1).ok()?.at(0, 0, 0, 0), 1.year()),
            (_, None, _) => (first_day.at(0, 0, 0, 0), 1.month()),
            (_, _, None) => (first_day.at(0, 0, 0, 0), 1.day()),
            (_, _, Some(hour)) => (first_day.at(hour, 0, 0, 0), 1.hour()),
        };
        // Timestamps end just short of the year 10000, and 9999-12-31 is a common stand-in for "no date".
        let time = |civil| Offset::UTC.to_timestamp(civil).unwrap_or(Time::MAX);
        Some(time(start)..time(start.saturating_add(length)))
    }
}

/// Reads exactly `YYYY-MM-DD`.
pub fn parse_date(text: &str) -> Option<Date> {
    let shaped = |(at, byte): (usize, u8)| if at == 4 || at == 7 { byte == b'-' } else { byte.is_ascii_digit() };
    (text.len() == 10 && text.bytes().enumerate().all(shaped)).then(|| text.parse().ok())?
}
