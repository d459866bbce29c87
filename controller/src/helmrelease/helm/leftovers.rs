//! Clears the way for an attempt: a release under an old name or of another chart, and what a
//! killed helm left.

use api::conditions::Reason;
use release::{Commands, HelmStatus};

use super::desired::Desired;
use super::removal;
use super::runner::Actor;
use super::status::progress::record_replacing;
use super::storage::Storage;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::{Failure, Outcome};

pub(super) enum Way {
    /// With whether the current revision was applied server-side.
    Clear { was_server_side: bool },
    /// That takes a helm, and none may run yet.
    Blocked,
}

pub(super) struct Cleanup<'a> {
    pub reconciliation: &'a mut Reconciliation,
    pub actor: &'a Actor<'a>,
    pub commands: &'a Commands<'a>,
    pub storage: &'a mut Storage,
    pub desired: &'a mut Desired,
}

impl Cleanup<'_> {
    pub async fn run(mut self) -> Outcome<Way> {
        let storage = &self.storage;
        let last = self.reconciliation.status().history.first();
        let renamed = last
            .filter(|last| (&last.namespace, &last.name) != (&storage.namespace, &storage.name))
            .cloned();
        if let Some(old) = renamed {
            if !self.actor.secure_place().await {
                return Ok(Way::Blocked);
            }
            self.prepare_to_replace().await?;
            removal::uninstall(self.reconciliation, self.actor, &old.namespace, &old.name).await?;
            self.reconciliation
                .update_status(|edit| edit.status.history.clear())
                .await?;
        }
        self.clear_current().await
    }

    async fn clear_current(&mut self) -> Outcome<Way> {
        let Some(current) = self.storage.current().cloned() else {
            return Ok(Way::Clear {
                was_server_side: false,
            });
        };
        let is_ours = current.is_made_by(&self.reconciliation.release);
        let is_uninstalling = current.status == HelmStatus::Uninstalling;
        if current.status.is_pending() || (is_uninstalling && !is_ours) {
            self.storage.unlock(current.version).await?;
            let message = format!(
                "revision {} was left {}, and is now marked failed",
                current.version,
                current.status.name()
            );
            self.reconciliation
                .announce(Tone::Info, Reason::PendingRelease, &message);
        }
        let stored = self.storage.read(current.version).await?;
        stored.add_values_to(&mut self.desired.mask);
        let strategy = self
            .reconciliation
            .release
            .spec
            .upgrade
            .chart_name_change_strategy
            .as_deref();
        let is_other_chart = stored.chart_name() != self.desired.chart.name;
        let is_replaced = is_other_chart && strategy != Some("InPlaceUpdate");
        // As in Flux, a release that was there before this HelmRelease is upgraded in place.
        if is_ours && (is_replaced || is_uninstalling) {
            if !self.actor.secure_place().await {
                return Ok(Way::Blocked);
            }
            self.prepare_to_replace().await?;
            let outcome = self
                .actor
                .run(self.commands.uninstall(), None, &self.desired.mask)
                .await;
            outcome.map_err(|message| Failure::retry(Reason::UninstallFailed, message))?;
            self.storage.refresh().await?;
        }
        Ok(Way::Clear {
            was_server_side: stored.was_server_side(),
        })
    }

    /// Before a release is uninstalled, its successor must at least render, and must still be
    /// wanted.
    async fn prepare_to_replace(&mut self) -> Outcome<()> {
        let desired = &self.desired;
        let mut render = self.commands.template(desired.chart_file.path());
        render
            .flag("dry-run", "server")
            .switch("take-ownership", true);
        if let Err(message) = self
            .actor
            .run(render, Some(&desired.values), &desired.mask)
            .await
        {
            let message =
                format!("the old release stays, as the new one does not render: {message}");
            return Err(Failure::retry(Reason::InstallFailed, message));
        }
        record_replacing(self.reconciliation).await
    }
}
