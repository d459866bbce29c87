//! The versions of Secrets and ConfigMaps, and which object depends on which.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use kube::core::ObjectMeta;
use parking_lot::Mutex;

use crate::runtime::{Key, Kind};

pub(crate) fn version_of(meta: &ObjectMeta) -> u64 {
    meta.resource_version
        .as_deref()
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}

/// What is kept of a Secret or a ConfigMap.
#[derive(Clone)]
pub(crate) struct Version {
    pub number: u64,
    /// The Kustomization or HelmRelease that applies it.
    pub applier: Option<Arc<Key>>,
}

impl Version {
    fn of(meta: &ObjectMeta) -> Self {
        // Operators copy the labels of their own objects onto the Secrets that they make.
        let applier = if api::is_written_by_flux(meta) {
            Key::of_applier(meta)
        } else {
            None
        };
        Self {
            number: version_of(meta),
            applier: applier.map(Arc::new),
        }
    }
}

/// The versions of Secrets or ConfigMaps. A cluster has many, so only a hash of each name is kept.
#[derive(Default)]
pub(crate) struct Versions {
    hasher: RandomState,
    versions: Mutex<HashMap<u64, Version>>,
}

impl Versions {
    pub fn hash(&self, key: &Key) -> u64 {
        self.hasher.hash_one(key)
    }

    pub fn get(&self, key: &Key) -> Option<Version> {
        self.versions.lock().get(&self.hash(key)).cloned()
    }

    /// Returns whether this is news.
    pub fn put(&self, key: &Key, meta: &ObjectMeta) -> bool {
        let version = Version::of(meta);
        let mut versions = self.versions.lock();
        let is_news = versions
            .get(&self.hash(key))
            .is_none_or(|known| known.number < version.number);
        if is_news {
            versions.insert(self.hash(key), version);
        }
        is_news
    }

    /// For a version from a new list, which is believed even if it is lower.
    pub fn put_listed(&self, key: &Key, meta: &ObjectMeta) -> bool {
        let old = self
            .versions
            .lock()
            .insert(self.hash(key), Version::of(meta));
        old.is_none_or(|old| old.number != version_of(meta))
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

impl Dependencies {
    fn replace(&mut self, dependent: &Key, inputs: BTreeSet<u64>) {
        let known = self.of.remove_entry(dependent);
        let (dependent, old_inputs) =
            known.unwrap_or_else(|| (Arc::new(dependent.clone()), Box::default()));
        for input in old_inputs.iter().filter(|input| !inputs.contains(input)) {
            let dependents = self.on.entry(*input).or_default();
            dependents.retain(|other| !Arc::ptr_eq(other, &dependent));
            if dependents.is_empty() {
                self.on.remove(input);
            }
        }
        for input in inputs.iter().filter(|input| !old_inputs.contains(input)) {
            self.on.entry(*input).or_default().push(dependent.clone());
        }
        if !inputs.is_empty() {
            self.of.insert(dependent, inputs.into_iter().collect());
        }
    }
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
        if kind == Kind::CONFIG_MAP {
            &self.config_maps
        } else {
            &self.secrets
        }
    }

    pub fn version(&self, key: &Key) -> Option<u64> {
        self.versions(key.kind)
            .get(key)
            .map(|version| version.number)
    }

    pub fn note_written_secret(&self, meta: &ObjectMeta) {
        self.secrets.put(&Kind::SECRET.key_of(meta), meta);
    }

    /// Replaces what an object depends on. Call it before reading an input that is new, so that no
    /// change goes unseen.
    pub fn depend(&self, dependent: &Key, inputs: &[Key]) {
        let mut dependencies = self.dependencies.lock();
        let inputs = inputs
            .iter()
            .map(|input| dependencies.hasher.hash_one(input))
            .collect();
        dependencies.replace(dependent, inputs);
    }

    /// The same, but keeps what it depended on before.
    pub fn depend_also(&self, dependent: &Key, inputs: &[Key]) {
        let mut dependencies = self.dependencies.lock();
        let known = dependencies
            .of
            .get(dependent)
            .into_iter()
            .flatten()
            .copied();
        let inputs = known
            .chain(
                inputs
                    .iter()
                    .map(|input| dependencies.hasher.hash_one(input)),
            )
            .collect();
        dependencies.replace(dependent, inputs);
    }

    pub fn dependents(&self, input: &Key) -> Vec<Arc<Key>> {
        let dependencies = self.dependencies.lock();
        dependencies
            .on
            .get(&dependencies.hasher.hash_one(input))
            .cloned()
            .unwrap_or_default()
    }

    pub fn all_dependents(&self) -> Vec<Arc<Key>> {
        self.dependencies.lock().of.keys().cloned().collect()
    }
}
