//! The reconciler of HelmReleases.
//!
//! One reconciliation ([`reconcile`]) takes a [`survey`] of what is [`watched`], and [`pairing`]
//! decides from it which commit the release gets. Then comes [`decryption`], and one of the two
//! deliveries, [`flux`] or [`helm`], hands the values over. Every write goes through [`object`],
//! and [`reporting`] says what the status and the Events show.

mod decryption;
mod flux;
mod helm;
mod migration;
mod object;
mod pairing;
mod reconcile;
mod reporting;
mod survey;
mod watched;

pub(crate) use flux::is_bound_to_its_spec;
pub(crate) use reconcile::HelmReleases;
