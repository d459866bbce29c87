//! One HelmRelease of the workspace.

use api::{HelmRelease, SourceRef, non_empty};
use values::pipeline::ValuesFile;

use crate::manifests::Manifest;
use crate::manifests::object_id::ObjectId;

#[derive(Clone)]
pub struct Release {
    pub manifest: Manifest,
    pub object: HelmRelease,
}

impl Release {
    pub fn label(&self) -> String {
        format!("{}/{}", self.object.namespace(), self.object.name())
    }

    pub fn source_id(&self, reference: &SourceRef) -> ObjectId {
        ObjectId::new(
            reference.kind.name(),
            non_empty(&reference.namespace).unwrap_or(self.object.namespace()),
            &reference.name,
        )
    }

    /// What `valuesFilesSourceRef` names.
    pub fn files_source(&self) -> Option<ObjectId> {
        let named = self.object.spec.values_files_source_ref.as_ref()?;
        Some(ObjectId::new(
            named.kind.name(),
            non_empty(&named.namespace).unwrap_or(self.object.namespace()),
            &named.name,
        ))
    }

    /// The controller's own constraints on our fields.
    pub fn validate(&self) -> Result<(), values::Error> {
        if !self.object.spec.uses_our_fields() {
            return Ok(());
        }
        release::validate(&self.object).map_err(|fault| {
            let path: Vec<&str> = fault.field.split('.').collect();
            self.manifest.error_at(&path, fault.message)
        })
    }

    /// Without `spec.decryption` the controller has no key, whatever keys the user has.
    pub fn require_decryption(&self, file: &ValuesFile) -> Result<(), values::Error> {
        if self.object.spec.decryption.is_some() || file.parse_encrypted().is_err() {
            return Ok(());
        }
        let decryption = self.manifest.name_of(&["spec", "decryption"]);
        let message = format!("{} is encrypted; add {decryption}", file.name);
        Err(self
            .manifest
            .error_at(&["spec", "valuesReferences"], message))
    }
}
