//! Gathers the view of the cluster that [`pairing`](super::pairing) decides on.

mod appliers;
mod commits;
mod freshness;
pub mod listed_files;
mod pair;
mod parent_chart;
mod pieces;
mod repository;

pub(crate) use appliers::Unpaired;
pub(crate) use pair::{Pairing, pair};
pub(super) use pieces::direct_versions;
