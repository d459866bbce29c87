//! A SOPS file that a Kustomization reads. Unlike a values file it can have any of sops's formats,
//! and can be put together from manifests that were each encrypted by themselves.

use std::collections::BTreeSet;

use sops::EncryptedFile;
use values::pipeline::ValuesFile;

use super::manifest;

/// Whether a file holds anything that sops has encrypted.
pub fn has_ciphertext(file: &ValuesFile) -> bool {
    document::decode_text(&file.content).is_ok_and(|text| sops::looks_encrypted(text.expose()))
}

/// The file, or each of its documents if sops did not write them together. Lines keep their numbers.
pub fn parts(file: &ValuesFile) -> Vec<ValuesFile> {
    let manifests = manifest::parse(file).unwrap_or_default();
    let macs: BTreeSet<Option<&str>> = manifests
        .iter()
        .map(|manifest| manifest.text(&["sops", "mac"]))
        .collect();
    let text = match document::decode_text(&file.content) {
        Ok(text) if macs.len() > 1 => text,
        _ => return vec![file.clone()],
    };
    let mut documents = vec![String::new()];
    for (number, line) in text.expose().split_inclusive('\n').enumerate() {
        if line.starts_with("---") {
            documents.push("\n".repeat(number));
        }
        if let Some(document) = documents.last_mut() {
            document.push_str(line);
        }
    }
    let as_file = |document: String| ValuesFile {
        name: file.name.clone(),
        content: document.into(),
    };
    documents.into_iter().map(as_file).collect()
}

pub fn parse(part: &ValuesFile) -> Result<EncryptedFile, sops::Error> {
    EncryptedFile::parse_any_format(part.content.clone(), &part.name)
}

/// Whether sops has written the file, or a part of it.
pub fn is_encrypted(file: &ValuesFile) -> bool {
    has_ciphertext(file) && parts(file).iter().any(|part| parse(part).is_ok())
}
