//! One reconciliation in `helm` delivery.

use std::time::Duration;

use api::conditions::{READY, Reason, STALLED, VALUES_DECRYPTED};
use api::names::{FLUX_FINALIZER, UNINSTALL_FINALIZER};
use api::{HelmRelease, find_condition, is_condition_false, is_condition_true, non_empty};
use release::{Commands, storage_mismatch, unsupported_fields};

use super::attempt::{Attempt, Ending};
use super::places::Place;
use super::runner::{Actor, Runner};
use super::status::progress::write_record;
use super::storage::{self, Storage};
use super::{chart, desired, removal};
use crate::helmrelease::decryption::decrypt::{Decrypted, decrypt, keys_version};
use crate::helmrelease::decryption::files;
use crate::helmrelease::decryption::vault_leases::HeldLeases;
use crate::helmrelease::migration::migrate;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::object::record::Delivered;
use crate::helmrelease::object::requests::{acknowledge_request, pending_force, pending_reset};
use crate::helmrelease::object::status::Edit;
use crate::helmrelease::reporting::success::{Success, awaiting};
use crate::helmrelease::survey::{self, Pairing};
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Failure, Kind, Outcome, hold_at_first};

/// helm takes most memory while it reads the values. An attempt that takes longer is most likely
/// waiting, and gives its share up.
const SHARE_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn reconcile(
    reconciliation: &mut Reconciliation,
    runner: &Runner,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let mut place = None;
    while Box::pin(try_with(place, reconciliation, runner, held)).await? == Ending::Queued {
        // It waits with no values in memory, and then starts afresh: they may be many commits old
        // by then.
        let context = reconciliation.context.clone();
        let mut renewer = Reconciliation::new(context.clone(), reconciliation.latest.clone());
        let waiting = context
            .runtime
            .queue
            .unless_draining(runner.places.wait_for(reconciliation.release.namespace()));
        place = held
            .renew_during(&mut renewer, waiting)
            .await
            .ok_or(Failure::Stale)?;
        let release = context
            .releases
            .get(&reconciliation.key())
            .ok_or(Failure::Stale)?;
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
        return removal::finalize(place, reconciliation, runner, held)
            .await
            .map(|()| Ending::Done);
    }
    if !release.spec.uses_our_fields() {
        return removal::let_go(reconciliation).await.map(|()| Ending::Done);
    }
    if reconciliation.has_finalizer(FLUX_FINALIZER) {
        return Err(Failure::stall(
            Reason::ControllerConflict,
            format!(
                "helm-controller also reconciles this HelmRelease; use --delivery=flux, or shard it away with \
                 --watch-label-selector and then remove the finalizer {FLUX_FINALIZER}"
            ),
        ));
    }
    reconciliation
        .set_finalizer(UNINSTALL_FINALIZER, true)
        .await?;
    if release.spec.suspend {
        // Those who depend on it take it for ready only at its current generation.
        let observe = |edit: &mut Edit<'_>| {
            edit.status.observed_generation = release.metadata.generation;
            acknowledge_request(&release, edit);
        };
        return reconciliation
            .update_status(observe)
            .await
            .map(|()| Ending::Done);
    }
    release::validate(&release)
        .map_err(|fault| Failure::stall(Reason::InvalidField, fault.message))?;
    let actor = Actor::new(&context.runtime, runner, &release)?.with_place(place);
    refuse_unsupported(&release, actor.runner.helm.major_version)?;
    migrate(reconciliation).await?;
    chart::ensure(reconciliation).await?;
    check_dependencies(reconciliation).await?;
    deliver(reconciliation, &actor, held).await
}

async fn deliver(
    reconciliation: &mut Reconciliation,
    actor: &Actor<'_>,
    held: &mut HeldLeases,
) -> Outcome<Ending> {
    let release = reconciliation.release.clone();
    let mut pairing = survey::pair(reconciliation).await?;
    let has_failed = is_condition_false(&release.status.conditions, VALUES_DECRYPTED);
    if let Err(failure) = &pairing.chart {
        return Err(if has_failed {
            failure.clone()
        } else {
            failure.clone().into_harmless()
        });
    }
    if let Some(applier) = &pairing.incoming {
        return Err(awaiting(applier));
    }
    let keys = keys_version(reconciliation);
    let delivered_keys = if pairing.is_news {
        None
    } else {
        keys_of_settled_release(reconciliation)
    };
    // A secret manager can change at any time, and no watch tells.
    if delivered_keys.as_ref() == Some(&keys) && release.spec.values_references.is_none() {
        return keep(reconciliation, &pairing, held)
            .await
            .map(|()| Ending::Done);
    }

    let decrypted = match decrypt(reconciliation, &mut pairing, held).await {
        Err(failure)
            if failure.is_passing() && delivered_keys.is_some() && !held.is_running_out =>
        {
            reconciliation
                .update_status(|edit| acknowledge_request(&release, edit))
                .await?;
            return Err(failure.into_harmless());
        }
        outcome => outcome?,
    };
    let is_behind = pairing.is_news && pairing.is_behind;
    let mut renewer = Reconciliation::new(
        reconciliation.context.clone(),
        reconciliation.latest.clone(),
    );
    let converging = Box::pin(converge(reconciliation, actor, pairing, decrypted, keys));
    let ending = held.renew_during(&mut renewer, converging).await?;
    if ending == Ending::Done {
        held.revoke_unused(reconciliation).await?;
    }
    if is_behind {
        // A newer commit may be on its way, or held.
        reconciliation
            .runtime()
            .queue
            .enqueue(&reconciliation.key());
    }
    Ok(ending)
}

