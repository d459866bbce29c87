//! The line of a values file that a finding belongs on.

use document::leaves::push_key;
use document::{Content, Dialect, Format, Node};
use values::Cause;
use values::pipeline::ValuesFile;

use crate::manifests::place::descend;

/// The line of the first string that holds ciphertext.
pub(super) fn ciphertext_line(node: &Node) -> Option<u32> {
    match &node.content {
        Content::Map(entries) | Content::List(entries) => entries
            .iter()
            .find_map(|entry| ciphertext_line(&entry.value)),
        Content::Scalar(_) => node
            .expose_str()
            .is_some_and(sops::looks_encrypted)
            .then_some(node.line),
    }
}

pub(super) fn documents(file: &ValuesFile) -> Vec<Node> {
    document::parse(&file.content, Format::Yaml, Dialect::Helm).unwrap_or_default()
}

/// Places an error about a placeholder on the line of its value.
pub(super) fn with_placeholder_line(file: &ValuesFile, mut error: values::Error) -> values::Error {
    if let (None, Cause::Placeholder { path }) = (error.line, &error.cause) {
        error.line = documents(file)
            .iter()
            .find_map(|root| line_of_path(root, &mut String::new(), path));
    }
    error.in_file(&file.name)
}

/// `path` is that of `node`.
fn line_of_path(node: &Node, path: &mut String, wanted: &str) -> Option<u32> {
    let (Content::Map(entries) | Content::List(entries)) = &node.content else {
        return (path == wanted).then_some(node.line);
    };
    entries.iter().enumerate().find_map(|(index, entry)| {
        let parent_len = path.len();
        match node.content {
            Content::Map(_) => _ = push_key(path, &entry.key),
            _ => path.push_str(&format!("[{index}]")),
        }
        let line = line_of_path(&entry.value, path, wanted);
        path.truncate(parent_len);
        line
    })
}

/// The line of the file's `sops` block.
pub(super) fn metadata_line(encrypted: &sops::EncryptedFile) -> Option<u32> {
    let (_, line) = descend(encrypted.documents().first()?, &["sops"]).ok()?;
    Some(line)
}
