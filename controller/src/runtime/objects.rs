//! The objects of one type that a watch has seen.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Resource;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::store::version_of;
use super::{Key, Kind};

/// Our own writes are put here too, so the watch's later echo of an older state is ignored.
pub(crate) struct Objects<K> {
    entries: Mutex<HashMap<Key, Entry<K>>>,
    to_json: fn(&K) -> Option<String>,
}

#[derive(Clone)]
struct Entry<K> {
    version: u64,
    form: Form<K>,
}

#[derive(Clone)]
enum Form<K> {
    Parsed(Arc<K>),
    Json(Arc<str>),
}

pub(crate) enum Put<K> {
    New,
    Replaced(Arc<K>),
    /// A newer state is already known.
    Outdated,
}

impl<K> Default for Objects<K> {
    fn default() -> Self {
        Self { entries: Mutex::default(), to_json: |_| None }
    }
}

impl<K: DeserializeOwned> Entry<K> {
    fn into_object(self) -> Arc<K> {
        match self.form {
            Form::Parsed(object) => object,
            Form::Json(json) => Arc::new(serde_json::from_str(&json).expect("it has been read before")),
        }
    }
}

impl<K: Resource + Clone + DeserializeOwned> Objects<K> {
    /// For a kind with many objects. As JSON one takes a third of the memory, and is parsed whenever it is read.
    /// One stays parsed unless it has JSON that reads back, which a time in an odd year prevents.
    pub fn kept_as(to_json: fn(&K) -> Option<String>) -> Self {
        Self { to_json, ..Self::default() }
    }

    fn entry(&self, object: Arc<K>) -> Entry<K> {
        let version = version_of(object.meta());
        let json = (self.to_json)(&object).filter(|json| serde_json::from_str::<K>(json).is_ok());
        let form = match json {
            Some(json) => Form::Json(json.into()),
            None => Form::Parsed(object),
        };
        Entry { version, form }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        let entry = self.entries.lock().get(key).cloned();
        entry.map(Entry::into_object)
    }

    /// For a state that we have read or written. The watch may have seen the object go since, and it must not come back.
    /// Returns the state that it replaced.
    pub fn update(&self, key: &Key, object: Arc<K>) -> Option<Arc<K>> {
        let entry = self.entry(object);
        let mut entries = self.entries.lock();
        let known = entries.get_mut(key).filter(|known| known.version <= entry.version)?;
        let old = std::mem::replace(known, entry);
        drop(entries);
        Some(old.into_object())
    }

    pub fn put(&self, key: &Key, object: Arc<K>) -> Put<K> {
        let entry = self.entry(object);
        let mut entries = self.entries.lock();
        if entries.get(key).is_some_and(|known| known.version > entry.version) {
            return Put::Outdated;
        }
        let old = entries.insert(key.clone(), entry);
        drop(entries);
        old.map_or(Put::New, |old| Put::Replaced(old.into_object()))
    }

    /// For a state from a new list, which is believed: after etcd is restored, versions are lower than before.
    pub fn put_listed(&self, key: &Key, object: Arc<K>) -> Put<K> {
        let entry = self.entry(object);
        let old = self.entries.lock().insert(key.clone(), entry);
        old.map_or(Put::New, |old| Put::Replaced(old.into_object()))
    }

    pub fn remove(&self, key: &Key) -> bool {
        self.entries.lock().remove(key).is_some()
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.entries.lock().keys().filter(|key| key.kind == kind).cloned().collect()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        let entries: Vec<Entry<K>> = self.entries.lock().values().cloned().collect();
        entries.into_iter().map(Entry::into_object)
    }
}

#[cfg(test)]
mod tests {
    use api::{Source, SourceKind};

    use super::*;

    #[test]
    fn a_late_answer_brings_no_deleted_object_back() {
        let source: Arc<Source> = serde_json::from_str(r#"{"metadata": {"name": "shop"}}"#).unwrap();
        let key = Kind::Source(SourceKind::HelmChart).key_of(&source.metadata);
        // The watch sees the deletion just while the answer is being stored.
        static OBJECTS: std::sync::LazyLock<Objects<Source>> = std::sync::LazyLock::new(|| {
            Objects::kept_as(|source: &Source| {
                OBJECTS.remove(&Kind::Source(SourceKind::HelmChart).key_of(&source.metadata));
                None
            })
        });
        OBJECTS.put(&key, source.clone());
        assert!(OBJECTS.get(&key).is_some());
        OBJECTS.update(&key, source);
        assert!(OBJECTS.get(&key).is_none());
    }

    #[test]
    fn an_object_whose_json_does_not_read_back_is_still_kept() {
        // In UTC this is in the year -1, which is written in a form that is not read.
        let text = r#"{"metadata": {"name": "shop"}, "status": {"conditions": [
            {"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": "0000-01-01T00:00:00+01:00"}
        ]}}"#;
        let source: Arc<Source> = serde_json::from_str(text).unwrap();
        let key = Kind::Source(SourceKind::HelmChart).key_of(&source.metadata);
        let objects = Objects::kept_as(Source::to_compact_json);
        objects.put(&key, source.clone());
        assert_eq!(objects.get(&key).unwrap().status, source.status);
    }
}
