//! What is remembered of each release and never written, so that a commit which changes nothing of
//! a release leaves no trace on it. After a restart, the record on the HelmRelease is all there is.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use moka::future::Cache;
use parking_lot::Mutex;
use values::pipeline::ValuesFile;

use crate::runtime::Key;
use crate::runtime::cache::epoch::Epoch;

const CIPHERTEXT_BYTES: u64 = 16 << 20;
const CIPHERTEXT_TIME: Duration = Duration::from_secs(3600);

/// What one commit's artifact has for one release.
#[derive(Clone, Default)]
pub(crate) struct Reading {
    /// The digest of the artifact.
    pub artifact: String,
    /// Stands for the paths that were looked up in it.
    pub question: String,
    pub files: Option<String>,
    pub folders: BTreeMap<String, String>,
    pub chart_folder: Option<String>,
    /// The version in each Chart.yaml, by its folder.
    pub chart_versions: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub(crate) struct Remembered {
    /// It holds only for the HelmRelease with this UID, and until etcd may have been restored.
    pub valid_for: (Option<String>, Option<Epoch>),
    /// A newer commit than the recorded one that is whole too, as JSON.
    pub whole: Option<Box<str>>,
    /// Of the commits after that.
    pub readings: Vec<Reading>,
    /// The digest of files that cannot be used, and the first commit that had them.
    pub bad_files: Option<(String, String)>,
    /// Stands for the failure or hold that an Event was last sent for, so that it is sent once.
    pub alert: Option<String>,
}

impl Remembered {
    fn is_empty(&self) -> bool {
        self.whole.is_none()
            && self.readings.is_empty()
            && self.bad_files.is_none()
            && self.alert.is_none()
    }
}

pub(crate) struct Memory {
    releases: Mutex<HashMap<Key, Box<Remembered>>>,
    /// The files of commits that are not released yet, by namespace and digest. In a busy
    /// repository, source-controller deletes an artifact before the Kustomization has applied it.
    pub ciphertext: Cache<(String, String), Arc<Vec<ValuesFile>>>,
}

impl Default for Memory {
    fn default() -> Self {
        let weigh = |_: &_, files: &Arc<Vec<ValuesFile>>| {
            files
                .iter()
                .map(|file| file.content.len() as u32 + 256)
                .sum()
        };
        let cache = Cache::builder()
            .max_capacity(CIPHERTEXT_BYTES)
            .weigher(weigh);
        Self {
            releases: Mutex::default(),
            ciphertext: cache.time_to_live(CIPHERTEXT_TIME).build(),
        }
    }
}

impl Memory {
    pub fn with<T>(&self, key: &Key, work: impl FnOnce(&mut Remembered) -> T) -> T {
        let mut releases = self.releases.lock();
        let mut remembered = releases.remove(key).unwrap_or_default();
        let outcome = work(&mut remembered);
        if !remembered.is_empty() {
            releases.insert(key.clone(), remembered);
        }
        outcome
    }

    pub fn forget(&self, key: &Key) {
        self.releases.lock().remove(key);
    }
}
