//! One reconciliation of one HelmRelease: the part that both deliveries share.

use std::sync::Arc;
use std::time::Duration;

use api::conditions::{VALUES_DECRYPTED, reason};
use api::names::UNINSTALL_FINALIZER;
use api::{HelmRelease, Kustomization, Source, SourceKind, find_condition};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::ApiResource;
use values::artifact::Downloader;

use super::changes::{concerns_us, release_changed, remember_artifacts, source_changed};
use super::context::Context;
use super::helm::Runner;
use super::kustomization::Progress;
use super::reconciliation::Reconciliation;
use super::vault_leases::HeldLeases;
use super::{commit, decrypt, flux, helm, hold, kustomization, sources};
use crate::Delivery;
use crate::runtime::conditions::State;
use crate::runtime::objects::Objects;
use crate::runtime::tenant::Tenants;
use crate::runtime::watch::{self, Watch};
use crate::runtime::{Failure, Key, Kind, Next, Outcome, Reconciler, Runtime, Severity};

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
            releases: Arc::new(Objects::kept_as(|release: &HelmRelease| Some(release.to_compact_json()))),
            sources: Arc::new(Objects::kept_as(Source::to_compact_json)),
            kustomizations: Arc::default(),
            unwritten: Default::default(),
            downloader: Downloader::new(helm.is_some())?,
        };
        Ok(Self { context: Arc::new(context), helm })
    }

    /// The objects whose changes concern a HelmRelease.
    fn inputs(&self, release: &HelmRelease) -> Vec<Key> {
        let mut inputs = decrypt::secret_inputs(&self.context, release);
        inputs.extend(sources::chart_key(release));
        inputs.extend(sources::files_key(release));
        inputs.extend(sources::files_origin(&self.context, release));
        inputs.extend(commit::applier_key(&self.context, release));
        match self.helm {
            Some(_) => inputs.extend(helm::inputs(release)),
            None => inputs.push(Kind::Secret.key(release.namespace(), &release.values_secret_name())),
        }
        inputs
    }

    async fn deliver(&self, reconciliation: &mut Reconciliation, held: &mut HeldLeases) -> Outcome<()> {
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
            kind: Kind::Source(kind),
            api,
            is_sharded: false,
            objects: self.context.sources.clone(),
            is_relevant: |_| true,
            has_changed: source_changed,
            carry_over: remember_artifacts,
        };
        watch.start(runtime).await;
    }
}

#[async_trait]
impl Reconciler for HelmReleases {
    fn kind(&self) -> Kind {
        Kind::HelmRelease
    }

    fn watched_resources(&self) -> Vec<ApiResource> {
        let mut resources = vec![ApiResource::erase::<HelmRelease>(&()), ApiResource::erase::<Kustomization>(&())];
        resources.extend(SourceKind::WITH_ARTIFACT.iter().map(ApiResource::erase::<Source>));
        if self.helm.is_some() {
            resources.push(ApiResource::erase::<ConfigMap>(&()));
        }
        resources
    }

    /// HelmReleases come last, so that their first reconciliation sees all inputs.
    async fn start_watches(&self) {
        let runtime = &self.context.runtime;
        if self.helm.is_some() {
            watch::versions::<ConfigMap>(runtime, Kind::ConfigMap).await;
        }
        futures::future::join_all(SourceKind::WITH_ARTIFACT.map(|kind| self.watch_source(kind))).await;
        let kustomizations = Watch {
            kind: Kind::Kustomization,
            api: runtime.watched(),
            is_sharded: false,
            objects: self.context.kustomizations.clone(),
            is_relevant: |_| true,
            has_changed: kustomization::has_changed,
            carry_over: kustomization::carry_over,
        };
        kustomizations.start(runtime).await;
        let releases = Watch {
            kind: Kind::HelmRelease,
            api: runtime.watched(),
            is_sharded: true,
            objects: self.context.releases.clone(),
            is_relevant: concerns_us,
            has_changed: release_changed,
            carry_over: |_, _, _| {},
        };
        releases.start(runtime).await;
    }

