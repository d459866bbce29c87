//! `helm` delivery: the controller runs helm itself, where helm-controller is absent or sharded away.

mod attempt;
mod chart;
mod delivery;
mod desired;
mod leftovers;
mod places;
mod plan;
mod progress;
mod removal;
mod report;
mod requests;
mod runner;
mod storage;

pub(super) use delivery::reconcile;
pub(super) use report::report;
pub(super) use runner::Runner;
