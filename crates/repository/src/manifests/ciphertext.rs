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
    let objects =
        manifest::parse(&ValuesFile { name: String::new(), content: rendered.expose().to_vec().into() }).ok()?;
    objects.iter().filter(|object| !object.is_encrypted()).find_map(|object| {
        let mut found = None;
        let mut search = |text: &str| found = found.take().or_else(|| first_in(text).map(str::to_owned));
        document::leaves::for_each_leaf(&object.fields, &mut |_, leaf| search(leaf.expose_str().unwrap_or_default()));
        for entry in object.entry_names().filter_map(|name| object.entry(name).ok()?) {
            search(&String::from_utf8_lossy(entry.expose()));
        }
        Some(Ciphertext { object: format!("{} {}", object.kind(), object.name()), text: found? })
    })
}
