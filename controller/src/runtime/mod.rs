//! What any controller needs: a queue, a store, watches, a leader, Events and metrics. It knows no reconciler.

mod backoff;
mod client;
pub mod conditions;
pub mod epoch;
pub mod events;
mod failure;
mod key;
mod leader;
pub mod metrics;
pub mod names;
pub mod objects;
pub mod process;
mod queue;
mod reconciler;
pub mod secrets;
mod server;
mod shared;
pub mod store;
pub mod tenant;
mod turn;
pub mod watch;

pub(crate) use client::{client_for, cluster_config, kubeconfig, patch_params};
pub(crate) use failure::{Failure, Outcome};
pub(crate) use key::{Key, Kind};
pub(crate) use reconciler::{Next, Reconciler};
pub(crate) use shared::Runtime;
pub(crate) use turn::{give_way, hold_at_first};
