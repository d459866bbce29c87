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

use super::cache::objects::{Objects, Seen};
use super::cache::store::version_of;
use super::{Key, Kind, Runtime};

/// How often a kind whose CRD is not installed is looked for.
const ABSENT_KIND_PAUSE: Duration = Duration::from_secs(30);
pub(crate) const PAGE_SIZE: u32 = 250;
const RELIST_PAUSE: Duration = Duration::from_secs(1);

/// A kind whose objects are kept whole.
pub(crate) struct Watch<K, N> {
    pub kind: Kind,
    pub api: Api<K>,
    /// Only the objects of `--watch-label-selector` are seen.
    pub is_sharded: bool,
    /// A page of a list is in memory whole.
    pub page_size: u32,
    pub objects: Arc<Objects<K, N>>,
    pub is_relevant: fn(&K) -> bool,
    /// What to note of a state, given the one that was seen before it.
    pub take_notes: TakeNotes<K, N>,
    /// Whether the step from one state to the next calls for a reconciliation.
    pub has_changed: fn(&Seen<K, N>, &Seen<K, N>) -> bool,
}

type TakeNotes<K, N> = fn(Option<&Seen<K, N>>, &K, Succession) -> N;

/// How a state follows the last one that was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Succession {
    Directly,
    /// It comes from a new list, so states in between may have been missed.
    AfterGap,
}

impl<K, N> Watch<K, N>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    N: Clone + Send + 'static,
{
    /// Returns after the first list.
    pub async fn start(self, runtime: &Arc<Runtime>) {
        let label_selector = if self.is_sharded {
            runtime.options.watch_label_selector.clone()
        } else {
            None
        };
        let config = watcher::Config {
            label_selector,
            page_size: Some(self.page_size),
            ..Default::default()
        };
        let mut listed = HashSet::new();
        run(
            runtime,
            self.kind,
            self.api.clone(),
            config,
            move |runtime, event| match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    listed.insert(self.kind.key_of(object.meta()));
                    self.remember(runtime, object, Succession::AfterGap);
                }
                Event::InitDone => {
                    let listed = std::mem::take(&mut listed);
                    for key in self
                        .objects
                        .keys(self.kind)
                        .iter()
                        .filter(|key| !listed.contains(key))
                    {
                        self.forget(runtime, key);
                    }
                }
                Event::Apply(object) => self.remember(runtime, object, Succession::Directly),
                Event::Delete(object) => self.forget(runtime, &self.kind.key_of(object.meta())),
            },
        )
        .await
    }

    fn remember(&self, runtime: &Runtime, object: K, succession: Succession) {
        let key = self.kind.key_of(object.meta());
        if !(self.is_relevant)(&object) {
            return self.forget(runtime, &key);
        }
        let old = self
            .objects
            .get_with_notes(&key)
            .filter(|old| old.object.meta().uid == object.meta().uid);
        let notes = (self.take_notes)(old.as_ref(), &object, succession);
        let new = Seen {
            object: Arc::new(object),
            notes,
        };
        match succession {
            Succession::Directly if !self.objects.put(&key, new.clone()) => return,
            Succession::Directly => {}
            Succession::AfterGap => self.objects.put_listed(&key, new.clone()),
        }
        let has_changed = old.is_none_or(|old| {
            let is_restored = version_of(old.object.meta()) > version_of(new.object.meta());
            is_restored || (self.has_changed)(&old, &new)
        });
        if has_changed {
            runtime.notify_change(&key);
        }
    }

    /// Others may depend on an object that is not kept.
    fn forget(&self, runtime: &Runtime, key: &Key) {
        if self.objects.notes(key).is_none() {
            return runtime.notify_dependents(key);
        }
        self.objects.remove(key);
        runtime.notify_change(key);
    }
}

/// Watches by metadata only: no Secret's content is received until it is needed. Returns after the
/// first list.
pub(crate) async fn versions<K>(runtime: &Arc<Runtime>, kind: Kind)
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Send
        + Sync
        + 'static,
{
    let mut listed = HashSet::new();
    let config = watcher::Config {
        page_size: Some(PAGE_SIZE),
        ..Default::default()
    };
    run(
        runtime,
        kind,
        runtime.watched(),
        config,
        move |runtime, event: Event<PartialObjectMeta<K>>| {
            let versions = runtime.store.versions(kind);
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    let key = kind.key_of(&object.metadata);
                    listed.insert(versions.hash(&key));
                    if versions.put_listed(&key, &object.metadata) {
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
                    if versions.put(&key, &object.metadata) {
                        runtime.notify_change(&key);
                    }
                }
                Event::Delete(object) => {
                    let key = kind.key_of(&object.metadata);
                    versions.remove(&key);
                    runtime.notify_change(&key);
                }
            }
        },
    )
    .await
}

fn wake_all(runtime: &Runtime) {
    runtime
        .store
        .all_dependents()
        .iter()
        .for_each(|key| runtime.queue.enqueue(key));
}

fn note_listed(runtime: &Runtime, kind: Kind) {
    if runtime.epochs.note_listed(kind) {
        wake_all(runtime);
    }
}

/// Starts a watch that runs forever. Returns after the first list, or once the kind is known not to
/// be served.
async fn run<K>(
    runtime: &Arc<Runtime>,
    kind: Kind,
    api: Api<K>,
    config: watcher::Config,
    mut handle: impl FnMut(&Runtime, Event<K>) + Send + 'static,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let runtime = runtime.clone();
    // Dropping the sender is the signal.
    let (first_list, first_list_ended) = oneshot::channel::<()>();
    let mut first_list = Some(first_list);
    tokio::spawn(async move {
        let _on_end = runtime.watch_ended.clone().drop_guard();
        let start = || {
            watcher::watcher(api.clone(), config.clone())
                .default_backoff()
                .boxed()
        };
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
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if status.code == 404 =>
                {
                    note_listed(&runtime, kind);
                    if first_list.take().is_some() {
                        tracing::warn!(
                            "the cluster does not serve {}; install its CRD if you use it",
                            kind.name()
                        );
                    }
                    tokio::time::sleep(ABSENT_KIND_PAUSE).await;
                }
                Err(error) => {
                    tracing::warn!(
                        "the watch on {} failed and will resume: {error}",
                        kind.name()
                    );
                    runtime.watch_failed.notify_one();
                    if matches!(error, watcher::Error::WatchStartFailed(_)) {
                        runtime.epochs.note_outage(kind);
                    }
                    // The API server was away. If etcd was restored meanwhile, a watch from the
                    // last version would miss changes.
                    if matches!(
                        error,
                        watcher::Error::WatchStartFailed(_) | watcher::Error::WatchError(_)
                    ) {
                        tokio::time::sleep(RELIST_PAUSE).await;
                        events = start();
                    }
                }
            }
        }
    });
    let _ = first_list_ended.await;
}
