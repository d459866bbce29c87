//! What the watches have seen, and which object depends on which.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use kube::Resource;
use kube::core::ObjectMeta;
use parking_lot::Mutex;

use super::{Key, Kind};

pub(crate) fn version_of(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// Objects of one type. Our own writes are put here too, so the watch's later echo of an older state is ignored.
pub(crate) struct Objects<K>(Mutex<HashMap<Key, Arc<K>>>);

pub(crate) enum Put<K> {
    New,
    Replaced(Arc<K>),
    /// A newer state is already known.
    Outdated,
}

impl<K> Default for Objects<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Resource> Objects<K> {
    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.0.lock().get(key).cloned()
    }

    pub fn put(&self, key: &Key, object: Arc<K>) -> Put<K> {
        let mut objects = self.0.lock();
        if objects.get(key).is_some_and(|known| version_of(known.meta()) > version_of(object.meta())) {
            return Put::Outdated;
        }
        objects.insert(key.clone(), object).map_or(Put::New, Put::Replaced)
    }

    /// For a state from a new list, which is believed: after etcd is restored, versions are lower than before.
    pub fn put_listed(&self, key: &Key, object: Arc<K>) -> Put<K> {
        self.0.lock().insert(key.clone(), object).map_or(Put::New, Put::Replaced)
    }

    pub fn remove(&self, key: &Key) -> bool {
        self.0.lock().remove(key).is_some()
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.0.lock().keys().filter(|key| key.kind == kind).cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.0.lock().values().cloned().collect()
    }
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

    /// As [`Objects::put_listed`].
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

#[derive(Default)]
struct Dependencies {
    of: HashMap<Key, Vec<Key>>,
    on: HashMap<Key, HashSet<Key>>,
}

/// What all reconcilers share. Each keeps its own [`Objects`].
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
        let Dependencies { of, on } = &mut *self.dependencies.lock();
        for input in of.remove(dependent).unwrap_or_default() {
            if on.get_mut(&input).is_some_and(|dependents| dependents.remove(dependent) && dependents.is_empty()) {
                on.remove(&input);
            }
        }
        for input in &inputs {
            on.entry(input.clone()).or_default().insert(dependent.clone());
        }
        if !inputs.is_empty() {
            of.insert(dependent.clone(), inputs);
        }
    }

    pub fn dependents(&self, input: &Key) -> Vec<Key> {
        self.dependencies.lock().on.get(input).into_iter().flatten().cloned().collect()
    }

    pub fn all_dependents(&self) -> Vec<Key> {
        self.dependencies.lock().of.keys().cloned().collect()
    }
}
