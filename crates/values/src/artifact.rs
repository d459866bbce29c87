//! Downloads artifacts from source-controller as a stream, and checks their digest.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use moka::future::Cache;
use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::archive::allowance::{Allowance, Pool};
use crate::archive::{Snapshot, UNPACKED_BYTES};
use crate::paths::Root;
use crate::{Cause, Error, Stage};

/// How long the server may be silent. After that, each [`SLOWEST_RATE`] bytes earn it another
/// second.
const PATIENCE: Duration = Duration::from_secs(4);
const SLOWEST_RATE: u64 = 16 << 10;
const CACHE_BYTES: u64 = 40 << 20;
/// An artifact counts as this large at least. Otherwise thousands of charts that serve one release
/// each would fill the cache.
const LEAST_CACHED_BYTES: usize = 64 << 10;
/// What downloads under way can keep for other releases, when the cache is full.
const SPARE_BYTES_BESIDES: usize = 24 << 20;
const CACHE_TIME: Duration = Duration::from_secs(600);
/// A chart up to this size stays in the cache whole, so that helm needs no second download.
const SMALL_CHART_BYTES: usize = 1 << 20;

/// An artifact as a source's status describes it.
#[derive(Clone, Debug)]
pub struct Artifact {
    /// The source's namespace. Artifacts are shared within it only, as a digest is just a claim
    /// until it is checked.
    pub namespace: String,
    pub url: String,
    pub digest: String,
    pub size: Option<u64>,
}

#[derive(Clone)]
struct Kept {
    snapshot: Arc<Snapshot>,
    whole: Option<Arc<[u8]>>,
}

/// The failure of a download, for all who were waiting for it.
type Attempt = OnceLock<Error>;

pub struct Downloader {
    client: reqwest::Client,
    cache: Cache<(String, String, bool), Kept>,
    pool: Pool,
    /// For as long as anyone waits for it.
    attempts: Mutex<HashMap<[String; 3], Weak<Attempt>>>,
    keeps_charts: bool,
    downloads: AtomicU64,
}

impl Downloader {
    /// `keeps_charts` is for callers of [`save`](Self::save).
    pub fn new(keeps_charts: bool) -> Result<Self, Error> {
        let client = services::client_builder()
            .redirect(reqwest::redirect::Policy::none())
            .build();
        let weigh = |_: &_, kept: &Kept| {
            let size = kept.snapshot.size() + kept.whole.as_ref().map_or(0, |whole| whole.len());
            size.max(LEAST_CACHED_BYTES) as u32
        };
        Ok(Self {
            client: client.map_err(|error| {
                Stage::Artifact.error(format!("cannot set up an HTTP client: {error}"))
            })?,
            cache: Cache::builder()
                // By default an artifact that was often used would keep the next commit's out.
                .eviction_policy(EvictionPolicy::lru())
                .max_capacity(CACHE_BYTES)
                .weigher(weigh)
                .time_to_live(CACHE_TIME)
                .build(),
            pool: Pool::new(CACHE_BYTES as usize + SPARE_BYTES_BESIDES),
            attempts: Mutex::default(),
            keeps_charts,
            downloads: AtomicU64::new(0),
        })
    }

    pub fn downloads(&self) -> u64 {
        self.downloads.load(Ordering::Relaxed)
    }

    /// Whether [`Self::files`] would wait for someone else's download.
    pub fn is_in_demand(&self, artifact: &Artifact) -> bool {
        self.attempts
            .lock()
            .get(&attempt_key(artifact))
            .is_some_and(|attempt| attempt.strong_count() > 0)
    }

    fn join_attempt(&self, artifact: &Artifact) -> Arc<Attempt> {
        let mut attempts = self.attempts.lock();
        let under_way = attempts
            .get(&attempt_key(artifact))
            .and_then(Weak::upgrade)
            .filter(|attempt| attempt.get().is_none());
        under_way.unwrap_or_else(|| {
            let attempt = Arc::default();
            attempts.retain(|_, other| other.strong_count() > 0);
            attempts.insert(attempt_key(artifact), Arc::downgrade(&attempt));
            attempt
        })
    }

