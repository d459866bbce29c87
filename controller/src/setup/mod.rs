//! What the controller relies on: the CRD patch, its rights and the policies.

mod checks;
mod crd;
mod doctor;
mod policies;
mod program;
mod rights;

pub(crate) use checks::wait_until_usable;
pub(crate) use crd::require_patched_crd;
pub use crd::{apply_crd_patch, apply_crd_patch_with};
pub use doctor::{Diagnosis, doctor};
