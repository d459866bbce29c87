//! The end of a release: deletion, a new name, or the removal of our fields.

use api::conditions::{READY, RECONCILING, RELEASED, REMEDIATED, STALLED, TEST_SUCCESS, VALUES_DECRYPTED, reason};
use api::names::{OWNER_LABEL, UNINSTALL_FINALIZER};
use k8s_openapi::api::core::v1::ServiceAccount;
use values::mask::Mask;

use super::commands::Commands;
use super::runner::Actor;
use super::storage::Storage;
use super::{chart, owner_label};
use crate::events::Tone;
use crate::failure::{Failure, Outcome};
use crate::leases::HeldLeases;
use crate::status::Pass;

/// Uninstalls a release, but only one that this HelmRelease made.
pub(super) async fn uninstall(pass: &Pass, actor: &Actor<'_>, namespace: &str, name: &str) -> Outcome<()> {
    let _claim = actor.runner.claim(namespace, name)?;
    let storage = Storage::open(actor, namespace, name).await?;
    let owner = owner_label(&pass.release);
    let Some(current) = storage.current().filter(|current| current.labels.get(OWNER_LABEL) == Some(&owner)) else {
        return Ok(());
    };
    let mut mask = Mask::default();
    storage.read(current.version).await?.add_values_to(&mut mask);
    let mut commands = Commands::new(&pass.release, actor.runner.helm.major_version);
    (commands.namespace, commands.name) = (namespace.to_owned(), name.to_owned());
    actor
        .run(commands.uninstall(), None, &mask)
        .await
        .map_err(|message| Failure::retry(reason::UNINSTALL_FAILED, message))?;
    pass.announce(
        Tone::Info,
        reason::UNINSTALL_SUCCEEDED,
        &format!("Helm uninstall succeeded for release {namespace}/{name}"),
    );
    Ok(())
}

pub(super) async fn finalize(pass: &mut Pass, held: &mut HeldLeases) -> Outcome<()> {
    let (context, release) = (pass.context.clone(), pass.release.clone());
    // As in Flux, deleting a suspended HelmRelease leaves its release running, so its leases are left to expire.
    if release.spec.suspend {
        pass.set_finalizer(api::names::LEASES_FINALIZER, false).await?;
        return pass.set_finalizer(UNINSTALL_FINALIZER, false).await;
    }
    if pass.has_finalizer(UNINSTALL_FINALIZER) {
        if let Some(namespace) = &pass.status().storage_namespace {
            let actor = Actor::new(&context, &release)?;
            let name =
                pass.status().history.first().map_or_else(|| super::release_name(&release), |last| last.name.clone());
            match actor.account {
                // The namespace is being deleted, most likely. Waiting would block that forever.
                Some(account)
                    if context.api::<ServiceAccount>(release.namespace()).get_opt(account).await?.is_none() =>
                {
                    let message = format!("the release is not uninstalled: ServiceAccount {account} no longer exists");
                    pass.announce(Tone::Error, reason::UNINSTALL_FAILED, &message);
                }
                _ => uninstall(pass, &actor, namespace, &name).await?,
            }
        }
        chart::delete(pass).await?;
        pass.set_finalizer(UNINSTALL_FINALIZER, false).await?;
    }
    held.revoke_unused(pass).await
}

/// Lets go of a HelmRelease that no longer has our fields. Its release keeps running, for whoever takes over.
pub(super) async fn let_go(pass: &mut Pass) -> Outcome<()> {
    if pass.status().encrypted_values.is_none() {
        return Ok(());
    }
    crate::setup::require_patched_crd(&pass.context).await?;
    let is_taken_over = pass.has_finalizer(api::names::FLUX_FINALIZER);
    if !is_taken_over {
        chart::delete(pass).await?;
    }
    pass.delete_own_secret(&pass.state_secret_name()).await?;
    pass.set_finalizer(api::names::LEASES_FINALIZER, false).await?;
    pass.set_finalizer(UNINSTALL_FINALIZER, false).await?;
    pass.announce(
        Tone::Info,
        reason::VALUES_WARNING,
        "the HelmRelease no longer has our fields; its release is left as it is",
    );
    pass.update_status_if(
        |latest| !latest.spec.uses_our_fields(),
        |edit| {
            edit.status.encrypted_values = None;
            edit.remove(&[VALUES_DECRYPTED]);
            if !is_taken_over {
                edit.status.helm_chart = None;
                edit.remove(&[READY, RECONCILING, STALLED, RELEASED, REMEDIATED, TEST_SUCCESS]);
            }
        },
    )
    .await
}
