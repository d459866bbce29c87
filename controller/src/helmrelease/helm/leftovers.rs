//! Clears the way for an attempt: a release under an old name or of another chart, and what a killed helm left.

use api::conditions::reason;
use release::HelmStatus;

use super::attempt::Attempt;
use super::progress::record_replacing;
use super::removal;
use crate::runtime::events::Tone;
use crate::runtime::{Failure, Outcome};

pub(super) enum Way {
    /// With whether the current revision was applied server-side.
    Clear { was_server_side: bool },
    /// That takes a helm, and none may run yet.
    Blocked,
}

pub(super) async fn clear(attempt: &mut Attempt<'_>) -> Outcome<Way> {
    let storage = &attempt.storage;
    let last = attempt.reconciliation.status().history.first();
    let renamed = last.filter(|last| (&last.namespace, &last.name) != (&storage.namespace, &storage.name)).cloned();
    if let Some(old) = renamed {
        if !attempt.actor.secure_place().await {
            return Ok(Way::Blocked);
        }
        prepare_to_replace(attempt).await?;
        removal::uninstall(attempt.reconciliation, attempt.actor, &old.namespace, &old.name).await?;
        attempt.reconciliation.update_status(|edit| edit.status.history.clear()).await?;
    }
    clear_current(attempt).await
}

async fn clear_current(attempt: &mut Attempt<'_>) -> Outcome<Way> {
    let Some(current) = attempt.storage.current().cloned() else { return Ok(Way::Clear { was_server_side: false }) };
    if current.status.is_pending() {
        attempt.storage.unlock(current.version).await?;
        let message =
            format!("revision {} was left {}, and is now marked failed", current.version, current.status.name());
        attempt.reconciliation.announce(Tone::Info, reason::PENDING_RELEASE, &message);
    }
    let stored = attempt.storage.read(current.version).await?;
    stored.add_values_to(&mut attempt.desired.mask);
    let strategy = attempt.reconciliation.release.spec.upgrade.chart_name_change_strategy.as_deref();
    // As in Flux.
    let is_replaced = stored.chart_name() != attempt.desired.chart.name && strategy != Some("InPlaceUpdate");
    if is_replaced || current.status == HelmStatus::Uninstalling {
        if !attempt.actor.secure_place().await {
            return Ok(Way::Blocked);
        }
        prepare_to_replace(attempt).await?;
        let outcome = attempt.actor.run(attempt.commands.uninstall(), None, &attempt.desired.mask).await;
        outcome.map_err(|message| Failure::retry(reason::UNINSTALL_FAILED, message))?;
        attempt.storage.refresh().await?;
    }
    Ok(Way::Clear { was_server_side: stored.was_server_side() })
}

/// Before a release is uninstalled, its successor must at least render, and must still be wanted.
async fn prepare_to_replace(attempt: &mut Attempt<'_>) -> Outcome<()> {
    let desired = &attempt.desired;
    let mut render = attempt.commands.template(desired.chart_file.path());
    render.flag("dry-run", "server").switch("take-ownership", true);
    if let Err(message) = attempt.actor.run(render, Some(&desired.values), &desired.mask).await {
        let message = format!("the old release stays, as the new one does not render: {message}");
        return Err(Failure::retry(reason::INSTALL_FAILED, message));
    }
    record_replacing(attempt.reconciliation).await
}
