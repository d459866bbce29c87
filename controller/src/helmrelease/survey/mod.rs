//! Gathers the view of the cluster that [`pairing`](super::pairing) decides on.

mod appliers;
mod candidates;
mod commits;
mod freshness;
pub mod listed_files;
mod pair;
mod pieces;
mod repository;
mod unpaired;

pub(crate) use pair::{Pairing, pair};
pub(super) use pieces::direct_versions;
