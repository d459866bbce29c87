//! Ciphertext in what helm has rendered, which would be deployed in place of a secret.

use document::SecretBytes;
use values::pipeline::ValuesFile;

use super::manifest;

const OPENING: &str = "ENC[AES256_GCM,";

pub struct Ciphertext {
    /// The object's kind and name.
    pub object: String,
    /// From `ENC[` to `]`.
    pub text: String,
}

pub fn first_in(text: &str) -> Option<&str> {
    let rest = &text[text.find(OPENING)?..];
    Some(&rest[..=rest.find(']')?])
}

/// An object with a `sops` block of its own, such as a SopsSecret, is meant to be encrypted.
pub fn in_rendered(rendered: &SecretBytes) -> Option<Ciphertext> {
    let file = ValuesFile {
        name: String::new(),
        content: rendered.expose().to_vec().into(),
    };
    let objects = manifest::parse(&file).ok()?;
    objects
        .iter()
        .filter(|object| !object.is_encrypted())
        .find_map(|object| {
            let text = first_in_object(object)?;
            Some(Ciphertext {
                object: format!("{} {}", object.kind(), object.name()),
                text,
            })
        })
}

fn first_in_object(object: &manifest::Manifest) -> Option<String> {
    let mut texts = Vec::new();
    document::leaves::for_each_leaf(&object.fields, &mut |_, leaf| {
        texts.extend(leaf.expose_str())
    });
    if let Some(found) = texts.into_iter().find_map(first_in) {
        return Some(found.to_owned());
    }
    // A Secret's `data` hides it in base64.
    let mut entries = object
        .entry_names()
        .filter_map(|name| object.entry(name).ok()?);
    entries.find_map(|entry| first_in(&String::from_utf8_lossy(entry.expose())).map(str::to_owned))
}
