//! What any controller needs: a queue, a store, watches, a leader, Events and metrics. It knows no
//! reconciler.

pub mod cache;
mod failure;
mod key;
pub mod kubernetes;
mod leader;
pub mod metrics;
pub mod process;
mod reconciler;
pub mod scheduling;
pub mod secrets;
pub(crate) mod server;
mod shared;
pub mod tenant;
pub mod watch;

pub(crate) use failure::{Failure, Outcome};
pub(crate) use key::{Key, Kind};
pub(crate) use kubernetes::client::{client_for, cluster_config, kubeconfig, patch_params};
pub(crate) use reconciler::{Next, Reconciler};
pub(crate) use scheduling::turn::{give_way, hold_at_first};
pub(crate) use shared::Runtime;
