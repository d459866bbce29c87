//! Changes to a repository's files, which are not written yet.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use document::Value;
use document::edit::{Edit, Fragment, values_of, without_document};

/// Changes that are made together, or not at all. Files have their names from the repository's root.
#[derive(Clone, Default)]
pub(super) struct Step {
    /// The release that it converts, or the file that it tidies.
    pub subject: String,
    pub changes: Vec<FileChange>,
    /// What has to be in the cluster before it is pushed, or done afterwards.
    pub notes: BTreeSet<String>,
}

#[derive(Clone)]
pub(super) enum FileChange {
    Edit {
        file: String,
        document: usize,
        path: Vec<String>,
        edit: Edit,
    },
    /// Adds an item to a list in a kustomization, unless it is there.
    List {
        file: String,
        field: &'static str,
        item: Fragment,
    },
    /// Takes an item out of such a list, and the list with its last item.
    Unlist {
        file: String,
        field: &'static str,
        item: Value,
    },
    RemoveDocument {
        file: String,
        content: Value,
    },
    Write {
        file: String,
        content: String,
    },
    Delete {
        file: String,
    },
}

impl FileChange {
    pub fn file(&self) -> &String {
        let (Self::Edit { file, .. }
        | Self::List { file, .. }
        | Self::Unlist { file, .. }
        | Self::RemoveDocument { file, .. }
        | Self::Write { file, .. }
        | Self::Delete { file }) = self;
        file
    }
}

#[derive(Clone)]
pub(super) struct Draft {
    pub root: PathBuf,
    /// The new content of each changed file. `None` deletes it.
    pub files: BTreeMap<String, Option<String>>,
}

impl Draft {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            files: BTreeMap::new(),
        }
    }

    pub fn read(&self, file: &str) -> Result<String> {
        let content = match self.files.get(file) {
            Some(drafted) => drafted.clone(),
            None => std::fs::read_to_string(self.root.join(file)).ok(),
        };
        content.with_context(|| format!("{file} cannot be read as UTF-8"))
    }

    pub fn with<'a>(&self, steps: impl IntoIterator<Item = &'a Step>) -> Result<Self> {
        let mut draft = self.clone();
        for change in steps.into_iter().flat_map(|step| &step.changes) {
            draft
                .files
                .insert(change.file().clone(), draft.changed(change)?);
        }
        Ok(draft)
    }

    fn changed(&self, change: &FileChange) -> Result<Option<String>> {
        let file = change.file();
        let edited = match change {
            FileChange::Write { content, .. } => Some(content.clone()),
            FileChange::Delete { .. } => return Ok(None),
            FileChange::Edit {
                document,
                path,
                edit,
                ..
            } => {
                let path: Vec<&str> = path.iter().map(String::as_str).collect();
                edit.apply(&self.read(file)?, *document, &path)
            }
            FileChange::List { field, item, .. } => listed(&self.read(file)?, field, item),
            FileChange::Unlist { field, item, .. } => unlisted(&self.read(file)?, field, item),
            FileChange::RemoveDocument { content, .. } => {
                let text = self.read(file)?;
                let position =
                    values_of(&text).and_then(|all| all.iter().position(|one| one == content));
                position.and_then(|position| without_document(&text, position))
            }
        };
        let cause = || {
            format!(
                "{file} cannot be edited, as where an anchor is used elsewhere; edit it by hand"
            )
        };
        edited.with_context(cause).map(Some)
    }
}

fn items_of(text: &str, field: &str) -> Option<Vec<Value>> {
    Some(values_of(text)?.first()?.get(field)?.as_list()?.to_vec())
}

fn listed(text: &str, field: &str, item: &Fragment) -> Option<String> {
    match items_of(text, field) {
        Some(items) if items.contains(&item.to_value()) => Some(text.to_owned()),
        Some(items) => Edit::Insert(items.len(), item.clone()).apply(text, 0, &[field]),
        None => Edit::set(field, Fragment::List(vec![item.clone()])).apply(text, 0, &[]),
    }
}

fn unlisted(text: &str, field: &str, item: &Value) -> Option<String> {
    let items = items_of(text, field)?;
    let position = items.iter().position(|one| one == item)?;
    match items.len() {
        // kustomize refuses a kustomization with nothing in it.
        1 if field == "resources" => {
            Edit::set(field, Fragment::List(Vec::new())).apply(text, 0, &[])
        }
        1 => Edit::Remove(field.to_owned()).apply(text, 0, &[]),
        _ => Edit::Remove(position.to_string()).apply(text, 0, &[field]),
    }
}
