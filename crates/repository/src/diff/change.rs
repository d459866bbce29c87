//! The result of a diff.

use std::collections::{BTreeMap, BTreeSet};

use document::leaves::for_each_leaf;
use document::{Map, Value};
use serde::Serialize;

#[derive(Default)]
pub struct Diff {
    /// By namespace and name.
    pub releases: Vec<(String, ReleaseChanges)>,
    pub files: Vec<FileChanges>,
    /// What may have changed, and could not be compared.
    pub gaps: Vec<String>,
    /// What is broken in the working copy.
    pub failures: Vec<String>,
}

/// One value that was added, removed or changed.
#[derive(Clone)]
pub struct Change {
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// Anyone who reads the repository knows both values.
    pub is_public: bool,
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

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Added,
    Removed,
    #[default]
    Changed,
}

#[derive(Default)]
pub struct ReleaseChanges {
    pub presence: Presence,
    pub renamed_from: Option<String>,
    /// Flux uninstalls the release that is running.
    pub uninstalls: bool,
    /// Sentences on what Flux will do, and on what could not be compared.
    pub remarks: Vec<String>,
    /// Before and after.
    pub chart: Option<[String; 2]>,
    pub files: Option<[Vec<String>; 2]>,
    /// Each with its file.
    pub recipients: Vec<(String, RecipientChange)>,
    /// Files with a new data key, whose ciphertext was compared.
    pub rotated: Vec<String>,
    /// These changes hold values, which can be secret.
    pub values: Vec<Change>,
    /// Those of the HelmRelease and its sources, and the encrypted variables in them.
    pub fields: Vec<Change>,
    /// The chart's files, without their content.
    pub chart_files: Vec<Change>,
    /// Changes in the rendered objects, with secrets masked.
    pub objects: Vec<Change>,
}

/// A SOPS file that the cluster reads.
pub struct FileChanges {
    pub file: String,
    pub presence: Presence,
    pub is_plaintext_now: bool,
    pub recipients: Option<RecipientChange>,
    pub keys: Vec<Change>,
    /// Those that read it, or name what comes from it.
    pub releases: BTreeSet<String>,
    /// Only releases list it, and the changes of each are shown.
    pub is_shown_with_releases: bool,
}

impl ReleaseChanges {
    pub(super) fn is_empty(&self) -> bool {
        let lists = [&self.values, &self.fields, &self.chart_files, &self.objects];
        self.presence == Presence::Changed
            && self.renamed_from.is_none()
            && self.remarks.is_empty()
            && self.chart.is_none()
            && self.files.is_none()
            && self.recipients.is_empty()
            && lists.iter().all(|changes| changes.is_empty())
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
        is_public: false,
        is_uncertain: false,
    };
    paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path))
        .map(change_at)
        .collect()
}

/// `public` has both sides as someone without a key knows them. A path that neither has may hold a
/// secret variable, and is put through `masked`.
pub(super) fn mark_public(
    changes: &mut [Change],
    public: [&Map; 2],
    masked: &dyn Fn(&str) -> String,
) {
    let [before, after] = public.map(leaves);
    for change in changes {
        let is_known = |value: &Option<Value>, side: &BTreeMap<String, &Value>| {
            value.as_ref().is_none_or(|value| {
                let is_sealed = value.expose_str().is_some_and(sops::looks_encrypted);
                !is_sealed && side.get(&change.path) == Some(&value)
            })
        };
        change.is_public = is_known(&change.before, &before) && is_known(&change.after, &after);
        if !before.contains_key(&change.path) && !after.contains_key(&change.path) {
            change.path = masked(&change.path);
        }
    }
}

pub(super) fn leaves(values: &Map) -> BTreeMap<String, &Value> {
    let mut leaves = BTreeMap::new();
    for_each_leaf(values, &mut |path, leaf| {
        _ = leaves.insert(path.to_owned(), leaf)
    });
    leaves
}
