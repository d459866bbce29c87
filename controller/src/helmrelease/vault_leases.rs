//! Keeps a release's leases in its state Secret, so that a restart neither loses nor repeats one.

use api::conditions::reason;
use api::names::LEASES_FINALIZER;
use values::references::Leases;

use crate::events::Tone;
use crate::failure::{Failure, Outcome};
use crate::state::Owned;
use crate::status::Pass;

const ENTRY: &str = "leases";

#[derive(Default)]
pub(crate) struct HeldLeases {
    pub leases: Leases,
    /// As the state Secret has them.
    stored: Option<sops::SecretText>,
}

impl HeldLeases {
    /// Loads the leases and renews those that are due. This comes first in a pass: the running release needs them
    /// whatever else fails.
    pub async fn load_and_renew(pass: &mut Pass) -> Outcome<Self> {
        if pass.release.spec.values_references.is_none() && !pass.has_finalizer(LEASES_FINALIZER) {
            return Ok(Self::default());
        }
        // Nothing of ours can be in a foreign Secret, and it must not block a deletion.
        let is_ending = !pass.release.spec.uses_our_fields() || pass.release.metadata.deletion_timestamp.is_some();
        if is_ending && let Owned::Foreign = pass.find_secret(&pass.state_secret_name()).await? {
            return Ok(Self::default());
        }
        let Some(stored) = pass.read_state(ENTRY).await? else { return Ok(Self::default()) };
        let leases = Leases::decode(stored.expose())?;
        let mut held = Self { stored: Some(leases.encode()), leases };
        let problems = held.leases.renew(&scope(pass)).await;
        announce(pass, &problems);
        held.store(pass).await?;
        Ok(held)
    }

    /// Stores the leases of a resolution. New ones that cannot be stored are revoked, or each retry would leak more.
    pub async fn adopt(&mut self, pass: &mut Pass, leases: Leases) -> Outcome<()> {
        self.leases = leases;
        let outcome = self.store(pass).await;
        // A write that seemed to fail may have landed.
        if outcome.is_err()
            && let Ok(stored) = pass.read_state(ENTRY).await
        {
            let kept = stored.map_or(Ok(Leases::default()), |stored| Leases::decode(stored.expose()))?;
            announce(pass, &self.leases.revoke_all_but(&kept, &scope(pass)).await);
        }
        outcome
    }

    async fn store(&mut self, pass: &mut Pass) -> Outcome<()> {
        let encoded = self.leases.encode();
        if self.stored.as_ref().map_or(!self.leases.is_empty(), |stored| *stored != encoded) {
            pass.write_state(ENTRY, encoded.expose().as_bytes()).await?;
            self.stored = Some(encoded);
        }
        let may_add = pass.latest.metadata.deletion_timestamp.is_none();
        if self.leases.is_empty() || may_add {
            pass.set_finalizer(LEASES_FINALIZER, !self.leases.is_empty()).await
        } else {
            Ok(())
        }
    }

    /// Revokes the leases that this pass did not resolve to. Call it only when no release runs on them.
    pub async fn revoke_unused(&mut self, pass: &mut Pass) -> Outcome<()> {
        if self.leases.has_unused() {
            let problems = self.leases.revoke_unused(&scope(pass)).await;
            announce(pass, &problems);
        }
        self.store(pass).await?;
        if self.leases.has_unused() {
            Err(Failure::retry(reason::LEASE_FAILED, "a lease could not be revoked yet"))
        } else {
            Ok(())
        }
    }
}

fn scope(pass: &Pass) -> sops::remote::Scope {
    crate::tenant::scope(&pass.context, pass.release.namespace(), None)
}

fn announce(pass: &Pass, problems: &[String]) {
    problems.iter().for_each(|problem| pass.announce(Tone::Error, reason::LEASE_FAILED, problem));
}
