//! The modifiers of a placeholder.

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Dialect, Format};
use document::{SecretBytes, Value};

use super::json_path::JsonPath;
use super::size::check_size;

const MAX_INDENT: usize = 1024;

pub(super) enum Modifier {
    Base64Encode,
    Base64Decode,
    Sha256Sum,
    Parse(Format),
    JsonPath(JsonPath),
    Indent(usize),
}

/// Between modifiers a string is bytes, so that `base64decode | sha256sum` works on binary data.
pub(super) enum Piped {
    Bytes(SecretBytes),
    Typed(Value),
}

impl From<Value> for Piped {
    fn from(value: Value) -> Self {
        value
            .expose_str()
            .map(|text| Self::Bytes(text.as_bytes().into()))
            .unwrap_or(Self::Typed(value))
    }
}

impl Modifier {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        match words[..] {
            ["base64encode"] => Ok(Self::Base64Encode),
            ["base64decode"] => Ok(Self::Base64Decode),
            ["sha256sum"] => Ok(Self::Sha256Sum),
            ["jsonParse"] => Ok(Self::Parse(Format::Json)),
            ["yamlParse"] => Ok(Self::Parse(Format::Yaml)),
            ["jsonPath", _, ..] => JsonPath::parse(&words[1..].join(" ")).map(Self::JsonPath),
            ["indent", count] if count.parse().is_ok_and(|count: usize| count <= MAX_INDENT) => {
                Ok(Self::Indent(count.parse().unwrap_or_default()))
            }
            _ => Err("unknown modifier, or wrong arguments; the modifiers are base64encode, base64decode, sha256sum, \
                      jsonParse, yamlParse, jsonPath {.EXPRESSION} and indent N"
                .into()),
        }
    }

    fn apply(&self, input: Piped) -> Result<Piped, String> {
        let text = |text: String| Ok(Piped::Bytes(text.into_bytes().into()));
        match (self, input) {
            (Self::JsonPath(path), Piped::Typed(value)) => text(path.print(&value)?),
            (Self::JsonPath(path), Piped::Bytes(bytes)) => {
                text(path.print(&parse(&bytes, Format::Json)?)?)
            }
            (_, Piped::Typed(_)) => {
                Err("this modifier needs a string, and the value is not one".into())
            }
            (Self::Base64Encode, Piped::Bytes(bytes)) => {
                text(BASE64_STANDARD.encode(bytes.expose()))
            }
            (Self::Base64Decode, Piped::Bytes(bytes)) => {
                let unwrapped: Vec<u8> = bytes
                    .expose()
                    .iter()
                    .copied()
                    .filter(|b| !b"\r\n".contains(b))
                    .collect();
                let decoded = BASE64_STANDARD.decode(SecretBytes::from(unwrapped).expose());
                Ok(Piped::Bytes(
                    decoded
                        .map_err(|_| "base64decode: the value is not padded base64")?
                        .into(),
                ))
            }
            (Self::Sha256Sum, Piped::Bytes(bytes)) => {
                text(hex::encode(digest::digest(&digest::SHA256, bytes.expose())))
            }
            (Self::Parse(format), Piped::Bytes(bytes)) => parse(&bytes, *format).map(Piped::from),
            (Self::Indent(count), Piped::Bytes(bytes)) => {
                let mut lines = str::from_utf8(bytes.expose())
                    .map_err(|_| not_text())?
                    .split('\n')
                    .map(str::trim);
                let mut out = lines.next().unwrap_or_default().to_owned();
                for line in lines.filter(|line| !line.is_empty()) {
                    out.push_str(&format!("\n{:count$}{line}", ""));
                    check_size(out.len())?;
                }
                text(if bytes.expose().ends_with(b"\n") {
                    out + "\n"
                } else {
                    out
                })
            }
        }
    }
}

fn not_text() -> String {
    "the value is not UTF-8 text; keep binary data in base64, with `| base64encode`".into()
}

fn parse(bytes: &SecretBytes, format: Format) -> Result<Value, String> {
    let documents = document::parse(bytes.expose(), format, Dialect::Helm);
    let value = documents.and_then(|documents| {
        documents
            .first()
            .map_or(Ok(Value::Null), |root| root.to_value())
    });
    value.map_err(|_| {
        format!(
            "the value is not valid {}",
            if format == Format::Json {
                "JSON"
            } else {
                "YAML"
            }
        )
    })
}

/// Runs modifiers left to right.
pub(super) fn apply_all(modifiers: &[Modifier], mut piped: Piped) -> Result<Value, String> {
    for modifier in modifiers {
        piped = modifier.apply(piped)?;
        if let Piped::Bytes(bytes) = &piped {
            check_size(bytes.expose().len())?;
        }
    }
    match piped {
        Piped::Typed(Value::Null) => Err("the value is null, which counts as missing".into()),
        Piped::Typed(value) => Ok(value),
        Piped::Bytes(bytes) => str::from_utf8(bytes.expose())
            .map(Value::from)
            .map_err(|_| not_text()),
    }
}
