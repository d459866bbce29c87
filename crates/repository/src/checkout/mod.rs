//! A working copy, seen as source-controller would serve it.

mod chart;
mod ignore;
mod source;

pub use chart::{Chart, Dependency, join, merge_values_files};
pub use source::Checkout;
