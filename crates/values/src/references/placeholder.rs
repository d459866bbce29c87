//! The placeholder grammar of argocd-vault-plugin: `<path:PATH#KEY#VERSION | modifier arguments>`.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use document::SecretText;

use super::modifier::Modifier;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub path: String,
    pub key: String,
    pub version: Option<String>,
}

pub(super) struct Placeholder {
    pub range: Range<usize>,
    pub address: Address,
    pub modifiers: Vec<Modifier>,
}

/// The placeholders of a string. With a `default` path and version, any `<name>` is one.
/// Errors quote nothing: the string may be a decrypted secret that only looks like a placeholder.
pub(super) fn find(
    text: &str,
    default: Option<(&str, Option<&str>)>,
) -> Result<Vec<Placeholder>, String> {
    let malformed =
        || "malformed placeholder; write <path:PATH#KEY> or <path:PATH#KEY#VERSION>".to_owned();
    let mut found = Vec::new();
    let mut position = 0;
    while let Some(start) = text[position..].find('<').map(|offset| position + offset) {
        position = start + 1;
        let rest = &text[position..];
        let is_inline = rest.trim_start_matches([' ', '\t']).starts_with("path:");
        if !is_inline && default.is_none() {
            continue;
        }
        let Some(end) = rest
            .find(['>', '\n'])
            .filter(|end| rest[*end..].starts_with('>'))
        else {
            if is_inline {
                return Err(malformed());
            }
            continue;
        };
        let mut pipeline = rest[..end].split('|');
        let head = pipeline.next().unwrap_or_default();
        let address = match default {
            Some((path, version)) if !is_inline => Address {
                path: path.into(),
                key: head.trim().into(),
                version: version.map(str::to_owned),
            },
            _ => inline_address(head).ok_or_else(malformed)?,
        };
        position += end + 1;
        found.push(Placeholder {
            range: start..position,
            address,
            modifiers: pipeline.map(Modifier::parse).collect::<Result<_, _>>()?,
        });
    }
    Ok(found)
}

fn inline_address(head: &str) -> Option<Address> {
    let parts: Vec<&str> = head
        .strip_prefix("path:")?
        .split('#')
        .map(str::trim)
        .collect();
    match parts[..] {
        _ if parts.contains(&"") => None,
        [path, key] => Some(Address {
            path: path.into(),
            key: key.into(),
            version: None,
        }),
        [path, key, version] => Some(Address {
            path: path.into(),
            key: key.into(),
            version: Some(version.into()),
        }),
        _ => None,
    }
}

/// A Secret's `data` is base64, so a placeholder may be inside the encoding.
pub(super) fn inside_base64(text: &str) -> Option<SecretText> {
    let decoded = SecretText::from(String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()?);
    decoded.expose().contains('<').then_some(decoded)
}
