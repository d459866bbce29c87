//! What a migration is asked to do.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToOurFields(Form),
    /// Back to Flux's secretGenerator recipe.
    Undo,
}

/// Where our fields are written in a HelmRelease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Spec,
    /// For a HelmRelease CRD that is not patched.
    Annotation,
}
