//! What the controller relies on: the HelmRelease CRD, its rights and the policies.

mod checks;
mod crd;
mod policies;
mod program;
mod rights;

pub(crate) use checks::wait_until_usable;
pub use crd::apply_crd_patch;
pub(crate) use crd::{Crd, read_crd, require_patched_crd, users_client};
pub(crate) use policies::policy_problems;
pub(crate) use program::Program;
