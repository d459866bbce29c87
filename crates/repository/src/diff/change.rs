//! The result of a diff.

use std::collections::{BTreeMap, BTreeSet};

use document::leaves::for_each_leaf;
use document::{Map, Value};
use serde::Serialize;

/// One value that was added, removed or changed.
pub struct Change {
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// Its ciphertext differs under a new data key, which says nothing about the value.
    pub is_uncertain: bool,
}

/// Who can no longer open a file, and who now can.
pub struct RecipientChange {
    pub removed: Vec<String>,
    pub added: Vec<String>,
    pub data_key: DataKey,
}

/// What has become of a file's data key. While it is kept, a removed recipient can take it from an
/// old commit, and read every later value.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DataKey {
    Kept,
    New,
    /// Only a key could tell, and none fits.
    Unknown,
}

#[derive(Default)]
pub struct ReleaseChanges {
    /// Before and after.
    pub chart: Option<[String; 2]>,
    pub files: Option<[Vec<String>; 2]>,
    /// Each with its file.
    pub recipients: Vec<(String, RecipientChange)>,
    /// Files with a new data key, whose ciphertext was compared.
    pub rotated: Vec<String>,
    /// These changes hold values, which can be secret.
    pub values: Vec<Change>,
    /// Changes in the rendered objects, with secrets masked.
    pub objects: Vec<Change>,
}

impl ReleaseChanges {
    /// Masks the names and paths, which are shown without `--show-values`.
    pub(super) fn mask_names(&mut self, masked: impl Fn(&str) -> String) {
        let changes = self.values.iter_mut().chain(&mut self.objects);
        let names = changes
            .map(|change| &mut change.path)
            .chain(self.chart.iter_mut().flatten())
            .chain(self.files.iter_mut().flatten().flatten())
            .chain(self.recipients.iter_mut().map(|(file, _)| file))
            .chain(&mut self.rotated);
        for name in names {
            *name = masked(name);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chart.is_none()
            && self.files.is_none()
            && self.recipients.is_empty()
            && self.values.is_empty()
            && self.objects.is_empty()
    }
}

pub(super) fn changes(before: &Map, after: &Map) -> Vec<Change> {
    let before = leaves(before);
    let after = leaves(after);
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let change_at = |path: &String| Change {
        path: path.clone(),
        before: before.get(path).copied().cloned(),
        after: after.get(path).copied().cloned(),
        is_uncertain: false,
    };
    paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path))
        .map(change_at)
        .collect()
}

pub(super) fn leaves(values: &Map) -> BTreeMap<String, &Value> {
    let mut leaves = BTreeMap::new();
    for_each_leaf(values, &mut |path, leaf| {
        _ = leaves.insert(path.to_owned(), leaf)
    });
    leaves
}