    /// The listed files of an artifact. Releases that share it share one download, and its failure.
    pub async fn files(
        &self,
        artifact: &Artifact,
        root: &Root,
        listed: &[String],
    ) -> Result<Arc<Snapshot>, Error> {
        let wanted = Snapshot::wanting(root, listed);
        let is_chart = *root != Root::Source;
        let key = (
            artifact.namespace.clone(),
            artifact.digest.clone(),
            is_chart,
        );
        if let Some(kept) = self
            .cache
            .get(&key)
            .await
            .filter(|kept| kept.snapshot.answers(&wanted))
        {
            return Ok(kept.snapshot);
        }
        let attempt = self.join_attempt(artifact);
        let mut uncached = None;
        let fill = async |earlier: Option<moka::Entry<_, Kept>>| {
            let mut wanted = match earlier.map(moka::Entry::into_value) {
                Some(kept) if kept.snapshot.answers(&wanted) => return Ok(Op::Nop),
                Some(kept) => wanted.also_wanting(&kept.snapshot),
                None => wanted,
            };
            if let Some(failure) = attempt.get() {
                return Err(failure.clone());
            }
            wanted.allowance = Some(self.pool.allowance());
            let root = root.clone();
            let room = if is_chart && self.keeps_charts {
                SMALL_CHART_BYTES
            } else {
                0
            };
            let copy = SmallCopy {
                bytes: Some(Vec::new()),
                room,
            };
            let outcome = self
                .download(artifact, copy, move |stream| wanted.read(&root, stream))
                .await;
            let (snapshot, copy) =
                outcome.inspect_err(|failure| _ = attempt.set(failure.clone()))?;
            if snapshot.allowance.as_ref().is_some_and(Allowance::is_large) {
                uncached = Some(Arc::new(snapshot));
                return Ok(Op::Nop);
            }
            Ok::<_, Error>(Op::Put(Kept {
                snapshot: Arc::new(snapshot),
                whole: copy.bytes.map(Arc::from),
            }))
        };
        let entry = self
            .cache
            .entry(key)
            .and_try_compute_with(fill)
            .await?
            .into_entry();
        // What it evicts gives its memory back only then.
        self.cache.run_pending_tasks().await;
        let snapshot = uncached.or(entry.map(|entry| entry.into_value().snapshot));
        snapshot.ok_or_else(|| Stage::Artifact.error("the download was lost"))
    }

    /// Writes a chart's archive to `file`. It holds ciphertext only.
    pub async fn save(&self, artifact: &Artifact, mut file: std::fs::File) -> Result<(), Error> {
        let key = (artifact.namespace.clone(), artifact.digest.clone(), true);
        match self.cache.get(&key).await.and_then(|kept| kept.whole) {
            Some(whole) => file.write_all(&whole).map_err(cannot_save),
            None => self.download(artifact, file, |_| Ok(())).await.map(drop),
        }
    }

    /// Streams the artifact through `consume` and into `copy`. Nothing is returned unless the
    /// digest is right.
    async fn download<T: Send + 'static, W: Write + Send + 'static>(
        &self,
        artifact: &Artifact,
        copy: W,
        consume: impl FnOnce(&mut dyn Read) -> Result<T, Error> + Send + 'static,
    ) -> Result<(T, W), Error> {
        let (hasher, expected) = Hasher::for_digest(&artifact.digest)?;
        self.downloads.fetch_add(1, Ordering::Relaxed);
        let response = timeout(PATIENCE, self.client.get(&artifact.url).send()).await;
        let response = response.map_err(|_| unreachable_server("did not answer"))?;
        let response = response.map_err(|_| unreachable_server("cannot be reached"))?;
        if !response.status().is_success() {
            let status = response.status();
            return Err(Stage::Artifact.error(format!(
                "the artifact server answered {status}; check the source's status"
            )));
        }
        let mut stream = Download {
            response,
            runtime: Handle::current(),
            chunk: io::Cursor::default(),
            hasher,
            copy,
            received: 0,
            announced: artifact.size,
            waited: Duration::ZERO,
            failure: None,
        };
        let work = tokio::task::spawn_blocking(move || {
            let outcome = consume(&mut stream);
            if outcome
                .as_ref()
                .is_err_and(|error| error.cause == Cause::Limit)
            {
                return outcome.map(|value| (value, stream.copy));
            }
            // A broken download or a wrong digest explains any other failure, so they are reported
            // first.
            while !stream.next_chunk()?.is_empty() {}
            if stream.hasher.finish() != expected {
                return Err(Stage::Artifact.error(
                    "digest mismatch: the download is not the artifact that the source's status announces; \
                     if this lasts, reconcile the source and check what serves its artifacts",
                ));
            }
            outcome.map(|value| (value, stream.copy))
        });
        work.await
            .map_err(|_| Stage::Artifact.error("the artifact could not be processed"))?
    }
}

