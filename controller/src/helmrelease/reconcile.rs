//! One reconciliation of one HelmRelease: the part that both deliveries share.

use std::sync::Arc;
use std::time::Duration;

use api::conditions::{Reason, VALUES_DECRYPTED};
use api::names::UNINSTALL_FINALIZER;
use api::{HelmRelease, Kustomization, Source, SourceKind, find_condition};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ApiResource;
use values::artifact::Downloader;

use super::decryption::vault_leases::HeldLeases;
use super::helm::Runner;
use super::object::reconciliation::Reconciliation;
use super::reporting::alerts::is_held_for_long;
use super::watched::context::Context;
use super::watched::kinds::{HELM_RELEASE, KUSTOMIZATION};
use super::watched::{changes, inputs};
use super::{flux, helm};
use crate::Delivery;
use crate::runtime::cache::objects::Objects;
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::conditions::State;
use crate::runtime::tenant::Tenants;
use crate::runtime::watch::{self, PAGE_SIZE, Watch};
use crate::runtime::{Failure, Key, Kind, Next, Outcome, Reconciler, Runtime};

/// One HelmRelease can have a megabyte of values.
const RELEASES_PAGE_SIZE: u32 = 20;

pub(crate) struct HelmReleases {
    context: Arc<Context>,
    /// In `helm` delivery.
    helm: Option<Runner>,
}

impl HelmReleases {
    pub async fn new(runtime: &Arc<Runtime>, tenants: &Arc<Tenants>) -> anyhow::Result<Self> {
        let helm = match runtime.options.delivery {
            Delivery::Helm => Some(Runner::new(&runtime.options, runtime.config.clone()).await?),
            Delivery::Flux => None,
        };
        let context = Context {
            runtime: runtime.clone(),
            tenants: tenants.clone(),
            releases: Arc::new(Objects::kept_as(HelmRelease::to_compact_json)),
            sources: Arc::new(Objects::kept_as(Source::to_compact_json)),
            kustomizations: Arc::default(),
            memory: Default::default(),
            downloader: Downloader::new(helm.is_some())?,
        };
        Ok(Self {
            context: Arc::new(context),
            helm,
        })
    }

    async fn deliver(
        &self,
        reconciliation: &mut Reconciliation,
        held: &mut HeldLeases,
    ) -> Outcome<()> {
        *held = HeldLeases::load_and_renew(reconciliation).await?;
        match &self.helm {
            Some(runner) => Box::pin(helm::reconcile(reconciliation, runner, held)).await,
            None => Box::pin(flux::reconcile(reconciliation, held)).await,
        }
    }

    async fn watch_source(&self, kind: SourceKind) {
        let runtime = &self.context.runtime;
        let api = if runtime.options.watch_all_namespaces {
            Api::all_with(runtime.client.clone(), &kind)
        } else {
            Api::namespaced_with(runtime.client.clone(), &runtime.namespace, &kind)
        };
        let watch = Watch {
            kind: Kind(kind.name()),
            api,
            is_sharded: false,
            page_size: PAGE_SIZE,
            objects: self.context.sources.clone(),
            is_relevant: |_| true,
            take_notes: changes::note_source,
            has_changed: changes::source_changed,
        };
        watch.start(runtime).await;
    }
}

#[async_trait]
impl Reconciler for HelmReleases {
    fn kind(&self) -> Kind {
        HELM_RELEASE
    }

    fn watched_resources(&self) -> Vec<ApiResource> {
        let mut resources = vec![
            ApiResource::erase::<HelmRelease>(&()),
            ApiResource::erase::<Kustomization>(&()),
            ApiResource::erase::<ConfigMap>(&()),
        ];
        resources.extend(
            SourceKind::WITH_ARTIFACT
                .iter()
                .map(ApiResource::erase::<Source>),
        );
        resources
    }

    /// HelmReleases come last, so that their first reconciliation sees all inputs.
    async fn start_watches(&self) {
        let runtime = &self.context.runtime;
        watch::versions::<ConfigMap>(runtime, Kind::CONFIG_MAP).await;
        futures::future::join_all(SourceKind::WITH_ARTIFACT.map(|kind| self.watch_source(kind)))
            .await;
        let kustomizations = Watch {
            kind: KUSTOMIZATION,
            api: runtime.watched(),
            is_sharded: false,
            page_size: PAGE_SIZE,
            objects: self.context.kustomizations.clone(),
            is_relevant: |_| true,
            take_notes: changes::note_kustomization,
            has_changed: changes::kustomization_changed,
        };
        kustomizations.start(runtime).await;
        let releases = Watch {
            kind: HELM_RELEASE,
            api: runtime.watched(),
            is_sharded: true,
            page_size: RELEASES_PAGE_SIZE,
            objects: self.context.releases.clone(),
            is_relevant: changes::concerns_us,
            take_notes: changes::note_release,
            has_changed: |old, new| changes::release_changed(&old.object, &new.object),
        };
        releases.start(runtime).await;
    }

