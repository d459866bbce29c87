//! Where our fields are written in a HelmRelease.

use anyhow::{Context, Result};
use api::names::VALUES_ANNOTATION;
use document::Node;

use crate::manifests::line_edits::{Edits, Lines};
use crate::manifests::place::descend;

#[derive(Clone, Copy)]
pub enum Form {
    Spec,
    /// For a HelmRelease CRD that is not patched.
    Annotation,
}

pub(super) fn indented(lines: &[String], indent: usize) -> Vec<String> {
    lines
        .iter()
        .map(|line| format!("{:indent$}{line}", ""))
        .collect()
}

fn under(key: &str, lines: &[String]) -> Vec<String> {
    [vec![key.to_owned()], indented(lines, 2)].concat()
}

pub(super) fn add_annotation(
    lines: &Lines<'_>,
    release: &Node,
    fields: &[String],
    edits: &mut Edits,
) -> Result<()> {
    let annotation = under(&format!("{VALUES_ANNOTATION}: |"), fields);
    let (parent, added) = match descend(release, &["metadata", "annotations"]) {
        Ok(annotations) => (Some(annotations), annotation),
        Err(_) => (
            descend(release, &["metadata"]).ok(),
            under("annotations:", &annotation),
        ),
    };
    let (map, key_line) = parent.context("it has no metadata")?;
    let first = map.entries().first().filter(|first| first.line > key_line);
    let first = first.context("its metadata is not written in block style")?;
    let indent = lines
        .indent_if_starts_with(first.line, "")
        .unwrap_or_default();
    edits.insert_before(key_line + 1, indented(&added, indent));
    Ok(())
}