/// With the namespace and the digest, so that no tenant's failure becomes another's.
fn attempt_key(artifact: &Artifact) -> [String; 3] {
    [
        artifact.namespace.clone(),
        artifact.digest.clone(),
        artifact.url.clone(),
    ]
}

fn unreachable_server(how: &str) -> Error {
    Stage::Artifact.error(format!(
        "the artifact server {how}; check that source-controller runs and that its NetworkPolicy admits this \
         controller (Flux's admits only its own namespace, flux-system)"
    ))
}

fn cannot_save(error: io::Error) -> Error {
    Stage::Artifact.error(format!(
        "cannot write the chart to the temporary folder: {error}"
    ))
}

enum Hasher {
    Sha2(digest::Context),
    Blake3(Box<blake3::Hasher>),
}

impl Hasher {
    fn for_digest(digest: &str) -> Result<(Self, String), Error> {
        let (algorithm, expected) = digest.split_once(':').unwrap_or_default();
        let hasher = match algorithm {
            "sha256" => Self::Sha2(digest::Context::new(&digest::SHA256)),
            "sha384" => Self::Sha2(digest::Context::new(&digest::SHA384)),
            "sha512" => Self::Sha2(digest::Context::new(&digest::SHA512)),
            "blake3" => Self::Blake3(Box::default()),
            _ => {
                return Err(Stage::Artifact
                    .error("the artifact's digest must be sha256, sha384, sha512 or blake3"));
            }
        };
        Ok((hasher, expected.to_owned()))
    }

    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha2(context) => context.update(bytes),
            Self::Blake3(hasher) => _ = hasher.update(bytes),
        }
    }

    fn finish(self) -> String {
        match self {
            Self::Sha2(context) => hex::encode(context.finish()),
            Self::Blake3(hasher) => hasher.finalize().to_string(),
        }
    }
}

/// Collects what is written, and lets go of it all once it outgrows `room`.
struct SmallCopy {
    bytes: Option<Vec<u8>>,
    room: usize,
}

impl Write for SmallCopy {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.bytes
            .take_if(|bytes| bytes.len() + more.len() > self.room);
        if let Some(bytes) = &mut self.bytes {
            bytes.extend_from_slice(more);
        }
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A response body as a blocking reader, with limits on size and slowness.
struct Download<W> {
    response: reqwest::Response,
    runtime: Handle,
    chunk: io::Cursor<bytes::Bytes>,
    hasher: Hasher,
    copy: W,
    received: u64,
    announced: Option<u64>,
    /// Time spent on the network, not on our own work.
    waited: Duration,
    /// After an error a response seems to end in good order.
    failure: Option<Error>,
}

impl<W: Write> Download<W> {
    fn next_chunk(&mut self) -> Result<bytes::Bytes, Error> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self
                .receive()
                .inspect_err(|failure| self.failure = Some(failure.clone())),
        }
    }

    fn receive(&mut self) -> Result<bytes::Bytes, Error> {
        let limit = |limit: &str| {
            Stage::Artifact.limit_exceeded(format!("{limit}; check what serves the artifact"))
        };
        let earned = PATIENCE + Duration::from_secs(self.received / SLOWEST_RATE);
        let started = Instant::now();
        let patience = earned.saturating_sub(self.waited).min(PATIENCE);
        let next = self
            .runtime
            .block_on(async { timeout(patience, self.response.chunk()).await });
        self.waited += started.elapsed();
        let next =
            next.map_err(|_| limit("the download stalled, or is slower than 16 KiB a second"))?;
        let chunk = match next {
            Ok(Some(chunk)) => chunk,
            Ok(None) if self.announced.is_none_or(|size| self.received == size) => {
                bytes::Bytes::new()
            }
            _ => {
                return Err(
                    Stage::Artifact.error("the download was truncated; it will be tried again")
                );
            }
        };
        self.received += chunk.len() as u64;
        if self.announced.is_some_and(|size| self.received > size) {
            return Err(limit(
                "the download is longer than the size that the source announces, so its digest cannot match",
            ));
        }
        if self.received > UNPACKED_BYTES {
            return Err(limit("the download is larger than 1 GiB"));
        }
        self.hasher.update(&chunk);
        self.copy.write_all(&chunk).map_err(cannot_save)?;
        Ok(chunk)
    }
}

impl<W: Write> Read for Download<W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = io::Cursor::new(self.next_chunk().map_err(io::Error::other)?);
        }
        self.chunk.read(buffer)
    }
}
