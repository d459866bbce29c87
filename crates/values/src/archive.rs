//! Reads files out of a gzipped tar stream. Nothing is unpacked to disk.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use document::limits::FILE_BYTES;
use flate2::read::MultiGzDecoder;

use crate::allowance::Allowance;
use crate::chart_folders::{ChartFolders, HASHED_FILE_BYTES};
use crate::paths::{Root, normalize};
use crate::{Error, Stage};

/// Size of an artifact, unpacked.
pub const UNPACKED_BYTES: u64 = 1 << 30;
/// Size of all the files that one release lists.
pub const LISTED_BYTES: usize = 32 << 20;
/// Entries in an artifact.
const ENTRIES: usize = 250_000;
/// The tar reader holds an entry's long name and extended headers in memory.
const HEADER_BYTES: u64 = 1 << 20;
/// How far the compressed stream may run ahead of what it yields. Empty gzip blocks cost time and yield nothing.
const IDLE_BYTES: usize = 1 << 20;
/// Other releases often list other files of the same artifact. Small SOPS files are kept for them, up to this much.
const SPARE_BYTES: usize = 24 << 20;
const SPARE_FILE_BYTES: u64 = 256 << 10;
/// Names kept for suggestions.
const NAME_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    File(bytes::Bytes),
    /// The name exists, but cannot be used. Holds the cause and the remedy.
    Refused(String),
}

/// What was kept of an artifact.
#[derive(Clone, Default)]
pub struct Snapshot {
    wanted: BTreeSet<String>,
    found: BTreeMap<String, Found>,
    names: Vec<String>,
    name_bytes: usize,
    listed_bytes: usize,
    spare_bytes: usize,
    /// A values file went by that was not kept. A later one of that name would be its duplicate.
    skipped: BTreeSet<u64>,
    chart_folders: BTreeMap<String, u128>,
    /// For a download. A working copy needs none.
    pub(crate) allowance: Option<Allowance>,
}

