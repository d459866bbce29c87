//! Lists our folder in the user's kustomization.yaml, and keeps its comments and layout.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use document::Value;
use values::pipeline::ValuesFile;

use super::flux::FOLDER;
use crate::manifests::line_edits::{Edits, Lines};
use crate::manifests::place::descend;
use crate::manifests::{self, Manifest};

/// The text of a kustomization that lists our folder under `field`.
pub(super) fn with_our_folder(file: &Path, field: &str) -> Result<String> {
    let name = file.display().to_string();
    let text =
        std::fs::read_to_string(file).with_context(|| format!("{name} cannot be read as UTF-8"))?;
    let parse = |text: &str| {
        manifests::parse(&ValuesFile {
            name: name.clone(),
            content: text.as_bytes().to_vec().into(),
        })
    };
    let kustomization = parse(&text)?
        .pop()
        .with_context(|| format!("{name} is empty"))?;
    if lists_our_folder(&kustomization, field) {
        return Ok(text);
    }
    let edited = add_our_folder(&text, &kustomization, field).apply(&text);
    let has_worked =
        parse(&edited).is_ok_and(|all| all.iter().all(|one| lists_our_folder(one, field)));
    ensure!(
        has_worked,
        "cannot edit {name}; add {FOLDER} to its {field} yourself, and run this again"
    );
    Ok(edited)
}

fn lists_our_folder(kustomization: &Manifest, field: &str) -> bool {
    let mut paths = kustomization
        .list(&[field])
        .iter()
        .filter_map(Value::expose_str);
    paths.any(|path| path.trim_start_matches("./").trim_end_matches('/') == FOLDER)
}

fn add_our_folder(text: &str, kustomization: &Manifest, field: &str) -> Edits {
    let mut edits = Edits::default();
    let Ok((list, number)) = descend(&kustomization.node, &[field]) else {
        edits.append(vec![format!("{field}:"), format!("  - {FOLDER}")]);
        return edits;
    };
    let lines = Lines::new(text);
    let line = lines.get(number);
    let first_item = list.items().next();
    if line.contains('[') {
        let separator = if first_item.is_some() { ", " } else { "" };
        edits.replace(
            number,
            line.replacen('[', &format!("[{FOLDER}{separator}"), 1),
        );
    } else {
        let indent = first_item
            .and_then(|item| lines.indent_if_starts_with(item.line, "- "))
            .unwrap_or(2);
        let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        edits.replace(number, format!("{line}{ending}{:indent$}- {FOLDER}", ""));
    }
    edits
}
