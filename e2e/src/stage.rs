//! What a scenario's tenants and controllers share.

use std::sync::Arc;

use crate::kubernetes::control_plane::ControlPlane;
use crate::stand_ins::sources::Artifacts;
use crate::{Json, json};

/// Flux's flags for a cluster with tenants, which our controller takes too.
pub const LOCKDOWN_FLAGS: [&str; 2] = [
    "--no-cross-namespace-refs=true",
    "--default-service-account=deployer",
];
pub const SHARD_LABEL: &str = "sharding.fluxcd.io/key";

pub struct Stage {
    pub plane: Arc<ControlPlane>,
    pub artifacts: Artifacts,
    pub delivery: &'static str,
    /// Scenarios share a cluster, so each has its own shard.
    pub shard: String,
    /// Flux's controllers get [`LOCKDOWN_FLAGS`], as ours has.
    pub is_locked_down: bool,
}

impl Stage {
    pub fn labels(&self) -> Json {
        json!({SHARD_LABEL: self.shard})
    }

    pub fn selector_flag(&self) -> String {
        let selector = if self.shard.is_empty() {
            "!unwatched".to_owned()
        } else {
            format!("{SHARD_LABEL}={}", self.shard)
        };
        format!("--watch-label-selector={selector}")
    }
}
