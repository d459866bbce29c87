//! What any controller needs: a queue, a store, watches, a leader, Events and metrics. It knows no reconciler.

pub mod kubernetes;
pub mod scheduling;
pub mod cache;
mod failure;
mod key;
mod leader;
pub mod metrics;
pub mod process;
mod reconciler;
mod server;
pub mod secrets;
mod shared;
pub mod tenant;
pub mod watch;

pub(crate) use kubernetes::client::{client_for, cluster_config, kubeconfig, patch_params};
pub(crate) use failure::{Failure, Outcome};
pub(crate) use key::{Key, Kind};
pub(crate) use reconciler::{Next, Reconciler};
pub(crate) use shared::Runtime;
pub(crate) use scheduling::turn::{give_way, hold_at_first};
