//! Changes a YAML file in place, so that its comments, its style and its line endings stay.

mod change;
mod fragment;
mod layout;

pub use change::{Edit, values_of, without_document};
pub use fragment::Fragment;