impl Snapshot {
    /// An empty snapshot that will keep the files which the listed paths can mean.
    pub fn wanting<'a>(root: &Root, listed: impl IntoIterator<Item = &'a String>) -> Self {
        Self { wanted: listed.into_iter().flat_map(|path| root.candidates(path)).collect(), ..Self::default() }
    }

    pub fn wanted(&self) -> impl Iterator<Item = &String> {
        self.wanted.iter()
    }

    /// Also keeps what `earlier` was asked for, so that releases with different lists do not evict each other.
    pub(crate) fn also_wanting(mut self, earlier: &Self) -> Self {
        if earlier.listed_bytes <= SPARE_FILE_BYTES as usize {
            self.wanted.extend(earlier.wanted.iter().take(1000).cloned());
        }
        self
    }

    /// Whether this snapshot has the answer for every name that `other` wants.
    pub(crate) fn answers(&self, other: &Self) -> bool {
        let is_known_absent = |name: &String| !self.skipped.contains(&name_hash(name)) && may_hold_values(name);
        other
            .wanted
            .iter()
            .all(|name| self.wanted.contains(name) || self.found.contains_key(name) || is_known_absent(name))
    }

    pub fn get(&self, name: &str) -> Option<&Found> {
        self.found.get(name)
    }

    /// Names of the artifact's YAML and JSON files; of a huge artifact, only the first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// In a source's artifact: a digest of the chart in this folder, without its SOPS files.
    pub fn chart_folder_digest(&self, folder: &str) -> Option<String> {
        let folder = normalize(folder.trim_start_matches('/')).unwrap_or_default();
        self.chart_folders.get(&folder).map(|digest| format!("{digest:032x}"))
    }

    pub(crate) fn size(&self) -> usize {
        let folder_bytes: usize = self.chart_folders.keys().map(|folder| folder.len() + 64).sum();
        folder_bytes
            + self.name_bytes
            + self.listed_bytes
            + self.spare_bytes
            + 16 * self.skipped.len()
            + 64 * self.wanted.len()
            + 256
    }

    pub fn refuse(&mut self, name: &str, cause: &str) {
        if self.wanted.contains(name) || self.found.contains_key(name) {
            self.found.insert(name.to_owned(), Found::Refused(cause.to_owned()));
        } else if may_hold_values(name) {
            self.skipped.insert(name_hash(name));
        }
    }

    pub(crate) fn note_name(&mut self, name: &str) {
        if may_hold_values(name) && name.len() < 300 && self.name_bytes < NAME_BYTES {
            self.name_bytes += name.len() + 32;
            self.names.push(name.to_owned());
        }
    }

    /// Reads a regular file if it is wanted or worth keeping.
    pub(crate) fn offer(&mut self, name: &str, size: u64, mut content: impl Read) -> io::Result<()> {
        self.note_name(name);
        let is_wanted = self.wanted.contains(name);
        if self.found.contains_key(name) {
            self.refuse(name, "it appears twice in the archive; rebuild the artifact so that each path appears once");
        } else if is_wanted && size > FILE_BYTES as u64 {
            self.refuse(name, &format!("limit exceeded: the file is larger than {} MiB", FILE_BYTES >> 20));
        } else if is_wanted && self.listed_bytes + size as usize > LISTED_BYTES {
            self.refuse(
                name,
                &format!("limit exceeded: the listed files add up to more than {} MiB", LISTED_BYTES >> 20),
            );
        } else if is_wanted || self.has_room_for_spare(name, size) {
            if let Some(allowance) = self.allowance.as_mut().filter(|_| is_wanted) {
                allowance.wait_for_listed(self.listed_bytes + size as usize);
            }
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes)?;
            if is_wanted {
                self.listed_bytes += bytes.len();
            } else if str::from_utf8(&bytes).is_ok_and(sops::looks_encrypted)
                && self.allowance.as_mut().is_none_or(|allowance| allowance.try_spare(bytes.len()))
            {
                self.spare_bytes += bytes.len() + name.len() + 64;
            } else {
                self.skipped.insert(name_hash(name));
                return Ok(());
            }
            self.found.insert(name.to_owned(), Found::File(bytes.into()));
        } else if may_hold_values(name) {
            self.skipped.insert(name_hash(name));
        }
        Ok(())
    }

    fn has_room_for_spare(&self, name: &str, size: u64) -> bool {
        may_hold_values(name)
            && size <= SPARE_FILE_BYTES
            && self.spare_bytes + size as usize + name.len() <= SPARE_BYTES
            && !self.skipped.contains(&name_hash(name))
    }

    /// Fills the snapshot from an artifact.
    pub fn read(mut self, root: &Root, gzipped: impl Read) -> Result<Self, Error> {
        let mut chart_folders = ChartFolders::default();
        for_each_entry(gzipped, root, |name, kind, size, content| match kind {
            Kind::File if *root == Root::Source && size <= HASHED_FILE_BYTES => {
                let mut bytes = Vec::with_capacity(size as usize);
                content.read_to_end(&mut bytes).map_err(damaged)?;
                chart_folders.add(name, &bytes);
                self.offer(name, size, bytes.as_slice()).map_err(damaged)
            }
            Kind::File => {
                chart_folders.add(name, &size.to_le_bytes());
                self.offer(name, size, content).map_err(damaged)
            }
            Kind::Folder => {
                self.refuse(name, "it is a folder; list each file");
                Ok(())
            }
            Kind::Link => {
                self.refuse(name, "it is a link or another special file; list the file itself");
                Ok(())
            }
        })?;
        self.chart_folders = chart_folders.finish();
        Ok(self)
    }
}

fn may_hold_values(name: &str) -> bool {
    [".yaml", ".yml", ".json", ".enc", ".sops"].iter().any(|extension| name.ends_with(extension))
}

/// A collision costs a second download and nothing else.
fn name_hash(name: &str) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Link,
}

pub(crate) fn damaged(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|_| {
        Stage::Artifact
            .error("the artifact is truncated, or is not a gzipped tar archive; have its source build it again")
    })
}

fn over_limit(limit: String) -> Error {
    Stage::Artifact.limit_exceeded(format!("{limit}; leave large files out with .sourceignore or .helmignore"))
}

