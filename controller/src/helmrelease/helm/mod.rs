//! `helm` delivery: the controller runs helm itself, where helm-controller is absent or sharded
//! away.

mod attempt;
mod chart;
mod delivery;
mod desired;
mod leftovers;
mod places;
mod plan;
mod removal;
mod runner;
mod status;
mod storage;

pub(super) use delivery::reconcile;
pub(super) use runner::Runner;
pub(super) use status::report::report;
