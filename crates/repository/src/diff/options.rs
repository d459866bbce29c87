//! What a diff is asked to do.

use crate::WorkspaceOptions;

pub struct DiffOptions {
    pub workspace: WorkspaceOptions,
    /// The Git revision whose merge base with HEAD is compared with.
    pub base: String,
    /// Compare what placeholders resolve to.
    pub resolve: bool,
    /// Compare the rendered objects too.
    pub rendered: bool,
    /// Fail at a file that no key opens, and do not compare its ciphertext.
    pub needs_keys: bool,
}
