//! Feeds the store from the API server, and wakes whatever a change concerns.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use api::conditions::{READY, VALUES_DECRYPTED};
use api::{HelmRelease, SopsSecret, Source, SourceKind, find_condition, names};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::{NamespaceResourceScope, PartialObjectMeta};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{Duration, sleep};

use crate::Delivery;
use crate::context::Context;
use crate::store::{Key, Kind, Objects, Store, version_of};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a kind whose CRD is not installed is looked for.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(30);

/// Returns once every kind has been listed. Releases come last, so that their first pass sees all inputs.
pub(crate) async fn start(context: &Arc<Context>) {
    let mut inputs = vec![watch_versions::<Secret>(context, Kind::Secret)];
    if context.options.delivery == Delivery::Helm {
        inputs.push(watch_versions::<ConfigMap>(context, Kind::ConfigMap));
    }
    for kind in SourceKind::WITH_ARTIFACT {
        let api = match context.options.watch_all_namespaces {
            true => Api::all_with(context.client.clone(), &kind),
            false => Api::namespaced_with(context.client.clone(), &context.runtime_namespace, &kind),
        };
        inputs.push(watch_objects(context, Kind::Source(kind), api, |store| &store.sources, |_| true, source_changed));
    }
    futures::future::join_all(inputs).await;
    let mut subjects = vec![watch_objects(
        context,
        Kind::HelmRelease,
        watched(context),
        |store| &store.releases,
        concerns_us,
        release_changed,
    )];
    if context.options.enable_sops_secrets {
        subjects.push(watch_objects(
            context,
            Kind::SopsSecret,
            watched(context),
            |store| &store.sops_secrets,
            |_| true,
            sops_secret_changed,
        ));
    }
    futures::future::join_all(subjects).await;
}

fn watched<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(context: &Context) -> Api<K> {
    if context.options.watch_all_namespaces {
        Api::all(context.client.clone())
    } else {
        context.api(&context.runtime_namespace)
    }
}

/// It has our fields, or something of ours that must be cleaned up.
fn concerns_us(release: &HelmRelease) -> bool {
    release.spec.uses_our_fields()
        || release.spec.values_binding.is_some()
        || release.status.encrypted_values.is_some()
        || release
            .finalizers()
            .iter()
            .any(|name| [names::UNINSTALL_FINALIZER, names::LEASES_FINALIZER].contains(&name.as_str()))
}

fn release_changed(old: &HelmRelease, new: &HelmRelease) -> bool {
    let condition = |release: &HelmRelease, type_| find_condition(&release.status.conditions, type_).cloned();
    // An old lease is revoked once helm-controller reports the upgrade.
    let may_revoke = new.finalizers().iter().any(|name| name == names::LEASES_FINALIZER)
        && (old.is_ready() != new.is_ready() || condition(old, READY) != condition(new, READY));
    old.metadata.uid != new.metadata.uid
        || old.metadata.generation != new.metadata.generation
        || old.metadata.annotations != new.metadata.annotations
        || old.metadata.finalizers != new.metadata.finalizers
        || old.status.encrypted_values != new.status.encrypted_values
        || condition(old, VALUES_DECRYPTED).is_some() != condition(new, VALUES_DECRYPTED).is_some()
        || may_revoke
}

fn source_changed(old: &Source, new: &Source) -> bool {
    old.metadata.generation != new.metadata.generation || old.status != new.status
}

fn sops_secret_changed(old: &SopsSecret, new: &SopsSecret) -> bool {
    let (old, new) = (&old.metadata, &new.metadata);
    old.uid != new.uid || old.generation != new.generation || old.annotations != new.annotations
}

/// Remembers a HelmRelease that we have just read or written. Changes by others that came with it still count.
pub(crate) fn note_release(context: &Arc<Context>, release: &Arc<HelmRelease>, is_own_write: bool) {
    let key = Kind::HelmRelease.key_of(&release.metadata);
    // Not known means deleted, or gone to another shard.
    if context.store.releases.get(&key).is_some()
        && let Some(Some(old)) = context.store.releases.put(&key, release.clone())
        && !is_own_write
        && release_changed(&old, release)
    {
        wake(context, &key);
    }
}