/// How much may still be unpacked, headers included. Archives inside an archive draw on the same budget.
pub(crate) struct Budget {
    pub(crate) left: Cell<u64>,
    pub(crate) exceeded: fn() -> Error,
}

/// Visits each entry by its name under `root`. A chart's archive has one top folder, which Helm drops.
pub(crate) fn for_each_entry(
    gzipped: impl Read,
    root: &Root,
    visit: impl FnMut(&str, Kind, u64, &mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    for_each_entry_within(gzipped, root, &Budget { left: Cell::new(UNPACKED_BYTES), exceeded: too_large }, visit)
}

pub(crate) fn for_each_entry_within(
    gzipped: impl Read,
    root: &Root,
    budget: &Budget,
    mut visit: impl FnMut(&str, Kind, u64, &mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = Cell::new(HEADER_BYTES);
    let inner = MultiGzDecoder::new(Packed { inner: gzipped, credit: IDLE_BYTES });
    let mut archive = tar::Archive::new(Metered { inner, allowance: &allowance, budget });
    let mut discard = vec![0; 64 << 10];
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let size = entry.size();
        if size > budget.left.get() {
            return Err((budget.exceeded)());
        }
        if count >= ENTRIES {
            return Err(over_limit(format!("the artifact has more than {ENTRIES} entries")));
        }
        let kind = match entry.header().entry_type() {
            tar::EntryType::Regular | tar::EntryType::Continuous => Kind::File,
            tar::EntryType::Directory => Kind::Folder,
            // Its holes read as zeros that pass no meter.
            tar::EntryType::GNUSparse => {
                return Err(Stage::Artifact.error("the artifact holds a sparse file; pack it without"));
            }
            _ => Kind::Link,
        };
        allowance.set(size);
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let below_root = match root {
            Root::Source => Some(path.trim_start_matches('/').to_owned()),
            // As Helm reads it: a name with a backslash comes from Windows.
            Root::Chart { .. } => {
                let separator = if path.contains('\\') { '\\' } else { '/' };
                path.split_once(separator).map(|(_, rest)| rest.replace(separator, "/"))
            }
        };
        match below_root.as_deref().map(|name| (name, normalize(name))) {
            Some((_, Some(name))) => visit(&name, kind, size, &mut entry)?,
            // Helm would resolve such a name, and so read a file that we did not see.
            Some((name, None)) if name.split('/').any(|segment| segment == "..") => {
                return Err(Stage::Artifact.error("the artifact has an entry whose path holds `..`; build it again"));
            }
            _ => {}
        }
        while entry.read(&mut discard).map_err(damaged)? > 0 {}
        allowance.set(HEADER_BYTES);
    }
    Ok(())
}

fn too_large() -> Error {
    over_limit(format!("the artifact unpacks to more than {} GiB", UNPACKED_BYTES >> 30))
}

/// The compressed side of an archive.
struct Packed<R> {
    inner: R,
    credit: usize,
}

impl<R: Read> Read for Packed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let padded = "a part of the artifact is far larger packed than unpacked; build it again";
        self.credit =
            self.credit.checked_sub(count).ok_or_else(|| io::Error::other(Stage::Artifact.limit_exceeded(padded)))?;
        Ok(count)
    }
}

struct Metered<'a, R> {
    inner: MultiGzDecoder<Packed<R>>,
    /// What may still be read for the current header or content.
    allowance: &'a Cell<u64>,
    budget: &'a Budget,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A read stays well below the credit, which is renewed only after it.
        let most = buffer.len().min(IDLE_BYTES / 4);
        let count = self.inner.read(&mut buffer[..most])?;
        let packed = self.inner.get_mut();
        packed.credit = (packed.credit + 2 * count).min(IDLE_BYTES);
        let left = self.budget.left.get().checked_sub(count as u64);
        self.budget.left.set(left.ok_or_else(|| io::Error::other((self.budget.exceeded)()))?);
        let left = self.allowance.get().checked_sub(count as u64);
        let oversized = || over_limit(format!("an entry's header is larger than {} MiB", HEADER_BYTES >> 20));
        self.allowance.set(left.ok_or_else(|| io::Error::other(oversized()))?);
        Ok(count)
    }
}
