//! A working copy's HelmReleases, each taken to its chart, its files and its merged values.

mod listed_files;
mod loaded;
mod local_chart;
mod merge;
mod prepared;
mod release;

pub use listed_files::{Files, ListedFiles};
pub use loaded::{Fetch, Workspace, typed};
pub use local_chart::LocalChart;
pub use merge::{Merged, Placeholders};
pub use prepared::{Capabilities, Prepared};
pub use release::Release;
