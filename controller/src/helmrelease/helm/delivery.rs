//! One reconciliation in `helm` delivery.

use std::time::Duration;

use api::conditions::{READY, STALLED, reason};
use api::names::{FLUX_FINALIZER, UNINSTALL_FINALIZER};
use api::{HelmRelease, find_condition, is_condition_true, non_empty};
use release::{Commands, storage_mismatch, unsupported_fields};

use super::attempt::{Attempt, Ending};
use super::places::Place;
use super::requests::{acknowledge_request, pending_force, pending_reset};
use super::runner::{Actor, Runner};
use super::storage::{self, Storage};
use super::{chart, desired, removal};
use crate::helmrelease::commit;
use crate::helmrelease::decrypt::{Decrypted, Difference, Inputs, decrypt};
use crate::helmrelease::files::Files;
use crate::helmrelease::kustomization::Spec;
use crate::helmrelease::reconciliation::Reconciliation;
use crate::helmrelease::record::Record;
use crate::helmrelease::sources::Sources;
use crate::helmrelease::status::Edit;
use crate::helmrelease::vault_leases::HeldLeases;
use crate::runtime::names::checked_name;
use crate::runtime::{Failure, Kind, Outcome, hold_at_first};

/// helm takes most memory while it reads the values. An attempt that takes longer is most likely waiting, and gives its share up.
const SHARE_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn reconcile(
    reconciliation: &mut Reconciliation,
    runner: &Runner,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let mut place = None;
    while Box::pin(try_with(place, reconciliation, runner, held)).await? == Ending::Queued {
        // It waits with no values in memory, and then starts afresh: they may be many commits old by then.
        let context = reconciliation.context.clone();
        let mut renewer = Reconciliation::new(context.clone(), reconciliation.latest.clone());
        let waiting = context.runtime.queue.unless_draining(runner.places.wait_for(reconciliation.release.namespace()));
        place = held.renew_during(&mut renewer, waiting).await.ok_or_else(Failure::stale)?;
        let release = context.releases.get(&reconciliation.key()).ok_or_else(Failure::stale)?;
        *reconciliation = Reconciliation::new(context, release);
        *held = HeldLeases::load_and_renew(reconciliation).await?;
    }
    Ok(())
}

/// With a `place`, it does not end as queued.
async fn try_with(
    place: Option<Place>,
    reconciliation: &mut Reconciliation,
    runner: &Runner,
    held: &mut HeldLeases,
) -> Outcome<Ending> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    if release.metadata.deletion_timestamp.is_some() {
        return removal::finalize(place, reconciliation, runner, held).await.map(|()| Ending::Done);
    }
    if !release.spec.uses_our_fields() {
        return removal::let_go(reconciliation).await.map(|()| Ending::Done);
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
        return reconciliation.update_status(observe).await.map(|()| Ending::Done);
    }
    release::validate(&release).map_err(|fault| Failure::stall(reason::INVALID_FIELD, fault))?;
    let actor = Actor::new(&context.runtime, runner, &release)?.with_place(place);
    refuse_unsupported(&release, actor.runner.helm.major_version)?;
    chart::ensure(reconciliation).await?;
    check_dependencies(reconciliation).await?;
    deliver(reconciliation, &actor, held).await
}

