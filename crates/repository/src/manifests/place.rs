//! A line of a file, and how to find a field's.

use std::path::{Component, Path, PathBuf};

use document::Node;

#[derive(Clone, PartialEq, Eq)]
pub struct Place {
    pub file: String,
    pub line: u32,
}

impl Place {
    pub fn error(&self, message: impl Into<String>) -> values::Error {
        values::Error {
            line: Some(self.line),
            ..values::Stage::File.error(message).in_file(&self.file)
        }
    }
}

/// The node at a path, and its line. A number stands for a list's item. If the path is not there,
/// the error is the line of the deepest part that is.
pub fn descend<'a>(root: &'a Node, path: &[&str]) -> Result<(&'a Node, u32), u32> {
    path.iter()
        .try_fold((root, root.line), |(node, line), step| {
            let entry = node
                .entries()
                .iter()
                .find(|entry| &*entry.key == *step)
                .map(|entry| (&entry.value, entry.line));
            let item = || {
                node.items()
                    .nth(step.parse().ok()?)
                    .map(|item| (item, item.line))
            };
            entry.or_else(item).ok_or(line)
        })
}

/// A path as the user would write it.
pub fn shown(path: &Path) -> String {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .collect::<PathBuf>()
        .display()
        .to_string()
}