    async fn reconcile(&self, key: &Key) -> Next {
        let runtime = &self.context.runtime;
        let Some(release) = self.context.releases.get(key) else {
            runtime.store.depend(key, &[]);
            self.context.memory.forget(key);
            return Next::Never;
        };
        runtime
            .store
            .depend_also(key, &inputs::all(&self.context, &release));
        let mut pause = release.spec.interval();
        let mut reconciliation = Reconciliation::new(self.context.clone(), release);
        let mut held = HeldLeases::default();
        let outcome = self.deliver(&mut reconciliation, &mut held).await;
        if let Some(renewal) = held.leases.next_renewal() {
            pause = pause.min(renewal);
        }
        if reconciliation.must_poll {
            pause = pause.min(runtime.options.requeue_dependency);
        }
        let next = match outcome {
            Ok(()) => Next::After(pause),
            Err(failure) => handle_failure(&mut reconciliation, &failure, pause).await,
        };
        if !matches!(next, Next::Again) {
            tracing::debug!(
                resource_version = version_of(&reconciliation.release.metadata),
                "reconciled"
            );
        }
        next
    }

    fn update_metrics(&self) {
        let metrics = &self.context.runtime.metrics;
        metrics
            .downloads
            .inc_by(self.context.downloader.downloads() - metrics.downloads.get());
        let mut held = 0;
        let mut by_state =
            [State::True, State::False, State::Unknown].map(|state| (state.name(), 0));
        for release in self.context.releases.all() {
            held += i64::from(is_held_for_long(&release));
            let decrypted = find_condition(&release.status.conditions, VALUES_DECRYPTED);
            let state = decrypted.map_or(State::Unknown.name(), |condition| &condition.status);
            by_state
                .iter_mut()
                .for_each(|(name, count)| *count += i64::from(*name == state));
        }
        metrics.held_releases.set(held);
        for (state, count) in by_state {
            metrics
                .releases
                .get_or_create(&[("decrypted", state)])
                .set(count);
        }
    }
}

/// `pause` is how long the HelmRelease may be left alone at most.
async fn handle_failure(
    reconciliation: &mut Reconciliation,
    failure: &Failure,
    pause: Duration,
) -> Next {
    let reason = failure.reason();
    match failure {
        Failure::Stale => return Next::Again,
        Failure::Harmless(cause) => {
            tracing::info!(%reason, "the published values stand: {}", cause.message);
            return Next::Backoff(pause);
        }
        Failure::Waiting(_) => {}
        Failure::Outage(_) | Failure::Fault(_) | Failure::Stalled(_) => {
            reconciliation.runtime().metrics.count_failure(reason)
        }
    }
    let pause = match report(reconciliation, failure).await {
        Ok(review_after) => review_after.map_or(pause, |review_after| review_after.min(pause)),
        Err(Failure::Stale) => return Next::Again,
        Err(unreported) => {
            tracing::warn!(%reason, "{}; the HelmRelease could not be updated: {}", failure.message(), unreported.message());
            return Next::Backoff(pause);
        }
    };
    match failure {
        Failure::Outage(_) | Failure::Fault(_) => Next::Backoff(pause),
        _ if reason == Reason::DependencyNotReady => {
            Next::After(pause.min(reconciliation.runtime().options.requeue_dependency))
        }
        _ => Next::After(pause),
    }
}

/// Returns how soon the report has to be reviewed, if it has.
async fn report(
    reconciliation: &mut Reconciliation,
    failure: &Failure,
) -> Outcome<Option<Duration>> {
    let release = &reconciliation.latest;
    let is_uninstalling = reconciliation.has_finalizer(UNINSTALL_FINALIZER)
        && release.metadata.deletion_timestamp.is_some();
    let has_lost_fields = failure.reason() == Reason::InvalidField;
    // Our condition would put a release that we are letting go back under the gate.
    let is_ours = release.spec.uses_our_fields() || has_lost_fields || is_uninstalling;
    // A lease's problem has its own Event.
    if !is_ours || failure.reason() == Reason::LeaseFailed {
        tracing::warn!(reason = %failure.reason(), "{}", failure.message());
        return Ok(None);
    }
    match reconciliation.runtime().options.delivery {
        Delivery::Helm => helm::report(reconciliation, failure).await,
        Delivery::Flux => flux::report(reconciliation, failure).await,
    }
}