async fn deliver(reconciliation: &mut Reconciliation, actor: &Actor<'_>, held: &mut HeldLeases) -> Outcome<Ending> {
    let release = reconciliation.release.clone();
    let is_attempted = release.status.last_attempted_generation == release.metadata.generation;
    let spec = if is_attempted { Spec::Published } else { Spec::Changed };
    let sources = commit::resolve(reconciliation, spec).await?;
    let files = Files::identify(reconciliation, &sources, spec).await?;
    let store = &reconciliation.runtime().store;
    let versions: Vec<_> = desired::inputs(&release).iter().map(|key| store.version(key)).collect();
    let more = format!("{versions:?} {:?} {}", release.metadata.generation, sources.chart.artifact.digest);
    let inputs = Inputs::new(reconciliation, &files, &more);
    let difference = difference(reconciliation, &inputs);
    if difference == Difference::None && release.spec.values_references.is_none() {
        let record = Record::new(reconciliation, &sources, &files, None);
        let recording = reconciliation.record_same_values(&record.warnings, |edit| {
            record.write(edit);
            acknowledge_request(&release, edit);
        });
        recording.await?;
        // A failed upgrade may have been rolled back to a revision that still runs on them.
        if reconciliation.latest.is_ready() {
            held.revoke_unused(reconciliation).await?;
        }
        return Ok(Ending::Done);
    }

    let decrypted = match decrypt(reconciliation, &sources, &files, held).await {
        Err(failure)
            if failure.is_outage && files.is_published && difference != Difference::Other && !held.is_running_out =>
        {
            reconciliation.update_status(|edit| acknowledge_request(&release, edit)).await?;
            return Err(failure.as_harmless());
        }
        outcome => outcome?,
    };
    commit::confirm(reconciliation, &sources).await?;
    let mut renewer = Reconciliation::new(reconciliation.context.clone(), reconciliation.latest.clone());
    let converging = Box::pin(converge(reconciliation, actor, &sources, files, decrypted, &inputs));
    let ending = held.renew_during(&mut renewer, converging).await?;
    if ending == Ending::Done {
        held.revoke_unused(reconciliation).await?;
    }
    Ok(ending)
}

async fn converge(
    reconciliation: &mut Reconciliation,
    actor: &Actor<'_>,
    sources: &Sources,
    files: Files,
    mut decrypted: Decrypted,
    inputs: &Inputs,
) -> Outcome<Ending> {
    let release = reconciliation.release.clone();
    let commands = Commands::new(&release, actor.runner.helm.major_version);
    let share = std::mem::take(&mut decrypted.share);
    let _claim = actor.runner.claim(&commands.namespace, &commands.name)?;
    let (desired, storage) = tokio::join!(
        desired::gather(reconciliation, actor.runner, sources, decrypted),
        Storage::open(actor, &commands.namespace, &commands.name)
    );
    let mut desired = desired?;
    let storage = storage?;
    files.keep(reconciliation, sources).await?;
    let record = Record::new(reconciliation, sources, &files, Some(std::mem::take(&mut desired.warnings)));
    // Large files hold one of the few places for large downloads.
    drop(files);
    let mut attempt = Attempt { reconciliation, actor, commands, storage, desired, record: &record };
    let outcome = hold_at_first(share, SHARE_TIME, Box::pin(attempt.run(inputs))).await;
    if outcome.as_ref().is_err_and(|failure| failure.reason == reason::RETRIES_EXCEEDED) {
        // Nothing will be tried until an input changes, so the next reconciliations need not decrypt.
        let recording = reconciliation.update_status(|edit| {
            record.write(edit);
            edit.ours().observed_inputs = Some(inputs.record(None));
        });
        recording.await?;
    }
    outcome
}

/// How things differ from where the last reconciliation ended, whether with a release or out of retries.
fn difference(reconciliation: &Reconciliation, inputs: &Inputs) -> Difference {
    let status = reconciliation.status();
    let observed = reconciliation.ours().observed_inputs;
    if pending_force(&reconciliation.latest).is_some() || pending_reset(&reconciliation.latest).is_some() {
        return Difference::Other;
    }
    if find_condition(&status.conditions, STALLED).is_some_and(|stalled| stalled.reason == reason::RETRIES_EXCEEDED) {
        return inputs.compare(observed.as_deref(), None);
    }
    let Some(last) = status.history.first().filter(|_| is_condition_true(&status.conditions, READY)) else {
        return Difference::Other;
    };
    let stored = |version| {
        reconciliation
            .runtime()
            .store
            .version(&Kind::Secret.key(&last.namespace, &storage::secret_name(&last.name, version)))
    };
    // `helm upgrade` by hand adds a revision, and `helm uninstall --keep-history` changes the last one in place.
    if stored(last.version + 1).is_some() {
        Difference::Other
    } else {
        inputs.compare(observed.as_deref(), stored(last.version))
    }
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
