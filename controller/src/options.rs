//! The controller's settings. `flux-sops controller --help` describes them.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Beside an unmodified helm-controller, through a Secret.
    Flux,
    /// By running helm.
    Helm,
}

impl Delivery {
    pub fn name(self) -> &'static str {
        match self {
            Self::Flux => "flux",
            Self::Helm => "helm",
        }
    }
}

pub struct Options {
    pub delivery: Delivery,
    pub helm_program: PathBuf,
    /// In MiB, for each helm.
    pub helm_memory_limit: u32,
    pub concurrent: usize,
    /// The controller's own namespace; the cluster's default if `None`.
    pub runtime_namespace: Option<String>,
    pub watch_all_namespaces: bool,
    pub watch_label_selector: Option<String>,
    pub no_cross_namespace_refs: bool,
    pub default_service_account: Option<String>,
    pub default_decryption_service_account: Option<String>,
    pub sops_age_secret: Option<String>,
    pub sops_vault_configmap: Option<String>,
    pub key_services: services::Config,
    pub enable_sops_secrets: bool,
    pub default_enforce_ownership: bool,
    pub events_addr: Option<String>,
    pub metrics_addr: Option<SocketAddr>,
    pub health_addr: Option<SocketAddr>,
    pub enable_leader_election: bool,
    pub leader_election_lease_duration: Duration,
    pub requeue_dependency: Duration,
    /// How long the API server may take to answer.
    pub request_timeout: Duration,
    pub graceful_shutdown_timeout: Duration,
}
