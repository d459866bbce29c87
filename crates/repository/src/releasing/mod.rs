//! The controller's pipeline, on a working copy.

mod install;
mod template;

pub use install::{InstallOptions, install};
pub use template::{Rendered, final_values, template};
