//! The files of an artifact that are kept in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use document::limits::FILE_BYTES;

use super::allowance::Allowance;
use super::entries::{Kind, damaged, for_each_entry};
use super::folders::{Folders, READ_FILE_BYTES};
use crate::Error;
use crate::paths::Root;

/// Size of all the files that one release lists.
pub const LISTED_BYTES: usize = 32 << 20;
/// Other releases often list other files of the same artifact. Small SOPS files are kept for them,
/// up to this much.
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
    folders: Folders,
    /// For a download. A working copy needs none.
    pub(crate) allowance: Option<Allowance>,
}

impl Snapshot {
    /// An empty snapshot that will keep the files which the listed paths can mean.
    pub fn wanting<'a>(root: &Root, listed: impl IntoIterator<Item = &'a String>) -> Self {
        Self {
            wanted: listed
                .into_iter()
                .flat_map(|path| root.candidates(path))
                .collect(),
            ..Self::default()
        }
    }

    pub fn wanted(&self) -> impl Iterator<Item = &String> {
        self.wanted.iter()
    }

    /// Also keeps what `earlier` was asked for, so that releases with different lists do not evict
    /// each other.
    pub(crate) fn also_wanting(mut self, earlier: &Self) -> Self {
        if earlier.listed_bytes <= SPARE_FILE_BYTES as usize {
            self.wanted
                .extend(earlier.wanted.iter().take(1000).cloned());
        }
        self
    }

    /// Whether this snapshot has the answer for every name that `other` wants.
    pub(crate) fn answers(&self, other: &Self) -> bool {
        let is_known_absent =
            |name: &String| !self.skipped.contains(&name_hash(name)) && may_hold_values(name);
        other.wanted.iter().all(|name| {
            self.wanted.contains(name) || self.found.contains_key(name) || is_known_absent(name)
        })
    }

    pub fn get(&self, name: &str) -> Option<&Found> {
        self.found.get(name)
    }

    /// Names of the artifact's YAML and JSON files; of a huge artifact, only the first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Empty unless this is a source's artifact.
    pub fn folders(&self) -> &Folders {
        &self.folders
    }

    pub(crate) fn size(&self) -> usize {
        self.folders.size()
            + self.name_bytes
            + self.listed_bytes
            + self.spare_bytes
            + 16 * self.skipped.len()
            + 64 * self.wanted.len()
            + 256
    }

    pub fn refuse(&mut self, name: &str, cause: &str) {
        if self.wanted.contains(name) || self.found.contains_key(name) {
            self.found
                .insert(name.to_owned(), Found::Refused(cause.to_owned()));
        } else if may_hold_values(name) {
            self.skipped.insert(name_hash(name));
        }
    }

    /// Keeps a name, to suggest it when a listed file is missing.
    pub fn note_name(&mut self, name: &str) {
        if may_hold_values(name) && name.len() < 300 && self.name_bytes < NAME_BYTES {
            self.name_bytes += name.len() + 32;
            self.names.push(name.to_owned());
        }
    }

    /// Reads a regular file if it is wanted or worth keeping.
    pub fn offer(&mut self, name: &str, size: u64, mut content: impl Read) -> io::Result<()> {
        self.note_name(name);
        let is_wanted = self.wanted.contains(name);
        if self.found.contains_key(name) {
            self.refuse(name, "it appears twice in the archive; rebuild the artifact so that each path appears once");
        } else if is_wanted && size > FILE_BYTES as u64 {
            self.refuse(
                name,
                &format!(
                    "limit exceeded: the file is larger than {} MiB",
                    FILE_BYTES >> 20
                ),
            );
        } else if is_wanted && self.listed_bytes + size as usize > LISTED_BYTES {
            self.refuse(
                name,
                &format!(
                    "limit exceeded: the listed files add up to more than {} MiB",
                    LISTED_BYTES >> 20
                ),
            );
        } else if is_wanted || self.has_room_for_spare(name, size) {
            if is_wanted && let Some(allowance) = &mut self.allowance {
                allowance.wait_for_listed(self.listed_bytes + size as usize);
            }
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes)?;
            if is_wanted {
                self.listed_bytes += bytes.len();
            } else if str::from_utf8(&bytes).is_ok_and(sops::looks_encrypted)
                && self
                    .allowance
                    .as_mut()
                    .is_none_or(|allowance| allowance.try_spare(bytes.len()))
            {
                self.spare_bytes += bytes.len() + name.len() + 64;
            } else {
                self.skipped.insert(name_hash(name));
                return Ok(());
            }
            self.found
                .insert(name.to_owned(), Found::File(bytes.into()));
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
        for_each_entry(gzipped, root, |name, kind, size, content| match kind {
            Kind::File if *root == Root::Source => {
                self.index_and_offer(name, size, content).map_err(damaged)
            }
            Kind::File => self.offer(name, size, content).map_err(damaged),
            Kind::Folder => {
                self.refuse(name, "it is a folder; list each file");
                Ok(())
            }
            Kind::Link => {
                self.refuse(
                    name,
                    "it is a link or another special file; list the file itself",
                );
                Ok(())
            }
        })?;
        Ok(self)
    }

    fn index_and_offer(&mut self, name: &str, size: u64, content: &mut dyn Read) -> io::Result<()> {
        if size <= READ_FILE_BYTES {
            let mut bytes = Vec::with_capacity(size as usize);
            content.read_to_end(&mut bytes)?;
            self.folders.add(name, blake3::hash(&bytes), Some(&bytes));
            return self.offer(name, size, bytes.as_slice());
        }
        self.offer(name, size, &mut *content)?;
        let hash = match self.found.get(name) {
            Some(Found::File(kept)) => blake3::hash(kept),
            _ => blake3::Hasher::new().update_reader(content)?.finalize(),
        };
        self.folders.add(name, hash, None);
        Ok(())
    }
}

fn may_hold_values(name: &str) -> bool {
    [".yaml", ".yml", ".json", ".enc", ".sops"]
        .iter()
        .any(|extension| name.ends_with(extension))
}

/// A collision costs a second download and nothing else.
fn name_hash(name: &str) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name)
}
