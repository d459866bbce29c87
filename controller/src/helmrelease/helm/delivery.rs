//! `helm` delivery: the controller runs helm itself, where helm-controller is absent or sharded away.

mod attempt;
mod chart;
#[path = "../../../../crates/release/src/commands.rs"]
mod commands;
mod desired;
mod removal;
pub(crate) mod runner;
mod storage;
#[path = "../../../../crates/release/src/support.rs"]
mod support;

use api::conditions::{READY, RECONCILING, STALLED, reason};
use api::names::{FLUX_FINALIZER, FORCE_ANNOTATION, RECONCILE_ANNOTATION, RESET_ANNOTATION, UNINSTALL_FINALIZER};
use api::{HelmRelease, is_condition_true, non_empty};
use kube::ResourceExt;
use sops::remote::CacheKey;

use self::attempt::Attempt;
pub use self::commands::{Commands, release_name};
pub(crate) use self::desired::inputs;
use self::runner::Actor;
use self::storage::Storage;
pub use self::support::{storage_mismatch, unsupported_fields};
use crate::Delivery;
use crate::context::checked_name;
use crate::decrypt::{self, Record};
use crate::failure::{Failure, Outcome, Severity};
use crate::leases::HeldLeases;
use crate::sources::{self, Sources};
use crate::status::{Edit, Pass};
use crate::store::Kind;

pub(crate) async fn reconcile(pass: &mut Pass, held: &mut HeldLeases) -> Outcome<()> {
    let (context, release) = (pass.context.clone(), pass.release.clone());
    if release.metadata.deletion_timestamp.is_some() {
        return removal::finalize(pass, held).await;
    }
    if !release.spec.uses_our_fields() {
        return removal::let_go(pass).await;
    }
    if pass.has_finalizer(FLUX_FINALIZER) {
        return Err(Failure::stall(
            reason::CONTROLLER_CONFLICT,
            format!(
                "helm-controller also reconciles this HelmRelease; use --delivery=flux, or shard it away with \
                 --watch-label-selector and then remove the finalizer {FLUX_FINALIZER}"
            ),
        ));
    }
    pass.set_finalizer(UNINSTALL_FINALIZER, true).await?;
    if release.spec.suspend {
        // Those who depend on it take it for ready only at its current generation.
        let observe = |edit: &mut Edit<'_>| {
            edit.status.observed_generation = release.metadata.generation;
            acknowledge_request(&release, edit);
        };
        return pass.update_status(observe).await;
    }
    crate::fields::validate(&release).map_err(|fault| Failure::stall(reason::INVALID_FIELD, fault))?;
    let actor = Actor::new(&context, &release)?;
    refuse_unsupported(&release, actor.runner.helm.major_version)?;
    chart::ensure(pass).await?;
    check_dependencies(pass).await?;
    let sources = sources::resolve(&context, &release)?;
    let inputs = format!(
        "{}-{}",
        decrypt::fingerprint(pass, &sources, &inputs(&release)),
        release.metadata.generation.unwrap_or(0)
    );
    if is_settled(pass, &inputs) {
        return pass.update_status(|edit| acknowledge_request(&release, edit)).await;
    }

    match Box::pin(converge(pass, &actor, &sources, held, &inputs)).await {
        Ok(()) => held.revoke_unused(pass).await,
        Err(failure) if failure.reason == reason::RETRIES_EXCEEDED => {
            // Nothing will be tried until an input changes, so the next passes need not decrypt.
            pass.update_status(|edit| edit.ours().observed_inputs = Some(inputs.clone())).await?;
            Err(failure)
        }
        Err(failure) => Err(failure),
    }
}

async fn converge(
    pass: &mut Pass,
    actor: &Actor<'_>,
    sources: &Sources,
    held: &mut HeldLeases,
    inputs: &str,
) -> Outcome<()> {
    let release = pass.release.clone();
    let mut decrypted = decrypt::decrypt(pass, sources, held).await?;
    let warnings = std::mem::take(&mut decrypted.warnings);
    let record = Record { sources, files: release.spec.listed_files(), warnings: &warnings, delivery: Delivery::Helm };
    let commands = Commands::new(&release, actor.runner.helm.major_version);
    let _claim = actor.runner.claim(&commands.namespace, &commands.name)?;
    let (desired, storage) = tokio::join!(
        desired::gather(pass, actor.runner, sources, decrypted),
        Storage::open(actor, &commands.namespace, &commands.name)
    );
    let (desired, storage) = (desired?, storage?);
    pass.announce_warnings(&warnings);
    let renamed = pass
        .status()
        .history
        .first()
        .filter(|last| (&last.namespace, &last.name) != (&storage.namespace, &storage.name))
        .cloned();
    let mut attempt = Attempt { pass, actor, commands, storage, desired, record: &record };
    if let Some(old) = renamed {
        attempt.require_renderable().await?;
        removal::uninstall(attempt.pass, actor, &old.namespace, &old.name).await?;
        attempt.pass.update_status(|edit| edit.status.history.clear()).await?;
    }
    let outcome = attempt.run(inputs).await;
    if outcome.as_ref().is_err_and(|failure| failure.reason == reason::RETRIES_EXCEEDED) {
        pass.update_status(|edit| record.write(edit)).await?;
    }
    outcome
}

