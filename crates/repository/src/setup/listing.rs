//! Lists our folder in the user's kustomization.yaml, and keeps its comments and layout.

use std::path::Path;

use anyhow::{Context, Result};
use document::Value;
use document::edit::{Edit, Fragment};

use super::flux::FOLDER;
use crate::manifests::{self, read_values_file};

fn listed(file: &Path, field: &str) -> Result<Option<Vec<Value>>> {
    let kustomization = manifests::parse(&read_values_file(file)?)?.pop();
    let list = kustomization
        .as_ref()
        .and_then(|one| one.value(&[field])?.as_list());
    Ok(list.map(<[Value]>::to_vec))
}

pub(super) fn lists_our_folder(file: &Path, field: &str) -> Result<bool> {
    let items = listed(file, field)?.unwrap_or_default();
    let mut paths = items.iter().filter_map(Value::expose_str);
    Ok(paths.any(|path| path.trim_start_matches("./").trim_end_matches('/') == FOLDER))
}

/// The text of a kustomization that lists our folder under `field`.
pub(super) fn with_our_folder(file: &Path, field: &str) -> Result<String> {
    let name = file.display();
    let text =
        std::fs::read_to_string(file).with_context(|| format!("{name} cannot be read as UTF-8"))?;
    if lists_our_folder(file, field)? {
        return Ok(text);
    }
    let edited = match listed(file, field)? {
        Some(_) => Edit::Insert(0, FOLDER.into()).apply(&text, 0, &[field]),
        None => Edit::set(field, Fragment::List(vec![FOLDER.into()])).apply(&text, 0, &[]),
    };
    edited.with_context(|| {
        format!("cannot edit {name}; add {FOLDER} to its {field} yourself, and run this again")
    })
}