    async fn reconcile(&self, key: &Key) -> Next {
        let store = &self.context.runtime.store;
        let Some(release) = self.context.releases.get(key) else {
            store.depend(key, Vec::new());
            self.context.runtime.backlog.forget(key);
            self.context.unwritten.forget(key);
            return Next::Never;
        };
        store.depend(key, self.inputs(&release));
        let interval = release.spec.interval();
        let mut reconciliation = Reconciliation::new(self.context.clone(), release);
        let mut held = HeldLeases::default();
        let outcome = self.deliver(&mut reconciliation, &mut held).await;
        let pause = held.leases.next_renewal().map_or(interval, |renewal| renewal.min(interval));
        match outcome {
            Ok(()) => Next::After(pause),
            Err(failure) => handle_failure(&mut reconciliation, failure, pause).await,
        }
    }

    fn update_metrics(&self) {
        let metrics = &self.context.runtime.metrics;
        metrics.downloads.inc_by(self.context.downloader.downloads() - metrics.downloads.get());
        let mut held = 0;
        let mut by_state = [State::True, State::False, State::Unknown].map(|state| (state.name(), 0));
        for release in self.context.releases.all() {
            held += i64::from(hold::is_held_for_long(&release));
            let decrypted = find_condition(&release.status.conditions, VALUES_DECRYPTED);
            let state = decrypted.map_or(State::Unknown.name(), |condition| &condition.status);
            by_state.iter_mut().for_each(|(name, count)| *count += i64::from(*name == state));
        }
        metrics.held_releases.set(held);
        for (state, count) in by_state {
            metrics.releases.get_or_create(&[("decrypted", state)]).set(count);
        }
    }
}

/// `pause` is how long the HelmRelease may be left alone at most.
async fn handle_failure(reconciliation: &mut Reconciliation, mut failure: Failure, pause: Duration) -> Next {
    // What is missing may come with the same commit, a moment after the HelmRelease.
    if failure.reason == reason::SOURCE_NOT_READY
        && failure.severity == Severity::Retry
        && !api::is_condition_false(&reconciliation.status().conditions, VALUES_DECRYPTED)
        && let Some(applier) = reconciliation.applier.as_ref().filter(|applier| Progress::of(applier).is_applying())
    {
        failure = commit::waiting_for(applier);
    }
    match failure.severity {
        Severity::Stale => return Next::Again,
        Severity::Harmless => {
            tracing::info!(reason = failure.reason, "the published values stand: {}", failure.message);
            return Next::Backoff(pause);
        }
        Severity::Wait => {}
        Severity::Retry | Severity::Stall => reconciliation.runtime().metrics.count_failure(failure.reason),
    }
    let pause = match report(reconciliation, &failure).await {
        Ok(review_after) => review_after.map_or(pause, |review_after| review_after.min(pause)),
        Err(unreported) if unreported.severity == Severity::Stale => return Next::Again,
        Err(unreported) => {
            let cause = unreported.message;
            tracing::warn!(reason = failure.reason, "{}; the status could not be updated: {cause}", failure.message);
            return Next::Backoff(pause);
        }
    };
    match failure.severity {
        Severity::Retry => Next::Backoff(pause),
        _ if failure.reason == reason::DEPENDENCY_NOT_READY => {
            Next::After(pause.min(reconciliation.runtime().options.requeue_dependency))
        }
        _ => Next::After(pause),
    }
}

/// Returns how soon the report has to be reviewed, if it has.
async fn report(reconciliation: &mut Reconciliation, failure: &Failure) -> Outcome<Option<Duration>> {
    // A lease problem has its own Event. And writing to a release without our fields would mark it as ours again.
    let is_uninstalling = reconciliation.has_finalizer(UNINSTALL_FINALIZER)
        && reconciliation.latest.metadata.deletion_timestamp.is_some();
    let is_ours = reconciliation.latest.spec.uses_our_fields() || failure.reason == reason::INVALID_FIELD;
    if failure.reason == reason::LEASE_FAILED || !(is_ours || is_uninstalling) {
        tracing::warn!(reason = failure.reason, "{}", failure.message);
        return Ok(None);
    }
    match reconciliation.runtime().options.delivery {
        Delivery::Helm => helm::report(reconciliation, failure).await,
        Delivery::Flux => flux::report(reconciliation, failure).await,
    }
}