/// `stored` is the version of the latest revision's Secret, which `helm uninstall --keep-history` changes in place.
fn with_storage(inputs: &str, stored: Option<u64>) -> String {
    format!("{inputs}-{}", stored.unwrap_or(0))
}

/// Whether the last pass ended on these same inputs, and Helm's storage is as that pass left it.
fn is_settled(pass: &Pass, inputs: &str) -> bool {
    let (release, status) = (&pass.release, pass.status());
    let stored = |last: &api::HistoryEntry, version| {
        pass.context.store.version(&Kind::Secret.key(&last.namespace, &storage::secret_name(&last.name, version)))
    };
    let observed = pass.ours().observed_inputs.unwrap_or_default();
    let is_untouched = status.history.first().is_some_and(|last| {
        observed == with_storage(inputs, stored(last, last.version)) && stored(last, last.version + 1).is_none()
    });
    release.spec.values_references.is_none()
        && (is_untouched && is_condition_true(&status.conditions, READY)
            || observed == inputs && attempt::is_given_up(status))
        && pending_request(release, FORCE_ANNOTATION, &status.last_handled_force_at).is_none()
        && pending_request(release, RESET_ANNOTATION, &status.last_handled_reset_at).is_none()
}

fn refuse_unsupported(release: &HelmRelease, helm_major_version: u32) -> Outcome<()> {
    let fields = unsupported_fields(release, helm_major_version).join(", ");
    let refusal =
        (!fields.is_empty()).then(|| format!("helm delivery cannot honour {fields}; remove it, or use flux delivery"));
    refusal
        .or_else(|| storage_mismatch(release))
        .map_or(Ok(()), |message| Err(Failure::stall(reason::UNSUPPORTED_FIELD, message)))
}

async fn check_dependencies(pass: &Pass) -> Outcome<()> {
    for dependency in &pass.release.spec.depends_on {
        let (namespace, name) =
            (non_empty(&dependency.namespace).unwrap_or(pass.release.namespace()), &dependency.name);
        let found = pass.context.api::<HelmRelease>(checked_name(namespace)?).get_opt(checked_name(name)?).await?;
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

/// As in Flux, `forceAt` and `resetAt` count only when they equal `requestedAt`, and only once.
fn pending_request(release: &HelmRelease, annotation: &str, handled: &Option<String>) -> Option<String> {
    let value = release.annotations().get(annotation);
    value.filter(|_| value != handled.as_ref() && value == release.annotations().get(RECONCILE_ANNOTATION)).cloned()
}

fn acknowledge_request(release: &HelmRelease, edit: &mut Edit<'_>) {
    if let Some(requested) = release.annotations().get(RECONCILE_ANNOTATION) {
        edit.status.last_handled_reconcile_at = Some(requested.clone());
    }
}

/// By name and not by uid, so that it survives a restore from backup.
fn owner_label(release: &HelmRelease) -> String {
    format!("{:.32}", CacheKey::of([release.namespace(), release.name()]).to_hex())
}

/// Shows a failure in Flux's conditions.
pub(crate) async fn report(pass: &mut Pass, failure: &Failure) -> Outcome<()> {
    let (release, is_given_up) = (pass.release.clone(), failure.reason == reason::RETRIES_EXCEEDED);
    pass.announce_failure(if is_given_up { STALLED } else { READY }, failure);
    let is_about_values = !attempt::is_about_release(failure)
        && ![reason::DEPENDENCY_NOT_READY, reason::UNSUPPORTED_FIELD, reason::API_ERROR].contains(&failure.reason);
    pass.update_status(|edit| {
        if is_about_values {
            edit.fail_decryption(Delivery::Helm, failure);
        }
        edit.ours().delivery = Some(Delivery::Helm.name().into());
        let conditions = &edit.status.conditions;
        let mut causes = [api::conditions::RELEASED, api::conditions::TEST_SUCCESS]
            .into_iter()
            .filter_map(|type_| api::find_condition(conditions, type_));
        match causes.find(|cause| is_given_up && cause.status == "False").cloned() {
            Some(cause) => edit.set(READY, Some(false), &cause.reason, &cause.message),
            // `flux reconcile` takes False for the final word, so a source that is catching up is not reported as that.
            None if failure.severity == Severity::Wait && failure.reason == reason::SOURCE_NOT_READY => {
                edit.set(READY, None, failure.reason, &failure.message);
            }
            None => edit.set(READY, Some(false), failure.reason, &failure.message),
        }
        if failure.severity == Severity::Stall {
            edit.remove(&[RECONCILING]);
            edit.set(STALLED, Some(true), failure.reason, &failure.message);
        } else {
            edit.remove(&[STALLED]);
            edit.set(
                RECONCILING,
                Some(true),
                reason::PROGRESSING_WITH_RETRY,
                "the last pass did not finish; another follows",
            );
        }
        edit.status.observed_generation = release.metadata.generation;
        acknowledge_request(&release, edit);
    })
    .await
}
