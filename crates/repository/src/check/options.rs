//! What a check is asked to do.

use std::path::PathBuf;

use crate::WorkspaceOptions;

pub struct CheckOptions {
    pub workspace: WorkspaceOptions,
    /// Every file must decrypt.
    pub decrypt: bool,
    /// Every placeholder must resolve.
    pub resolve: bool,
    /// As Flux's flag: a source must be in the HelmRelease's namespace.
    pub no_cross_namespace_refs: bool,
    /// Files, folders and absent objects, whose findings are dropped.
    pub skipped: Vec<String>,
    /// For a chart without a HelmRelease, the files to merge.
    pub values_files: Vec<PathBuf>,
}

impl CheckOptions {
    /// The user asked for decryption, so a file that no key opens is a fault.
    pub(super) fn needs_keys(&self) -> bool {
        self.decrypt || self.resolve || !self.workspace.keys.files.is_empty()
    }
}