/// For a release that has all that it should.
async fn keep(
    reconciliation: &mut Reconciliation,
    pairing: &Pairing,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let release = reconciliation.release.clone();
    let chart = pairing.chart.as_ref().map_err(Failure::clone)?;
    let mut success = Success::new(reconciliation, pairing, chart, None);
    let showing = reconciliation.update_status_of_this_spec(|edit| {
        success.write(edit);
        acknowledge_request(&release, edit);
    });
    showing.await?;
    if success.is_new {
        write_record(reconciliation, &success.record).await?;
    }
    success.conclude(reconciliation).await;
    // A failed upgrade may have been rolled back to a revision that still runs on them.
    if reconciliation.latest.is_ready() {
        held.revoke_unused(reconciliation).await?;
    }
    pairing
        .unread
        .clone()
        .map_or(Ok(()), |failure| Err(failure.into_harmless()))
}

async fn converge(
    reconciliation: &mut Reconciliation,
    actor: &Actor<'_>,
    mut pairing: Pairing,
    mut decrypted: Decrypted,
    keys: String,
) -> Outcome<Ending> {
    let release = reconciliation.release.clone();
    let chart = pairing.chart.clone()?;
    let commands = Commands::new(&release, actor.runner.helm.major_version);
    let share = std::mem::take(&mut decrypted.share);
    let listed = std::mem::take(&mut decrypted.files);
    let _claim = actor.runner.claim(&commands.namespace, &commands.name)?;
    let (desired, storage) = tokio::join!(
        desired::gather(reconciliation, actor.runner, &chart, decrypted),
        Storage::open(actor, &commands.namespace, &commands.name)
    );
    // Only now, so that it covers the objects in `valuesFrom` as they were just read.
    pairing.confirm(reconciliation).await?;
    let mut desired = desired?;
    let storage = storage?;
    files::keep(reconciliation, &pairing, &listed).await?;
    let mut success = Success::new(
        reconciliation,
        &pairing,
        &chart,
        Some(std::mem::take(&mut desired.warnings)),
    );
    // Large files hold one of the few places for large downloads.
    drop((listed, pairing.fetched.take()));

    let mut attempt = Attempt {
        reconciliation,
        actor,
        commands,
        storage,
        desired,
        success: &mut success,
    };
    let outcome = hold_at_first(share, SHARE_TIME, Box::pin(attempt.run(&keys))).await;
    if outcome
        .as_ref()
        .is_err_and(|failure| failure.reason() == Reason::RetriesExceeded)
    {
        // Nothing will be tried until an input changes, so the next reconciliations need not
        // decrypt.
        success.record.delivered = Some(Delivered {
            keys,
            secret_version: None,
        });
        write_record(reconciliation, &success.record).await?;
        reconciliation
            .update_status(|edit| success.write(edit))
            .await?;
        success.conclude(reconciliation).await;
    }
    outcome
}

/// If Helm's storage is as the last reconciliation left it, whether with a release or out of
/// retries: the version of the keys that it used.
fn keys_of_settled_release(reconciliation: &Reconciliation) -> Option<String> {
    let release = &reconciliation.latest;
    let delivered = reconciliation.record.as_ref()?.delivered.clone()?;
    if pending_force(release).is_some() || pending_reset(release).is_some() {
        return None;
    }
    let stalled = find_condition(&release.status.conditions, STALLED);
    if stalled.is_some_and(|stalled| Reason::RetriesExceeded.is_reason_of(stalled)) {
        return delivered.secret_version.is_none().then_some(delivered.keys);
    }
    if !is_condition_true(&release.status.conditions, READY) {
        return None;
    }
    let last = release.status.history.first()?;
    let stored = |version| {
        let secret = Kind::SECRET.key(&last.namespace, &storage::secret_name(&last.name, version));
        reconciliation.runtime().store.version(&secret)
    };
    // `helm upgrade` by hand adds a revision, and `helm uninstall --keep-history` changes the last
    // one in place.
    let is_untouched =
        stored(last.version + 1).is_none() && stored(last.version) == delivered.secret_version;
    is_untouched.then_some(delivered.keys)
}

fn refuse_unsupported(release: &HelmRelease, helm_major_version: u32) -> Outcome<()> {
    let fields = unsupported_fields(release, helm_major_version).join(", ");
    let refusal = (!fields.is_empty())
        .then(|| format!("helm delivery cannot honour {fields}; remove it, or use flux delivery"));
    refusal
        .or_else(|| storage_mismatch(release))
        .map_or(Ok(()), |message| {
            Err(Failure::stall(Reason::UnsupportedField, message))
        })
}

async fn check_dependencies(reconciliation: &Reconciliation) -> Outcome<()> {
    for dependency in &reconciliation.release.spec.depends_on {
        let namespace =
            non_empty(&dependency.namespace).unwrap_or(reconciliation.release.namespace());
        let name = &dependency.name;
        let found = reconciliation
            .runtime()
            .api::<HelmRelease>(checked_name(namespace)?)
            .get_opt(checked_name(name)?)
            .await?;
        if !found.as_ref().is_some_and(HelmRelease::is_ready) {
            let state = if found.is_some() {
                "is not ready"
            } else {
                "does not exist"
            };
            return Err(Failure::wait(
                Reason::DependencyNotReady,
                format!("dependency '{namespace}/{name}' {state}"),
            ));
        }
    }
    Ok(())
}
