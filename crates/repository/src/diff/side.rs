//! The working copy, or the base.

use std::path::{Path, PathBuf};

use crate::manifests::Manifest;
use crate::manifests::object_id::ObjectId;
use crate::workspace::Workspace;

pub(super) struct Side {
    pub workspace: Workspace,
    /// The root of its Git checkout, with links resolved.
    pub top: PathBuf,
}

impl Side {
    /// A file's name, which is the same on both sides.
    pub fn name_of(&self, path: &Path) -> String {
        let resolved = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let inner = resolved.strip_prefix(&self.top).unwrap_or(&resolved);
        inner.display().to_string()
    }

    pub fn find(&self, id: &ObjectId) -> Option<&Manifest> {
        self.workspace.inventory.find(id)
    }

    /// The file that a manifest is written in.
    pub fn file_of(&self, manifest: &Manifest) -> String {
        match &manifest.origin {
            Some(origin) => self.name_of(&origin.file),
            None => self.name_of(Path::new(&manifest.file.name)),
        }
    }
}
