//! Leader election, with one Lease for each shard.

use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use sops::remote::CacheKey;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::context::{Context, random_hex};

pub(crate) struct Leadership {
    is_leader: watch::Receiver<bool>,
    keeper: JoinHandle<kube_lease_manager::Result<LeaseManager>>,
}

impl Leadership {
    /// Waits until this process leads.
    pub async fn acquire(context: &Context) -> anyhow::Result<Self> {
        let options = &context.options;
        let shard = options
            .watch_label_selector
            .as_deref()
            .map(|selector| format!("-{:.10}", CacheKey::of([selector]).to_hex()));
        let name = format!("flux-sops-leader-election{}", shard.unwrap_or_default());
        let seconds = options.leader_election_lease_duration.as_secs().max(3);
        let manager = LeaseManagerBuilder::new(context.client.clone(), &name)
            .with_namespace(&context.runtime_namespace)
            .with_identity(format!("{}_{}", crate::events::instance_name(), random_hex::<8>()))
            .with_duration(seconds)
            // Renewal starts this long before the end.
            .with_grace(seconds / 2)
            .build();
        let (mut is_leader, keeper) = manager.await?.watch().await;
        tracing::info!(lease = name, "waiting to lead");
        is_leader.wait_for(|is_leader| *is_leader).await?;
        Ok(Self { is_leader, keeper })
    }

    pub async fn lost(&mut self) {
        let _ = self.is_leader.wait_for(|is_leader| !is_leader).await;
    }

    /// Lets a standby take over without waiting for the Lease to expire.
    pub async fn release(self) {
        drop(self.is_leader);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(5), self.keeper).await;
    }
}
