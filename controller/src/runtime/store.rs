//! The versions of Secrets and ConfigMaps, and which object depends on which.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use kube::core::ObjectMeta;
use parking_lot::Mutex;

use super::{Key, Kind};

pub(crate) fn version_of(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// The resource versions of Secrets or ConfigMaps. A cluster has many, so only a hash of each name is kept.
#[derive(Default)]
pub(crate) struct Versions {
    hasher: RandomState,
    versions: Mutex<HashMap<u64, u64>>,
}

impl Versions {
    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn get(&self, key: &Key) -> Option<u64> {
        self.versions.lock().get(&self.hash(key)).copied()
    }

    /// Whether this is news.
    pub fn put(&self, key: &Key, version: u64) -> bool {
        let mut versions = self.versions.lock();
        let known = versions.entry(self.hash(key)).or_default();
        let is_news = version > *known;
        *known = version.max(*known);
        is_news
    }

    /// For a version from a new list, which is believed even if it is lower.
    pub fn put_listed(&self, key: &Key, version: u64) -> bool {
        self.versions.lock().insert(self.hash(key), version) != Some(version)
    }

    pub fn remove(&self, key: &Key) {
        self.versions.lock().remove(&self.hash(key));
    }

    /// Forgets what a fresh list did not have. Returns whether there was any.
    pub fn keep_only(&self, listed: &HashSet<u64>) -> bool {
        let mut versions = self.versions.lock();
        let count_before = versions.len();
        versions.retain(|hash, _| listed.contains(hash));
        versions.len() < count_before
    }
}

/// An input stands here by its hash. A collision costs one reconciliation.
#[derive(Default)]
struct Dependencies {
    hasher: RandomState,
    of: HashMap<Arc<Key>, Box<[u64]>>,
    on: HashMap<u64, Vec<Arc<Key>>>,
}

/// What all reconcilers share. Each keeps its own objects.
#[derive(Default)]
pub(crate) struct Store {
    secrets: Versions,
    config_maps: Versions,
    dependencies: Mutex<Dependencies>,
}

impl Store {
    pub fn versions(&self, kind: Kind) -> &Versions {
        if kind == Kind::ConfigMap { &self.config_maps } else { &self.secrets }
    }

    pub fn version(&self, key: &Key) -> Option<u64> {
        self.versions(key.kind).get(key)
    }

    pub fn note_written_secret(&self, meta: &ObjectMeta) {
        self.secrets.put(&Kind::Secret.key_of(meta), version_of(meta));
    }

    /// Call it before reading any of `inputs`, so that no change goes unseen.
    pub fn depend(&self, dependent: &Key, inputs: Vec<Key>) {
        let Dependencies { hasher, of, on } = &mut *self.dependencies.lock();
        let inputs: BTreeSet<u64> = inputs.iter().map(|input| hasher.hash_one(input)).collect();
        if of.get(dependent).is_some_and(|known| known.iter().eq(&inputs)) {
            return;
        }
        if let Some((known, old_inputs)) = of.remove_entry(dependent) {
            for input in old_inputs {
                let dependents = on.entry(input).or_default();
                dependents.retain(|other| !Arc::ptr_eq(other, &known));
                if dependents.is_empty() {
                    on.remove(&input);
                }
            }
        }
        let dependent = Arc::new(dependent.clone());
        for input in &inputs {
            on.entry(*input).or_default().push(dependent.clone());
        }
        if !inputs.is_empty() {
            of.insert(dependent, inputs.into_iter().collect());
        }
    }

    pub fn dependents(&self, input: &Key) -> Vec<Arc<Key>> {
        let dependencies = self.dependencies.lock();
        dependencies.on.get(&dependencies.hasher.hash_one(input)).cloned().unwrap_or_default()
    }

    pub fn all_dependents(&self) -> Vec<Arc<Key>> {
        self.dependencies.lock().of.keys().cloned().collect()
    }
}
