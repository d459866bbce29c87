//! What a YAML scalar means, to sops and to Helm.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::Dialect;
use crate::time::Time;
use crate::{ErrorKind, SecretBytes, SecretText, Value};

#[derive(Clone)]
pub enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// In the form that sops prints.
    Time(SecretText),
    /// Not always UTF-8: `!!binary` and decrypted strings hold any bytes.
    Text(SecretBytes),
    /// A string that has the form `ENC[...]`, as a part of its file.
    Ciphertext(bytes::Bytes),
}

impl Scalar {
    pub(crate) fn text(text: &str) -> Self {
        Self::Text(text.as_bytes().into())
    }

    /// Resolves an unquoted, untagged scalar.
    pub fn resolve(text: &str, dialect: Dialect) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" => Self::Bool(true),
            "false" | "False" | "FALSE" => Self::Bool(false),
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" if dialect == Dialect::Helm => {
                Self::Bool(true)
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" if dialect == Dialect::Helm => {
                Self::Bool(false)
            }
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
                Self::text(text)
            }
            _ => match Time::parse_yaml(text) {
                Some(time) if dialect == Dialect::Sops => Self::Time(time.print().into()),
                _ => number(text, dialect).unwrap_or_else(|| Self::text(text)),
            },
        }
    }

    /// Resolves a scalar with the tag `!!{tag}`; `None` if the text is not of that type.
    pub(crate) fn resolve_tagged(text: &str, tag: &str, dialect: Dialect) -> Option<Self> {
        match (tag, Self::resolve(text, dialect)) {
            ("binary", _) => BASE64_STANDARD
                .decode(text.replace(['\n', '\r'], ""))
                .ok()
                .map(|b| Self::Text(b.into())),
            ("float", Self::Int(value)) => Some(Self::Float(value as f64)),
            ("timestamp", _) if dialect == Dialect::Helm => {
                Time::parse_yaml(text).map(|_| Self::text(text))
            }
            ("timestamp", _) => Time::parse_yaml(text).map(|time| Self::Time(time.print().into())),
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Int(_))
            | ("float", scalar @ Self::Float(_)) => Some(scalar),
            ("null" | "bool" | "int" | "float", _) => None,
            _ => Some(Self::text(text)),
        }
    }

    /// Passes on the bytes that the MAC covers. They come from the parsed value, not from its
    /// spelling.
    pub fn write_mac_bytes(&self, mut write: impl FnMut(&[u8])) {
        match self {
            Self::Null => {}
            Self::Bool(value) => write(if *value { b"True" } else { b"False" }),
            Self::Int(value) => write(value.to_string().as_bytes()),
            Self::Float(value) if value.is_infinite() => {
                write(if *value > 0.0 { b"+Inf" } else { b"-Inf" })
            }
            Self::Float(value) => write(print_float(*value).as_bytes()),
            Self::Time(text) => write(text.expose().as_bytes()),
            Self::Text(bytes) => write(bytes.expose()),
            Self::Ciphertext(bytes) => write(bytes),
        }
    }

    pub fn to_value(&self) -> Result<Value, ErrorKind> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Int(value) => Value::Int(*value),
            Self::Float(value) if value.is_finite() => Value::Float(*value),
            Self::Float(_) => return Err(ErrorKind::NotFinite),
            Self::Time(text) => Value::Text(text.clone()),
            Self::Text(bytes) => Value::Text(SecretText::from_bytes_lossy(bytes.expose())),
            Self::Ciphertext(bytes) => Value::Text(SecretText::from_bytes_lossy(bytes)),
        })
    }

    pub fn into_value(self) -> Result<Value, ErrorKind> {
        match self {
            Self::Text(bytes) => Ok(Value::Text(bytes.into_text_lossy())),
            other => other.to_value(),
        }
    }
}

/// Go's 'f' format: the shortest digits that round-trip, and no exponent.
fn print_float(value: f64) -> String {
    let shortest = value.to_string();
    // Between two equally near candidates `Display` rounds up. Go takes the even one, as a fixed
    // precision does.
    let decimals = shortest.split_once('.').map(|(_, decimals)| decimals.len());
    let even = decimals.map(|decimals| format!("{value:.decimals$}"));
    even.filter(|even| even.parse() == Ok(value))
        .unwrap_or(shortest)
}

fn number(text: &str, dialect: Dialect) -> Option<Scalar> {
    // After a leading dot Go's own rule holds: an underscore only between two digits.
    let between_digits = |(at, _): (usize, &str)| {
        text[..at].ends_with(|c: char| c.is_ascii_digit())
            && text[at + 1..].starts_with(|c: char| c.is_ascii_digit())
    };
    if text.starts_with('.') && !text.match_indices('_').all(between_digits) {
        return None;
    }
    let plain = text.replace('_', "");
    integer(&plain, dialect).or_else(|| {
        let is_decimal = plain
            .bytes()
            .all(|b| b.is_ascii_digit() || b"+-.eE".contains(&b));
        plain
            .parse::<f64>()
            .ok()
            .filter(|value| is_decimal && value.is_finite())
            .map(Scalar::Float)
    })
}

fn integer(text: &str, dialect: Dialect) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let has_sign = unsigned.len() != text.len();
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    // Go's YAML libraries also take a sign after a lower-case `0b`, and that of sops after `0o`.
    let takes_inner_sign =
        text.starts_with("0b") || text.starts_with("0o") && dialect == Dialect::Sops;
    if digits.starts_with(['+', '-']) && !takes_inner_sign {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let value = if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    };
    match i64::try_from(value) {
        Ok(value) => Some(Scalar::Int(value)),
        Err(_) if has_sign => None,
        Err(_) => u64::try_from(value)
            .ok()
            .map(|value| Scalar::Float(value as f64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mac_form(text: &str) -> String {
        let scalar = Scalar::resolve(text, Dialect::Sops);
        let mut form = String::from(if matches!(scalar, Scalar::Text(_)) {
            "str "
        } else {
            ""
        });
        scalar.write_mac_bytes(|bytes| form.push_str(str::from_utf8(bytes).unwrap()));
        form
    }

    #[test]
    fn plain_scalars_hash_as_sops_resolves_them() {
        for (text, form) in [
            ("0644", "420"),
            ("0o17", "15"),
            ("-0x1F", "-31"),
            ("0b101", "5"),
            ("1_000", "1000"),
            ("+12", "12"),
            ("089", "89"),
            ("1e21", "1000000000000000000000"),
            ("1.10", "1.1"),
            ("2119729637316383.25", "2119729637316383.2"),
            ("2119729637316383.75", "2119729637316383.8"),
            (".5", "0.5"),
            ("1.", "1"),
            ("-0.0", "-0"),
            (".inf", "+Inf"),
            (".nan", "NaN"),
            ("TRUE", "True"),
            ("2024-3-9", "2024-03-09T00:00:00Z"),
            ("2024-03-09 10:11:12", "2024-03-09T10:11:12Z"),
            (
                "2024-03-09T10:11:10.500+02:00",
                "2024-03-09T10:11:10.5+02:00",
            ),
        ] {
            assert_eq!(mac_form(text), form, "{text}");
        }
        for text in [
            "yes",
            "tRue",
            "1:30",
            "1e999",
            "_1",
            "2024-03-09T10:11:12",
            "2024-02-30",
            "-inf",
            "+",
            "._5",
            "--1",
        ] {
            assert_eq!(mac_form(text), format!("str {text}"));
        }
    }
}