fn wake(context: &Arc<Context>, key: &Key) {
    if matches!(key.kind, Kind::HelmRelease | Kind::SopsSecret) {
        context.queue.wake(context, key);
    }
    for dependent in context.store.dependents(key) {
        context.queue.wake(context, &dependent);
    }
}

fn watch_objects<K>(
    context: &Arc<Context>,
    kind: Kind,
    api: Api<K>,
    objects: fn(&Store) -> &Objects<K>,
    is_relevant: fn(&K) -> bool,
    has_changed: fn(&K, &K) -> bool,
) -> oneshot::Receiver<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let mut listed = HashSet::new();
    run(context, kind, api, move |context, event: Event<K>| {
        let objects = objects(&context.store);
        let forget = |key: &Key| objects.remove(key).then(|| wake(context, key));
        let is_listing = matches!(event, Event::InitApply(_));
        match event {
            Event::Init => listed.clear(),
            Event::Apply(object) | Event::InitApply(object) if is_relevant(&object) => {
                let (key, object) = (kind.key_of(object.meta()), Arc::new(object));
                if objects.put(&key, object.clone()).is_some_and(|old| old.is_none_or(|old| has_changed(&old, &object)))
                {
                    wake(context, &key);
                }
                listed.extend(is_listing.then_some(key));
            }
            Event::Apply(object) | Event::InitApply(object) | Event::Delete(object) => {
                _ = forget(&kind.key_of(object.meta()))
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                objects.keys(kind).iter().filter(|key| !listed.contains(key)).for_each(|key| _ = forget(key));
            }
        }
    })
}

/// By metadata only: no Secret's content is received until a release needs it.
fn watch_versions<K>(context: &Arc<Context>, kind: Kind) -> oneshot::Receiver<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Send + Sync + 'static,
{
    let mut listed = HashSet::new();
    run(context, kind, watched(context), move |context, event: Event<PartialObjectMeta<K>>| {
        let versions = context.store.versions(kind);
        match &event {
            Event::Init => listed.clear(),
            Event::Apply(object) | Event::InitApply(object) => {
                let key = kind.key_of(&object.metadata);
                if versions.put(&key, version_of(&object.metadata)) {
                    wake(context, &key);
                }
                listed.extend(matches!(event, Event::InitApply(_)).then(|| versions.hash(&key)));
            }
            Event::Delete(object) => {
                let key = kind.key_of(&object.metadata);
                versions.remove(&key);
                wake(context, &key);
            }
            // The names of those that were deleted while the watch was down are not known.
            Event::InitDone if versions.keep_only(&std::mem::take(&mut listed)) => {
                context.store.all_dependents().iter().for_each(|key| context.queue.wake(context, key));
            }
            Event::InitDone => {}
        }
    })
}

/// Watches forever. The receiver resolves after the first list.
fn run<K>(
    context: &Arc<Context>,
    kind: Kind,
    api: Api<K>,
    mut handle: impl FnMut(&Arc<Context>, Event<K>) + Send + 'static,
) -> oneshot::Receiver<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (context, (listed, has_listed)) = (context.clone(), oneshot::channel());
    let is_sharded = matches!(kind, Kind::HelmRelease | Kind::SopsSecret);
    let label_selector = context.options.watch_label_selector.clone().filter(|_| is_sharded);
    let config = watcher::Config { label_selector, page_size: Some(250), ..Default::default() };
    tokio::spawn(async move {
        let (mut events, mut listed) = (watcher::watcher(api, config).boxed(), Some(listed));
        let mut pause = Duration::ZERO;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let is_done = matches!(event, Event::InitDone);
                    if !matches!(event, Event::Init) {
                        pause = Duration::ZERO;
                    }
                    handle(&context, event);
                    listed.take_if(|_| is_done);
                }
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    if listed.take().is_some() {
                        tracing::warn!("the cluster does not serve {}; install its CRD if you use it", kind.name());
                    }
                    sleep(ABSENT_KIND_PAUSE).await;
                }
                Err(error) => {
                    tracing::warn!("the watch on {} failed and will resume: {error}", kind.name());
                    context.watch_refused.notify_one();
                    pause = (pause * 2).clamp(Duration::from_millis(100), LONGEST_PAUSE);
                    sleep(pause).await;
                }
            }
        }
    });
    has_listed
}
