//! The objects of one type that a watch has seen.

use std::collections::HashMap;
use std::sync::Arc;

use kube::Resource;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::store::version_of;
use crate::runtime::{Key, Kind};

/// Our own writes are put here too, so the watch's later echo of an older state is ignored.
pub(crate) struct Objects<K, N> {
    entries: Mutex<HashMap<Key, Entry<K, N>>>,
    to_json: Option<fn(&K) -> String>,
}

/// An object, with what its watch has noted of its earlier states.
#[derive(Clone)]
pub(crate) struct Seen<K, N> {
    pub object: Arc<K>,
    pub notes: N,
}

#[derive(Clone)]
struct Entry<K, N> {
    version: u64,
    form: Form<K>,
    notes: N,
}

#[derive(Clone)]
enum Form<K> {
    Parsed(Arc<K>),
    Json(Arc<str>),
}

impl<K, N> Default for Objects<K, N> {
    fn default() -> Self {
        Self {
            entries: Mutex::default(),
            to_json: None,
        }
    }
}

impl<K: DeserializeOwned> Form<K> {
    fn into_object(self) -> Arc<K> {
        match self {
            Self::Parsed(object) => object,
            Self::Json(json) => {
                Arc::new(serde_json::from_str(&json).expect("it has been read before"))
            }
        }
    }
}

impl<K: Resource + Clone + DeserializeOwned, N: Clone> Objects<K, N> {
    /// For a kind with many objects. As JSON one takes a third of the memory, and is parsed
    /// whenever it is read.
    pub fn kept_as(to_json: fn(&K) -> String) -> Self {
        Self {
            to_json: Some(to_json),
            ..Self::default()
        }
    }

    /// An object stays parsed unless its JSON reads back, which a time in an odd year prevents.
    fn form_of(&self, object: Arc<K>) -> Form<K> {
        match self.to_json.map(|to_json| to_json(&object)) {
            Some(json) if serde_json::from_str::<K>(&json).is_ok() => Form::Json(json.into()),
            _ => Form::Parsed(object),
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<K>> {
        self.get_with_notes(key).map(|seen| seen.object)
    }

    pub fn get_with_notes(&self, key: &Key) -> Option<Seen<K, N>> {
        let entry = self.entries.lock().get(key).cloned()?;
        Some(Seen {
            object: entry.form.into_object(),
            notes: entry.notes,
        })
    }

    pub fn notes(&self, key: &Key) -> Option<N> {
        self.entries
            .lock()
            .get(key)
            .map(|entry| entry.notes.clone())
    }

    /// For a state that we have read or written. The watch may have seen the object go since, and
    /// it must not come back. Returns the state that it replaced.
    pub fn update(&self, key: &Key, object: Arc<K>) -> Option<Arc<K>> {
        let version = version_of(object.meta());
        let form = self.form_of(object);
        let mut entries = self.entries.lock();
        let known = entries
            .get_mut(key)
            .filter(|known| known.version <= version)?;
        known.version = version;
        let old = std::mem::replace(&mut known.form, form);
        drop(entries);
        Some(old.into_object())
    }

    /// For a state from the watch. Returns false if a newer one is known, which then stays.
    pub fn put(&self, key: &Key, seen: Seen<K, N>) -> bool {
        let entry = self.entry(seen);
        let mut entries = self.entries.lock();
        if let Some(newer) = entries
            .get_mut(key)
            .filter(|known| known.version > entry.version)
        {
            newer.notes = entry.notes;
            return false;
        }
        entries.insert(key.clone(), entry);
        true
    }

    /// For a state from a new list, which is believed: after etcd is restored, versions are lower
    /// than before.
    pub fn put_listed(&self, key: &Key, seen: Seen<K, N>) {
        let entry = self.entry(seen);
        self.entries.lock().insert(key.clone(), entry);
    }

    fn entry(&self, Seen { object, notes }: Seen<K, N>) -> Entry<K, N> {
        Entry {
            version: version_of(object.meta()),
            form: self.form_of(object),
            notes,
        }
    }

    pub fn remove(&self, key: &Key) {
        self.entries.lock().remove(key);
    }

    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        self.entries
            .lock()
            .keys()
            .filter(|key| key.kind == kind)
            .cloned()
            .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<K>> {
        let forms: Vec<Form<K>> = self
            .entries
            .lock()
            .values()
            .map(|entry| entry.form.clone())
            .collect();
        forms.into_iter().map(Form::into_object)
    }
}

#[cfg(test)]
mod tests {
    use api::Source;

    use super::*;

    #[test]
    fn a_late_answer_brings_no_deleted_object_back() {
        let source: Arc<Source> =
            serde_json::from_str(r#"{"metadata": {"name": "shop"}}"#).unwrap();
        let key = Kind::SECRET.key_of(&source.metadata);
        // The watch sees the deletion just while the answer is being stored.
        static OBJECTS: std::sync::LazyLock<Objects<Source, ()>> = std::sync::LazyLock::new(|| {
            Objects::kept_as(|source: &Source| {
                OBJECTS.remove(&Kind::SECRET.key_of(&source.metadata));
                source.to_compact_json()
            })
        });
        OBJECTS.put(
            &key,
            Seen {
                object: source.clone(),
                notes: (),
            },
        );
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
        let key = Kind::SECRET.key_of(&source.metadata);
        let objects = Objects::kept_as(Source::to_compact_json);
        objects.put(
            &key,
            Seen {
                object: source.clone(),
                notes: (),
            },
        );
        assert_eq!(objects.get(&key).unwrap().status, source.status);
    }
}
