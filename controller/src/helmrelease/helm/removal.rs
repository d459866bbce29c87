//! The end of a release: deletion, a new name, or the removal of our fields.

use api::conditions::{READY, RECONCILING, RELEASED, REMEDIATED, Reason, STALLED, TEST_SUCCESS};
use api::names::{CONTROLLER_ANNOTATIONS, UNINSTALL_FINALIZER};
use k8s_openapi::api::core::v1::ServiceAccount;
use release::{Commands, release_name};
use values::mask::Mask;

use super::chart;
use super::places::Place;
use super::runner::{Actor, Runner, account_of};
use super::storage::Storage;
use crate::helmrelease::decryption::vault_leases::HeldLeases;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::runtime::kubernetes::events::Tone;
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Failure, Outcome};

/// Uninstalls a release, but only one that this HelmRelease made.
pub(super) async fn uninstall(
    reconciliation: &Reconciliation,
    actor: &Actor<'_>,
    namespace: &str,
    name: &str,
) -> Outcome<()> {
    let _claim = actor.runner.claim(namespace, name)?;
    let storage = Storage::open(actor, namespace, name).await?;
    let Some(current) = storage
        .current()
        .filter(|current| current.is_made_by(&reconciliation.release))
    else {
        return Ok(());
    };
    let mut mask = Mask::default();
    storage
        .read(current.version)
        .await?
        .add_values_to(&mut mask);
    let mut commands = Commands::new(&reconciliation.release, actor.runner.helm.major_version);
    commands.namespace = namespace.to_owned();
    commands.name = name.to_owned();
    actor
        .run(commands.uninstall(), None, &mask)
        .await
        .map_err(|message| Failure::retry(Reason::UninstallFailed, message))?;
    reconciliation.announce(
        Tone::Info,
        Reason::UninstallSucceeded,
        &format!("Helm uninstall succeeded for release {namespace}/{name}"),
    );
    Ok(())
}

pub(super) async fn finalize(
    place: Option<Place>,
    reconciliation: &mut Reconciliation,
    runner: &Runner,
    held: &mut HeldLeases,
) -> Outcome<()> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    // As in Flux, deleting a suspended HelmRelease leaves its release running, so its leases are
    // left to expire.
    if release.spec.suspend {
        reconciliation
            .set_finalizer(api::names::LEASES_FINALIZER, false)
            .await?;
        return reconciliation
            .set_finalizer(UNINSTALL_FINALIZER, false)
            .await;
    }
    if reconciliation.has_finalizer(UNINSTALL_FINALIZER) {
        if let Some(namespace) = &reconciliation.status().storage_namespace {
            if let Some(obstacle) = obstacle_to_uninstall(reconciliation).await? {
                let message =
                    format!("the release is not uninstalled: {obstacle}; run `helm uninstall`");
                reconciliation.announce(Tone::Error, Reason::UninstallFailed, &message);
            } else {
                let actor = Actor::new(&context.runtime, runner, &release)?.with_place(place);
                let last = reconciliation.status().history.first();
                let name = last.map_or_else(|| release_name(&release), |last| last.name.clone());
                uninstall(reconciliation, &actor, namespace, &name).await?;
            }
        }
        chart::delete(reconciliation).await?;
        reconciliation
            .set_finalizer(UNINSTALL_FINALIZER, false)
            .await?;
    }
    held.revoke_unused(reconciliation).await
}

/// Waiting for an account would block the deletion of its namespace forever.
async fn obstacle_to_uninstall(reconciliation: &Reconciliation) -> Outcome<Option<String>> {
    let runtime = reconciliation.runtime();
    let release = &reconciliation.release;
    let Some(account) = account_of(runtime, release) else {
        return Ok(Some("the HelmRelease names no service account".into()));
    };
    let found = runtime
        .api::<ServiceAccount>(release.namespace())
        .get_opt(checked_name(account)?)
        .await?;
    Ok(found
        .is_none()
        .then(|| format!("ServiceAccount {account} no longer exists")))
}

/// Lets go of a HelmRelease that no longer has our fields. Its release keeps running, for whoever
/// takes over.
pub(super) async fn let_go(reconciliation: &mut Reconciliation) -> Outcome<()> {
    // A CRD that is not patched drops the fields too, and nobody has then asked for this.
    if !reconciliation
        .record
        .as_ref()
        .is_some_and(|record| record.is_from_annotation)
    {
        crate::installation::require_patched_crd(&reconciliation.runtime().client).await?;
        if reconciliation.record.is_some() && reconciliation.status().encrypted_values.is_none() {
            return Ok(());
        }
    }
    let is_taken_over = reconciliation.has_finalizer(api::names::FLUX_FINALIZER);
    if !is_taken_over {
        chart::delete(reconciliation).await?;
    }
    reconciliation
        .delete_own_secret(&reconciliation.state_secret_name())
        .await?;
    reconciliation
        .set_finalizer(api::names::LEASES_FINALIZER, false)
        .await?;
    reconciliation
        .set_finalizer(UNINSTALL_FINALIZER, false)
        .await?;
    reconciliation.announce(
        Tone::Info,
        Reason::ValuesWarning,
        "the HelmRelease no longer has our fields; its release is left as it is",
    );
    reconciliation
        .annotate(|_| CONTROLLER_ANNOTATIONS.map(|name| (name, None)).into())
        .await?;
    let clearing = reconciliation.update_status_of_this_spec(|edit| {
        edit.remove_ours();
        if !is_taken_over {
            edit.status.helm_chart = None;
            edit.remove(&[
                READY,
                RECONCILING,
                STALLED,
                RELEASED,
                REMEDIATED,
                TEST_SUCCESS,
            ]);
        }
    });
    clearing.await
}
