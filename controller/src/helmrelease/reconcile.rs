//! One pass over one object: the part that both deliveries share.

use std::sync::Arc;

use api::conditions::reason;

use crate::context::Context;
use crate::failure::{Failure, Outcome, Severity};
use crate::leases::HeldLeases;
use crate::queue::Next;
use crate::status::Pass;
use crate::store::{Key, Kind};
use crate::{Delivery, decrypt, flux, helm, sops_secret, sources};

pub(crate) async fn reconcile(context: &Arc<Context>, key: &Key) -> Next {
    if key.kind == Kind::SopsSecret {
        return sops_secret::reconcile(context, key).await;
    }
    let Some(release) = context.store.releases.get(key) else {
        context.store.depend(key, Vec::new());
        return Next::Never;
    };
    let mut inputs = decrypt::secret_inputs(context, &release);
    inputs.extend(sources::chart_key(&release).into_iter().chain(sources::files_key(&release)));
    inputs.extend(match context.options.delivery {
        Delivery::Flux => vec![Kind::Secret.key(release.namespace(), &release.values_secret_name())],
        Delivery::Helm => helm::inputs(&release),
    });
    context.store.depend(key, inputs);

    let mut pass = Pass { context: context.clone(), release: release.clone(), latest: release.clone() };
    let mut held = HeldLeases::default();
    let outcome = deliver(&mut pass, &mut held).await;
    let pause =
        held.leases.next_renewal().map_or(release.spec.interval(), |renewal| renewal.min(release.spec.interval()));
    let Err(failure) = outcome else { return Next::After(pause) };
    if failure.severity == Severity::Stale {
        return Next::Again;
    }
    if failure.severity != Severity::Wait {
        context.metrics.count_failure(failure.reason);
    }
    if let Err(unreported) = report(&mut pass, &failure).await {
        tracing::warn!(
            reason = failure.reason,
            "{}; the status could not be updated: {}",
            failure.message,
            unreported.message
        );
        return Next::Backoff(pause);
    }
    match failure.severity {
        Severity::Retry => Next::Backoff(pause),
        _ if failure.reason == reason::DEPENDENCY_NOT_READY => {
            Next::After(pause.min(context.options.requeue_dependency))
        }
        _ => Next::After(pause),
    }
}

async fn deliver(pass: &mut Pass, held: &mut HeldLeases) -> Outcome<()> {
    *held = HeldLeases::load_and_renew(pass).await?;
    match pass.context.options.delivery {
        Delivery::Flux => Box::pin(flux::reconcile(pass, held)).await,
        Delivery::Helm => Box::pin(helm::reconcile(pass, held)).await,
    }
}

async fn report(pass: &mut Pass, failure: &Failure) -> Outcome<()> {
    // A lease problem has its own Event. And writing to a release without our fields would mark it as ours again.
    let is_uninstalling =
        pass.has_finalizer(api::names::UNINSTALL_FINALIZER) && pass.latest.metadata.deletion_timestamp.is_some();
    if failure.reason == reason::LEASE_FAILED || !(pass.latest.spec.uses_our_fields() || is_uninstalling) {
        tracing::warn!(reason = failure.reason, "{}", failure.message);
        return Ok(());
    }
    let delivery = pass.context.options.delivery;
    if delivery == Delivery::Helm && failure.reason != reason::CONTROLLER_CONFLICT {
        return helm::report(pass, failure).await;
    }
    pass.announce_failure(api::conditions::VALUES_DECRYPTED, failure);
    pass.update_status(|edit| edit.fail_decryption(delivery, failure)).await
}
