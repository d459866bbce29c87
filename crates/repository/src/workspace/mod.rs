//! A working copy's HelmReleases, each taken to its chart, its files and its merged values.

mod capabilities;
mod listed_files;
mod loaded;
mod local_chart;
mod merge;
mod prepared;
mod release;
mod used_files;

pub use listed_files::{Files, ListedFiles};
pub use loaded::{Fetch, Workspace, is_never_applied, typed};
pub use local_chart::LocalChart;
pub use merge::{Merged, Placeholders};
pub use prepared::Prepared;
pub use release::Release;
pub use used_files::{UsedFile, UsedFiles};
