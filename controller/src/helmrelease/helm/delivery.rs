//! One reconciliation in `helm` delivery.

use api::conditions::{READY, STALLED, reason};
use api::names::{FLUX_FINALIZER, UNINSTALL_FINALIZER};
use api::{HelmRelease, find_condition, is_condition_true, non_empty};
use release::{Commands, storage_mismatch, unsupported_fields};

use super::attempt::Attempt;
use super::desired::{self, inputs};
use super::requests::{acknowledge_request, pending_force, pending_reset};
use super::runner::{Actor, Runner};
use super::storage::{self, Storage, with_storage};
use super::{chart, removal};
use crate::Delivery;
use crate::helmrelease::decrypt::{self, Record};
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::sources::{self, Sources};
use crate::helmrelease::status::Edit;
use crate::helmrelease::vault_leases::HeldLeases;
use crate::runtime::names::checked_name;
use crate::runtime::{Failure, Kind, Outcome};

pub(crate) async fn reconcile(
    reconciliation: &mut Reconciliation,
    runner: &Runner,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    if release.metadata.deletion_timestamp.is_some() {
        return removal::finalize(reconciliation, runner, held).await;
    }
    if !release.spec.uses_our_fields() {
        return removal::let_go(reconciliation).await;
    }
    if reconciliation.has_finalizer(FLUX_FINALIZER) {
        return Err(Failure::stall(
            reason::CONTROLLER_CONFLICT,
            format!(
                "helm-controller also reconciles this HelmRelease; use --delivery=flux, or shard it away with \
                 --watch-label-selector and then remove the finalizer {FLUX_FINALIZER}"
            ),
        ));
    }
    reconciliation.set_finalizer(UNINSTALL_FINALIZER, true).await?;
    if release.spec.suspend {
        // Those who depend on it take it for ready only at its current generation.
        let observe = |edit: &mut Edit<'_>| {
            edit.status.observed_generation = release.metadata.generation;
            acknowledge_request(&release, edit);
        };
        return reconciliation.update_status(observe).await;
    }
    release::validate(&release).map_err(|fault| Failure::stall(reason::INVALID_FIELD, fault))?;
    let actor = Actor::new(&context.runtime, runner, &release)?;
    refuse_unsupported(&release, actor.runner.helm.major_version)?;
    chart::ensure(reconciliation).await?;
    check_dependencies(reconciliation).await?;
    let sources = sources::resolve(&context, &release)?;
    let inputs = format!(
        "{}-{}",
        decrypt::fingerprint(reconciliation, &sources, &inputs(&release)),
        release.metadata.generation.unwrap_or(0)
    );
    if is_settled(reconciliation, &inputs) {
        return reconciliation.update_status(|edit| acknowledge_request(&release, edit)).await;
    }

    match Box::pin(converge(reconciliation, &actor, &sources, held, &inputs)).await {
        Ok(()) => held.revoke_unused(reconciliation).await,
        Err(failure) if failure.reason == reason::RETRIES_EXCEEDED => {
            // Nothing will be tried until an input changes, so the next reconciliations need not decrypt.
            reconciliation.update_status(|edit| edit.ours().observed_inputs = Some(inputs.clone())).await?;
            Err(failure)
        }
        Err(failure) => Err(failure),
    }
}

async fn converge(
    reconciliation: &mut Reconciliation,
    actor: &Actor<'_>,
    sources: &Sources,
    held: &mut HeldLeases,
    inputs: &str,
) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let decrypted = decrypt::decrypt(reconciliation, sources, held).await?;
    let commands = Commands::new(&release, actor.runner.helm.major_version);
    let _claim = actor.runner.claim(&commands.namespace, &commands.name)?;
    let (desired, storage) = tokio::join!(
        desired::gather(reconciliation, actor.runner, sources, decrypted),
        Storage::open(actor, &commands.namespace, &commands.name)
    );
    let mut desired = desired?;
    let storage = storage?;
    let warnings = std::mem::take(&mut desired.warnings);
    let record = Record { sources, files: release.spec.listed_files(), warnings: &warnings, delivery: Delivery::Helm };
    reconciliation.announce_warnings(&warnings);
    let renamed = reconciliation
        .status()
        .history
        .first()
        .filter(|last| (&last.namespace, &last.name) != (&storage.namespace, &storage.name))
        .cloned();
    let mut attempt = Attempt { reconciliation, actor, commands, storage, desired, record: &record };
    if let Some(old) = renamed {
        attempt.require_renderable().await?;
        removal::uninstall(attempt.reconciliation, actor, &old.namespace, &old.name).await?;
        attempt.reconciliation.update_status(|edit| edit.status.history.clear()).await?;
    }
    let outcome = attempt.run(inputs).await;
    if outcome.as_ref().is_err_and(|failure| failure.reason == reason::RETRIES_EXCEEDED) {
        reconciliation.update_status(|edit| record.write(edit)).await?;
    }
    outcome
}

/// Whether the last reconciliation ended on these same inputs, and Helm's storage is as that reconciliation left it.
fn is_settled(reconciliation: &Reconciliation, inputs: &str) -> bool {
    let release = &reconciliation.release;
    let status = reconciliation.status();
    let stored = |last: &api::HistoryEntry, version| {
        reconciliation
            .runtime()
            .store
            .version(&Kind::Secret.key(&last.namespace, &storage::secret_name(&last.name, version)))
    };
    let observed = reconciliation.ours().observed_inputs.unwrap_or_default();
    let is_untouched = status.history.first().is_some_and(|last| {
        observed == with_storage(inputs, stored(last, last.version)) && stored(last, last.version + 1).is_none()
    });
    release.spec.values_references.is_none()
        && (is_untouched && is_condition_true(&status.conditions, READY) || observed == inputs && is_given_up(status))
        && pending_force(&reconciliation.latest).is_none()
        && pending_reset(&reconciliation.latest).is_none()
}

/// Whether the release has used up its retries.
fn is_given_up(status: &api::Status) -> bool {
    find_condition(&status.conditions, STALLED).is_some_and(|stalled| stalled.reason == reason::RETRIES_EXCEEDED)
}

fn refuse_unsupported(release: &HelmRelease, helm_major_version: u32) -> Outcome<()> {
    let fields = unsupported_fields(release, helm_major_version).join(", ");
    let refusal =
        (!fields.is_empty()).then(|| format!("helm delivery cannot honour {fields}; remove it, or use flux delivery"));
    refusal
        .or_else(|| storage_mismatch(release))
        .map_or(Ok(()), |message| Err(Failure::stall(reason::UNSUPPORTED_FIELD, message)))
}

async fn check_dependencies(reconciliation: &Reconciliation) -> Outcome<()> {
    for dependency in &reconciliation.release.spec.depends_on {
        let namespace = non_empty(&dependency.namespace).unwrap_or(reconciliation.release.namespace());
        let name = &dependency.name;
        let found =
            reconciliation.runtime().api::<HelmRelease>(checked_name(namespace)?).get_opt(checked_name(name)?).await?;
        if !found.as_ref().is_some_and(HelmRelease::is_ready) {
            let state = if found.is_some() { "is not ready" } else { "does not exist" };
            return Err(Failure::wait(
                reason::DEPENDENCY_NOT_READY,
                format!("dependency '{namespace}/{name}' {state}"),
            ));
        }
    }
    Ok(())
}
