//! A working copy, seen as source-controller would serve it.

mod chart;
mod chart_file;
mod ignore;
mod source;

pub use chart::{Chart, Dependency, join, join_within, merge_values_files};
pub use chart_file::{ChartFile, chart_file};
pub use source::Checkout;
