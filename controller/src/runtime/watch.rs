//! Feeds the store from the API server, and enqueues whatever a change concerns.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::core::{NamespaceResourceScope, PartialObjectMeta};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::objects::{Objects, Put};
use super::store::version_of;
use super::{Key, Kind, Runtime};

/// How often a kind whose CRD is not installed is looked for.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 250;
/// A page is in memory whole, and one HelmRelease can have a megabyte of values.
const RELEASES_PAGE_SIZE: u32 = 20;
const RELIST_PAUSE: Duration = Duration::from_secs(1);

/// A kind whose objects are kept whole.
pub(crate) struct Watch<K> {
    pub kind: Kind,
    pub api: Api<K>,
    /// Only the objects of `--watch-label-selector` are seen.
    pub is_sharded: bool,
    pub objects: Arc<Objects<K>>,
    pub is_relevant: fn(&K) -> bool,
    /// Whether the step from one state to the next calls for a reconciliation.
    pub has_changed: fn(&K, &K) -> bool,
    /// Lets a new state keep something of the one before.
    pub carry_over: fn(&K, &mut K, Succession),
}

/// How a state follows the last one that was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Succession {
    Directly,
    /// It comes from a new list, so states in between may have been missed.
    AfterGap,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watch<K> {
    /// Returns after the first list.
    pub async fn start(self, runtime: &Arc<Runtime>) {
        let selector = runtime.options.watch_label_selector.clone().filter(|_| self.is_sharded);
        let mut listed = HashSet::new();
        run(runtime, self.kind, self.api.clone(), selector, move |runtime, event| match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                listed.insert(self.kind.key_of(object.meta()));
                self.remember(runtime, object, Succession::AfterGap);
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                for key in self.objects.keys(self.kind).iter().filter(|key| !listed.contains(key)) {
                    self.forget(runtime, key);
                }
            }
            Event::Apply(object) => self.remember(runtime, object, Succession::Directly),
            Event::Delete(object) => self.forget(runtime, &self.kind.key_of(object.meta())),
        })
        .await
    }

    fn remember(&self, runtime: &Runtime, mut object: K, succession: Succession) {
        let key = self.kind.key_of(object.meta());
        if !(self.is_relevant)(&object) {
            return self.forget(runtime, &key);
        }
        if let Some(old) = self.objects.get(&key).filter(|old| old.meta().uid == object.meta().uid) {
            (self.carry_over)(&old, &mut object, succession);
        }
        let object = Arc::new(object);
        let put = match succession {
            Succession::Directly => self.objects.put(&key, object.clone()),
            Succession::AfterGap => self.objects.put_listed(&key, object.clone()),
        };
        let has_changed = match put {
            Put::New => true,
            Put::Replaced(old) if version_of(old.meta()) > version_of(object.meta()) => true,
            Put::Replaced(old) => (self.has_changed)(&old, &object),
            Put::Outdated => false,
        };
        if has_changed {
            runtime.notify_change(&key);
        }
    }

    fn forget(&self, runtime: &Runtime, key: &Key) {
        if self.objects.remove(key) {
            runtime.notify_change(key);
        }
    }
}

/// Watches by metadata only: no Secret's content is received until it is needed. Returns after the first list.
pub(crate) async fn versions<K>(runtime: &Arc<Runtime>, kind: Kind)
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Send + Sync + 'static,
{
    let mut listed = HashSet::new();
    run(runtime, kind, runtime.watched(), None, move |runtime, event: Event<PartialObjectMeta<K>>| {
        let versions = runtime.store.versions(kind);
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => {
                let key = kind.key_of(&object.metadata);
                listed.insert(versions.hash(&key));
                if versions.put_listed(&key, version_of(&object.metadata)) {
                    runtime.notify_change(&key);
                }
            }
            Event::InitDone => {
                // The names of those that were deleted while the watch was down are not known.
                if versions.keep_only(&std::mem::take(&mut listed)) {
                    wake_all(runtime);
                }
            }
            Event::Apply(object) => {
                let key = kind.key_of(&object.metadata);
                if versions.put(&key, version_of(&object.metadata)) {
                    runtime.notify_change(&key);
                }
            }
            Event::Delete(object) => {
                let key = kind.key_of(&object.metadata);
                versions.remove(&key);
                runtime.notify_change(&key);
            }
        }
    })
    .await
}

fn wake_all(runtime: &Runtime) {
    runtime.store.all_dependents().iter().for_each(|key| runtime.queue.enqueue(key));
}

fn note_listed(runtime: &Runtime, kind: Kind) {
    if runtime.epochs.note_listed(kind) {
        wake_all(runtime);
    }
}

/// Starts a watch that runs forever. Returns after the first list, or once the kind is known not to be served.
async fn run<K>(
    runtime: &Arc<Runtime>,
    kind: Kind,
    api: Api<K>,
    label_selector: Option<String>,
    mut handle: impl FnMut(&Runtime, Event<K>) + Send + 'static,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let runtime = runtime.clone();
    let page_size = if kind == Kind::HelmRelease { RELEASES_PAGE_SIZE } else { PAGE_SIZE };
    let config = watcher::Config { label_selector, page_size: Some(page_size), ..Default::default() };
    // Dropping the sender is the signal.
    let (first_list, first_list_ended) = oneshot::channel::<()>();
    let mut first_list = Some(first_list);
    tokio::spawn(async move {
        let _on_end = runtime.watch_ended.clone().drop_guard();
        let start = || watcher::watcher(api.clone(), config.clone()).default_backoff().boxed();
        let mut events = start();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let ends_list = matches!(event, Event::InitDone);
                    handle(&runtime, event);
                    if ends_list {
                        note_listed(&runtime, kind);
                        first_list = None;
                    }
                }
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => {
                    note_listed(&runtime, kind);
                    if first_list.take().is_some() {
                        tracing::warn!("the cluster does not serve {}; install its CRD if you use it", kind.name());
                    }
                    tokio::time::sleep(ABSENT_KIND_PAUSE).await;
                }
                Err(error) => {
                    tracing::warn!("the watch on {} failed and will resume: {error}", kind.name());
                    runtime.watch_failed.notify_one();
                    if matches!(error, watcher::Error::WatchStartFailed(_)) {
                        runtime.epochs.note_outage(kind);
                    }
                    // The API server was away. If etcd was restored meanwhile, a watch from the last version would miss changes.
                    if matches!(error, watcher::Error::WatchStartFailed(_) | watcher::Error::WatchError(_)) {
                        tokio::time::sleep(RELIST_PAUSE).await;
                        events = start();
                    }
                }
            }
        }
    });
    let _ = first_list_ended.await;
}
