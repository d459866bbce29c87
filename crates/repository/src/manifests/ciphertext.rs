//! Ciphertext in an object, which would be deployed in place of a secret.

use document::{Map, SecretBytes};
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

/// Whether it is the ciphertext of a comment.
pub fn is_comment(text: &str) -> bool {
    text.starts_with(OPENING) && text.ends_with("type:comment]")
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
            let text = in_object(object).into_iter().next()?;
            Some(Ciphertext {
                object: format!("{} {}", object.kind(), object.name()),
                text,
            })
        })
}

/// The first ciphertext in each of its values.
pub fn in_object(object: &manifest::Manifest) -> Vec<String> {
    let mut found = in_values(&object.fields);
    // A Secret's `data` hides it in base64.
    for name in object.entry_names() {
        if let Ok(Some(entry)) = object.entry(name) {
            found.extend(first_in(&String::from_utf8_lossy(entry.expose())).map(str::to_owned));
        }
    }
    found
}

pub fn in_values(values: &Map) -> Vec<String> {
    let mut found = Vec::new();
    document::leaves::for_each_leaf(values, &mut |_, leaf| {
        found.extend(leaf.expose_str().and_then(first_in).map(str::to_owned));
    });
    found
}
