//! Names one object of any kind that the controller knows.

use std::fmt;

use kube::core::ObjectMeta;

/// A kind, by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind(pub &'static str);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Kind {
    pub const SECRET: Self = Self("Secret");
    pub const CONFIG_MAP: Self = Self("ConfigMap");

    pub fn key(self, namespace: &str, name: &str) -> Key {
        Key {
            kind: self,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn key_of(self, meta: &ObjectMeta) -> Key {
        self.key(
            meta.namespace.as_deref().unwrap_or_default(),
            meta.name.as_deref().unwrap_or_default(),
        )
    }

    pub fn name(self) -> &'static str {
        self.0
    }
}

impl Key {
    /// Whoever has applied an object, by the labels that Flux puts on it.
    pub fn of_applier(meta: &ObjectMeta) -> Option<Self> {
        let applier = api::applier_of(meta)?;
        Some(Kind(applier.kind).key(applier.namespace, applier.name))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}
