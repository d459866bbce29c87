//! Durations as Flux writes them, such as `1h30m`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

/// Longer ones are cut to this, so that adding one to a time cannot overflow.
const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 86400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoDuration(pub Duration);

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || "a duration is a number and a unit, such as 30s, 10m or 1h30m".to_owned();
        let mut seconds = 0.0;
        let mut rest = text;
        loop {
            let (number, after) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(invalid)?);
            let units = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
            let (unit, scale) = units.into_iter().find(|(unit, _)| after.starts_with(unit)).ok_or_else(invalid)?;
            seconds += number.parse::<f64>().map_err(|_| invalid())? * scale;
            rest = &after[unit.len()..];
            if rest.is_empty() {
                return Ok(Self(Duration::from_secs_f64(seconds.min(LONGEST_SECONDS))));
            }
        }
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0.as_secs_f64())
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
