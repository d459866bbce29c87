//! How many helm programs run at once, and for whom.

use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::runtime::give_way;

/// Most running helms only wait for their resources.
const RUNNING_PER_SLOT: usize = 3;

pub(crate) struct Places {
    in_all: Arc<Semaphore>,
    by_namespace: Cache<String, Arc<Semaphore>>,
    per_namespace: usize,
}

/// The right to run one helm after another.
pub(crate) struct Place {
    _permits: [OwnedSemaphorePermit; 2],
}

impl Places {
    pub fn new(concurrent: usize) -> Self {
        Self {
            in_all: Arc::new(Semaphore::new(concurrent * RUNNING_PER_SLOT)),
            by_namespace: Cache::builder()
                .time_to_idle(Duration::from_secs(3600))
                .build(),
            per_namespace: concurrent.div_ceil(2),
        }
    }

    async fn of_namespace(&self, namespace: &str) -> Arc<Semaphore> {
        self.by_namespace
            .get_with_by_ref(namespace, async {
                Arc::new(Semaphore::new(self.per_namespace))
            })
            .await
    }

    pub async fn take_if_free(&self, namespace: &str) -> Option<Place> {
        let of_namespace = self
            .of_namespace(namespace)
            .await
            .try_acquire_owned()
            .ok()?;
        let in_all = self.in_all.clone().try_acquire_owned().ok()?;
        Some(Place {
            _permits: [of_namespace, in_all],
        })
    }

    /// This can take as long as another release's `timeout`.
    pub async fn wait_for(&self, namespace: &str) -> Option<Place> {
        let waiting = async {
            let of_namespace = self
                .of_namespace(namespace)
                .await
                .acquire_owned()
                .await
                .ok()?;
            let in_all = self.in_all.clone().acquire_owned().await.ok()?;
            Some(Place {
                _permits: [of_namespace, in_all],
            })
        };
        give_way(Duration::ZERO, waiting).await
    }
}
