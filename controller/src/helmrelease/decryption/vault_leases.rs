//! Keeps a release's leases in its state Secret, so that a restart neither loses nor repeats one.

use api::conditions::Reason;
use api::names::LEASES_FINALIZER;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use values::references::Leases;

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::secrets::Owned;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Outcome};

const ENTRY: &str = "leases";

#[derive(Default)]
pub(crate) struct HeldLeases {
    pub leases: Leases,
    /// One has ended or will end soon, so the published credentials must be replaced.
    pub is_running_out: bool,
    /// As the state Secret has them.
    stored: Option<document::SecretText>,
}

impl HeldLeases {
    /// Loads the leases and renews those that are due. This comes first in a reconciliation: the
    /// running release needs them whatever else fails.
    pub async fn load_and_renew(reconciliation: &mut Reconciliation) -> Outcome<Self> {
        if reconciliation.release.spec.values_references.is_none()
            && !reconciliation.has_finalizer(LEASES_FINALIZER)
        {
            return Ok(Self::default());
        }
        // Nothing of ours can be in a foreign Secret, and it must not block a deletion.
        let is_ending = !reconciliation.release.spec.uses_our_fields()
            || reconciliation.release.metadata.deletion_timestamp.is_some();
        if is_ending
            && let Owned::Foreign = reconciliation
                .find_secret(&reconciliation.state_secret_name())
                .await?
        {
            return Ok(Self::default());
        }
        let Some(stored) = reconciliation.read_state(ENTRY).await? else {
            return Ok(Self::default());
        };
        let leases = Leases::decode(stored.expose())?;
        let mut held = Self {
            stored: Some(leases.encode()),
            leases,
            is_running_out: false,
        };
        held.is_running_out = held.leases.count_healthy() < held.leases.iter().count();
        held.renew(reconciliation).await?;
        Ok(held)
    }

    /// Returns whether a lease has begun to run out.
    async fn renew(&mut self, reconciliation: &mut Reconciliation) -> Outcome<bool> {
        let healthy_before = self.leases.count_healthy();
        let problems = self.leases.renew(&scope(reconciliation)).await;
        let has_lost_one = self.leases.count_healthy() < healthy_before;
        self.is_running_out |= has_lost_one;
        announce(reconciliation, &problems);
        self.store(reconciliation).await.map(|()| has_lost_one)
    }

    /// Keeps the leases alive while helm waits, which can take longer than they last.
    pub async fn renew_during<T>(
        &mut self,
        renewer: &mut Reconciliation,
        work: impl Future<Output = T>,
    ) -> T {
        let has_ended = CancellationToken::new();
        let working = async {
            let outcome = work.await;
            has_ended.cancel();
            outcome
        };
        let renewing = async {
            while let Some(pause) = self.leases.next_renewal()
                && has_ended.run_until_cancelled(sleep(pause)).await.is_some()
            {
                // The next reconciliation replaces a lease that runs out, and reports a failure
                // that lasts.
                if !matches!(self.renew(renewer).await, Ok(false)) {
                    renewer.runtime().queue.enqueue(&renewer.key());
                }
            }
        };
        tokio::join!(working, Box::pin(renewing)).0
    }

    /// Stores the leases of a resolution. New ones that cannot be stored are revoked, or each retry
    /// would leak more.
    pub async fn adopt(
        &mut self,
        reconciliation: &mut Reconciliation,
        leases: Leases,
    ) -> Outcome<()> {
        self.leases = leases;
        let outcome = self.store(reconciliation).await;
        // A write that seemed to fail may have landed.
        if outcome.is_err()
            && let Ok(stored) = reconciliation.read_state(ENTRY).await
        {
            let kept = stored.map_or(Ok(Leases::default()), |stored| {
                Leases::decode(stored.expose())
            })?;
            announce(
                reconciliation,
                &self
                    .leases
                    .revoke_all_but(&kept, &scope(reconciliation))
                    .await,
            );
        }
        outcome
    }

    async fn store(&mut self, reconciliation: &mut Reconciliation) -> Outcome<()> {
        let encoded = self.leases.encode();
        if self
            .stored
            .as_ref()
            .map_or(!self.leases.is_empty(), |stored| *stored != encoded)
        {
            reconciliation
                .write_state(ENTRY, encoded.expose().as_bytes())
                .await?;
            self.stored = Some(encoded);
        }
        let may_add = reconciliation.latest.metadata.deletion_timestamp.is_none();
        if self.leases.is_empty() || may_add {
            reconciliation
                .set_finalizer(LEASES_FINALIZER, !self.leases.is_empty())
                .await
        } else {
            Ok(())
        }
    }

    /// Revokes the leases that this reconciliation did not resolve to. Call it only when no release
    /// runs on them.
    pub async fn revoke_unused(&mut self, reconciliation: &mut Reconciliation) -> Outcome<()> {
        if self.leases.has_unused() {
            let problems = self.leases.revoke_unused(&scope(reconciliation)).await;
            announce(reconciliation, &problems);
        }
        self.store(reconciliation).await?;
        if self.leases.has_unused() {
            Err(Failure::retry(
                Reason::LeaseFailed,
                "a lease could not be revoked yet",
            ))
        } else {
            Ok(())
        }
    }
}

fn scope(reconciliation: &Reconciliation) -> services::Scope {
    reconciliation
        .context
        .tenants
        .scope(reconciliation.release.namespace(), None)
}

fn announce(reconciliation: &Reconciliation, problems: &[String]) {
    problems
        .iter()
        .for_each(|problem| reconciliation.announce(Tone::Error, Reason::LeaseFailed, problem));
}
