//! Leader election, with one Lease for each shard.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Runtime;
use super::kubernetes::events::instance_name;
use super::kubernetes::names::{random_hex, stable_hash};

const STANDBY_PAUSE: Duration = Duration::from_secs(2);

pub(crate) struct Leadership {
    is_leader: watch::Receiver<bool>,
    leases: Api<Lease>,
    name: String,
    identity: String,
    duration: Duration,
    keeper: JoinHandle<kube_lease_manager::Result<LeaseManager>>,
}

impl Leadership {
    /// Waits until this process leads.
    pub async fn acquire(runtime: &Runtime) -> anyhow::Result<Self> {
        let options = &runtime.options;
        let name = lease_name(options.watch_label_selector.as_deref());
        let seconds = options.leader_election_lease_duration.as_secs().max(3);
        let identity = format!("{}_{}", instance_name(), random_hex::<8>());
        let manager = LeaseManagerBuilder::new(runtime.client.clone(), &name)
            .with_namespace(&runtime.namespace)
            .with_identity(&identity)
            .with_duration(seconds)
            // Renewal starts this long before the end.
            .with_grace(seconds / 2)
            .build();
        let leases = runtime.api(&runtime.namespace);
        let duration = Duration::from_secs(seconds);
        tracing::info!(lease = name, "waiting to lead");
        // The manager would sleep until the Lease expires, even if the leader has given it up.
        while leases
            .get_opt(&name)
            .await
            .is_ok_and(|lease| lease.is_some_and(|lease| is_held(&lease)))
        {
            sleep(STANDBY_PAUSE).await;
        }
        let (mut is_leader, keeper) = manager.await?.watch().await;
        is_leader.wait_for(|is_leader| *is_leader).await?;
        Ok(Self {
            is_leader,
            leases,
            name,
            identity,
            duration,
            keeper,
        })
    }

    /// The manager reports a loss only once it can read the Lease again. By then a standby may be
    /// at work.
    pub async fn lost(&self) {
        let mut is_leader = self.is_leader.clone();
        tokio::select! {
            _ = is_leader.wait_for(|is_leader| !is_leader) => {}
            () = self.expired() => {}
        }
    }

    /// Returns before the last renewal that we have seen runs out. Only our own clock is used.
    async fn expired(&self) {
        let mut renewed = None;
        let mut last_read = Instant::now();
        let mut valid_until = last_read + self.duration;
        loop {
            let read = async {
                sleep(self.duration / 10).await;
                (
                    Instant::now(),
                    timeout(self.duration / 5, self.leases.get(&self.name)).await,
                )
            };
            let Ok((asked_at, answer)) = timeout_at(valid_until, read).await else {
                return;
            };
            let Ok(Ok(Lease {
                spec: Some(spec), ..
            })) = answer
            else {
                continue;
            };
            if spec.holder_identity.as_ref() != Some(&self.identity) {
                return;
            }
            if spec.renew_time != renewed {
                // It was renewed after the last read.
                renewed = spec.renew_time;
                valid_until = last_read + self.duration;
            }
            last_read = asked_at;
        }
    }

    /// Lets a standby take over without waiting for the Lease to expire.
    pub async fn release(self) {
        drop(self.is_leader);
        let _ = timeout(Duration::from_secs(5), self.keeper).await;
    }
}

/// An old and a new version must contend for the same Lease during an upgrade, so this never
/// changes.
fn lease_name(selector: Option<&str>) -> String {
    let shard = selector.map(|selector| format!("-{:.10}", stable_hash([selector])));
    format!("flux-sops-leader-election{}", shard.unwrap_or_default())
}

fn is_held(lease: &Lease) -> bool {
    let Some(spec) = &lease.spec else {
        return false;
    };
    let end = spec
        .renew_time
        .as_ref()
        .map(|time| time.0.as_second() + i64::from(spec.lease_duration_seconds.unwrap_or(0)));
    api::non_empty(&spec.holder_identity).is_some()
        && end > Some(jiff::Timestamp::now().as_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lease_names_are_those_of_the_first_release() {
        assert_eq!(lease_name(None), "flux-sops-leader-election");
        assert_eq!(
            lease_name(Some("sharding.fluxcd.io/key=shard1")),
            "flux-sops-leader-election-26e4d994bd"
        );
    }
}
