//! Durations as Flux writes them, such as `1h30m`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Longer ones are cut to this, so that adding one to a time cannot overflow.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoDuration(pub Duration);

impl FromStr for GoDuration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<kube::core::Duration>() {
            Ok(parsed) if !text.is_empty() && !parsed.is_negative() => {
                Ok(Self(Duration::from(parsed).min(LONGEST)))
            }
            Err(kube::core::duration::ParseError::Overflow) => Ok(Self(LONGEST)),
            _ => Err("a duration is a number and a unit, such as 30s, 10m or 1h30m".to_owned()),
        }
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0.as_secs_f64())
    }
}

impl Serialize for GoDuration {
    /// A fraction would not always read back the same.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!(
            "{}s{}ns",
            self.0.as_secs(),
            self.0.subsec_nanos()
        ))
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_flux() {
        for (text, seconds) in [
            ("1h30m", 5400.0),
            ("1.5s", 1.5),
            ("250ms", 0.25),
            ("99999999999999999999999h", 315360000.0),
        ] {
            assert_eq!(
                text.parse::<GoDuration>().unwrap().0.as_secs_f64(),
                seconds,
                "{text}"
            );
        }
        for text in ["", "10", "-1s", "1d", "s"] {
            assert!(text.parse::<GoDuration>().is_err(), "{text}");
        }
    }
}
