//! Which commit a release gets, or why it is held. Nothing here makes a request or reads a clock.
//!
//! The rule: a commit is released once everything that shapes the release, and comes from the
//! repository of its files, has been applied from that commit.
//!
//! - [`view`] is what the decision knows of the cluster. `survey`, beside this module, gathers it.
//! - [`decide`] picks the newest commit that breaks none of the [`rules`].
//! - [`hold`] lists every cause for which it holds a release.
//! - [`Whole`] is the commit that was picked, as it is stored.
//! - [`History`] turns the states of a Kustomization into its runs.
//!
//! The crate `simulation` drives these files through random histories.

pub(super) mod decision;
mod history;
mod hold;
pub(super) mod rules;
mod version;
pub(super) mod view;
mod whole;

pub(super) use decision::{Decision, Outlook, decide, is_blocked_by_health_check};
pub(super) use history::{History, Observation, Phase};
pub(super) use version::BuiltVersion;
pub(super) use whole::Whole;
