//! Manifests, by kind, namespace and name.

use std::collections::HashMap;

use super::manifest::Manifest;
use super::object_id::ObjectId;

pub struct Inventory {
    /// For manifests that name none.
    default_namespace: String,
    manifests: Vec<Manifest>,
    positions: HashMap<ObjectId, usize>,
}

impl Inventory {
    pub fn new(default_namespace: &str) -> Self {
        Self {
            default_namespace: default_namespace.into(),
            manifests: Vec::new(),
            positions: HashMap::new(),
        }
    }

    /// Of two with one name, the later is found.
    pub fn extend(&mut self, manifests: impl IntoIterator<Item = Manifest>) {
        for manifest in manifests {
            self.positions
                .insert(self.id_of(&manifest), self.manifests.len());
            self.manifests.push(manifest);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter()
    }

    pub fn find(&self, id: &ObjectId) -> Option<&Manifest> {
        self.positions
            .get(id)
            .map(|position| &self.manifests[*position])
    }

    pub fn namespace_of<'a>(&'a self, manifest: &'a Manifest) -> &'a str {
        manifest
            .text(&["metadata", "namespace"])
            .unwrap_or(&self.default_namespace)
    }

    pub fn id_of(&self, manifest: &Manifest) -> ObjectId {
        ObjectId::new(
            manifest.kind(),
            self.namespace_of(manifest),
            manifest.name(),
        )
    }

    /// What a reference with `kind`, `name` and perhaps `namespace` names.
    pub fn referent(&self, manifest: &Manifest, reference: &document::Value) -> Option<ObjectId> {
        let text = |field: &str| {
            reference
                .get(field)?
                .expose_str()
                .filter(|text| !text.is_empty())
        };
        Some(ObjectId::new(
            text("kind")?,
            text("namespace").unwrap_or(self.namespace_of(manifest)),
            text("name")?,
        ))
    }

    pub fn referent_at(&self, manifest: &Manifest, path: &[&str]) -> Option<ObjectId> {
        self.referent(manifest, manifest.value(path)?)
    }
}
