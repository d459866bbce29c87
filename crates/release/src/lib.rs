//! One HelmRelease without a cluster. The controller and the command line both stand on this, so
//! they agree.

mod commands;
mod compose;
mod fields;
pub mod helm;
mod helm_status;
mod remediation;
mod repositories;
mod support;

pub use commands::{Commands, release_name};
pub use compose::{
    CHART_VERSION_WARNING, Composed, Entry, compose, inline_values, keeps_old_files, other_entries,
};
pub use fields::{FieldFault, validate};
pub use helm_status::HelmStatus;
pub use remediation::{Action, Remediation, Strategy};
pub use repositories::{has_same_address, has_same_ref};
pub use support::{storage_mismatch, unsupported_fields};
