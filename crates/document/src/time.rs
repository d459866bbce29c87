//! Timestamps, parsed and printed as Go does, because the printed form is hashed.

use jiff::civil::DateTime;

pub struct Time {
    civil: DateTime,
    offset_minutes: i32,
}

impl Time {
    pub fn parse_rfc3339(text: &str) -> Option<Self> {
        if text.as_bytes().get(10) != Some(&b'T') {
            return None;
        }
        Self::parse(text, 2)
    }

    /// The forms that YAML resolves: a date, a date and time after a space, or RFC 3339 with short
    /// fields.
    pub fn parse_yaml(text: &str) -> Option<Self> {
        Self::parse(text, 1)
    }

    fn parse(text: &str, min_digits: usize) -> Option<Self> {
        let mut rest = Cursor(text);
        let year = rest.number(4, 4)?;
        let month = rest.skip('-')?.number(min_digits, 2)?;
        let day = rest.skip('-')?.number(min_digits, 2)?;
        let mut hour = 0;
        let mut minute = 0;
        let mut second = 0;
        let mut nanos = 0;
        let mut offset_minutes = 0;
        if !rest.0.is_empty() {
            let has_zone = !rest.0.starts_with(' ');
            rest.0 = if has_zone {
                rest.0.strip_prefix(['T', 't'])?
            } else {
                rest.0.trim_start_matches(' ')
            };
            hour = rest.number(1, 2)?;
            minute = rest.skip(':')?.number(min_digits, 2)?;
            second = rest.skip(':')?.number(min_digits, 2)?;
            nanos = rest.fraction()?;
            offset_minutes = if has_zone { rest.zone()? } else { 0 };
        }
        let civil = DateTime::new(
            year as i16,
            month as i8,
            day as i8,
            hour as i8,
            minute as i8,
            second as i8,
            nanos,
        );
        rest.0.is_empty().then_some(Self {
            civil: civil.ok()?,
            offset_minutes,
        })
    }

    /// RFC 3339 with trailing fraction zeros cut, and a zero offset as `Z`.
    pub fn print(&self) -> String {
        let fraction = format!(".{:09}", self.civil.subsec_nanosecond());
        self.print_with(fraction.trim_end_matches('0').trim_end_matches('.'))
    }

    pub fn print_whole_seconds(&self) -> String {
        self.print_with("")
    }

    fn print_with(&self, fraction: &str) -> String {
        let minutes = self.offset_minutes.abs();
        let zone = match self.offset_minutes {
            0 => "Z".to_owned(),
            offset => format!(
                "{}{:02}:{:02}",
                if offset < 0 { '-' } else { '+' },
                minutes / 60,
                minutes % 60
            ),
        };
        format!(
            "{}{fraction}{zone}",
            self.civil.strftime("%Y-%m-%dT%H:%M:%S")
        )
    }
}

struct Cursor<'a>(&'a str);

impl Cursor<'_> {
    fn skip(&mut self, expected: char) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(expected)?;
        Some(self)
    }

    fn number(&mut self, min: usize, max: usize) -> Option<i32> {
        let (digits, rest) = self.0.split_at(
            self.0
                .bytes()
                .take(max)
                .take_while(u8::is_ascii_digit)
                .count(),
        );
        self.0 = rest;
        if digits.len() < min {
            return None;
        }
        digits.parse().ok()
    }

    fn fraction(&mut self) -> Option<i32> {
        let Some(text) = self.0.strip_prefix(['.', ',']) else {
            return Some(0);
        };
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        if digits.is_empty() {
            return None;
        }
        format!("{digits:0<9.9}").parse().ok()
    }

    fn zone(&mut self) -> Option<i32> {
        if self.skip('Z').is_some() {
            return Some(0);
        }
        let sign = if self.skip('-').is_some() {
            -1
        } else {
            self.skip('+').map(|_| 1)?
        };
        let hours = self.number(2, 2)?;
        let minutes = self.skip(':')?.number(2, 2)?;
        (hours <= 24 && minutes <= 60).then_some(sign * (hours * 60 + minutes))
    }
}
