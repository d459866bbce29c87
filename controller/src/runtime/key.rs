//! Names one object of any kind that the controller knows.

use std::fmt;

use api::SourceKind;
use kube::core::ObjectMeta;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    HelmRelease,
    SopsSecret,
    Kustomization,
    Source(SourceKind),
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Kind {
    pub fn key(self, namespace: &str, name: &str) -> Key {
        Key { kind: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn key_of(self, meta: &ObjectMeta) -> Key {
        self.key(meta.namespace.as_deref().unwrap_or_default(), meta.name.as_deref().unwrap_or_default())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HelmRelease => "HelmRelease",
            Self::SopsSecret => "SopsSecret",
            Self::Kustomization => "Kustomization",
            Self::Source(kind) => kind.name(),
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}
