//! The memory that downloads may keep: large listed files, and files that other releases may list.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Listed files up to this size in all need no place.
const SMALL_LIST_BYTES: usize = 1 << 20;
/// Downloads that may hold more than that at once.
const LARGE_PLACES: usize = 2;

/// What all downloads share.
#[derive(Clone)]
pub(crate) struct Pool {
    large: Arc<Semaphore>,
    spare: Arc<Semaphore>,
}

/// One download's part, which goes back when its snapshot is dropped.
#[derive(Clone)]
pub(crate) struct Allowance {
    pool: Pool,
    runtime: Handle,
    large: Option<Arc<OwnedSemaphorePermit>>,
    spare: Vec<Arc<OwnedSemaphorePermit>>,
}

impl Pool {
    pub fn new(spare_bytes: usize) -> Self {
        Self {
            large: Arc::new(Semaphore::new(LARGE_PLACES)),
            spare: Arc::new(Semaphore::new(spare_bytes)),
        }
    }

    pub fn allowance(&self) -> Allowance {
        Allowance {
            pool: self.clone(),
            runtime: Handle::current(),
            large: None,
            spare: Vec::new(),
        }
    }
}

impl Allowance {
    /// Blocks the thread until the listed files may take `total` bytes.
    pub fn wait_for_listed(&mut self, total: usize) {
        if total > SMALL_LIST_BYTES && self.large.is_none() {
            self.large = self
                .runtime
                .block_on(self.pool.large.clone().acquire_owned())
                .ok()
                .map(Arc::new);
        }
    }

    pub fn try_spare(&mut self, bytes: usize) -> bool {
        let permit = self.pool.spare.clone().try_acquire_many_owned(bytes as u32);
        permit
            .map(|permit| self.spare.push(Arc::new(permit)))
            .is_ok()
    }

    /// It has one of the few places, and so must not stay in a cache.
    pub fn is_large(&self) -> bool {
        self.large.is_some()
    }
}
