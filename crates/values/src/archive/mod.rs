//! Reads files out of a gzipped tar stream. Nothing is unpacked to disk.

pub(crate) mod allowance;
mod entries;
mod folders;
mod snapshot;

pub use entries::{
    Budget, CHART_BYTES, Kind, UNPACKED_BYTES, damaged, for_each_entry, for_each_entry_within,
};
pub use folders::{Folders, SopsFiles, chart_field_text};
pub use snapshot::{Found, LISTED_BYTES, Snapshot};
