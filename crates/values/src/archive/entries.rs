//! Walks the entries of a gzipped tar stream, within limits.

use std::cell::Cell;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

use crate::paths::{Root, normalize};
use crate::{Error, Stage};

/// Size of a chart, unpacked.
pub const CHART_BYTES: u64 = 100 << 20;
/// Size of an artifact, unpacked.
pub const UNPACKED_BYTES: u64 = 1 << 30;
/// Entries in an artifact.
const ENTRIES: usize = 250_000;
/// The tar reader holds an entry's long name and extended headers in memory.
const HEADER_BYTES: u64 = 1 << 20;
/// How far the compressed stream may run ahead of what it yields. Empty gzip blocks cost time and
/// yield nothing.
const IDLE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
}

pub fn damaged(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|_| {
        Stage::Artifact
            .error("the artifact is truncated, or is not a gzipped tar archive; have its source build it again")
    })
}

fn over_limit(limit: String) -> Error {
    Stage::Artifact.limit_exceeded(format!(
        "{limit}; leave large files out with .sourceignore or .helmignore"
    ))
}

/// How much may still be unpacked, headers included. Archives inside an archive draw on the same
/// budget.
pub struct Budget {
    pub left: Cell<u64>,
    pub exceeded: fn() -> Error,
}

/// Visits each entry by its name under `root`. A chart's archive has one top folder, which Helm
/// drops.
pub fn for_each_entry(
    gzipped: impl Read,
    root: &Root,
    visit: impl FnMut(&str, Kind, u64, &mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    for_each_entry_within(
        gzipped,
        root,
        &Budget {
            left: Cell::new(UNPACKED_BYTES),
            exceeded: too_large,
        },
        visit,
    )
}

pub fn for_each_entry_within(
    gzipped: impl Read,
    root: &Root,
    budget: &Budget,
    mut visit: impl FnMut(&str, Kind, u64, &mut dyn Read) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = Cell::new(HEADER_BYTES);
    let inner = MultiGzDecoder::new(Packed {
        inner: gzipped,
        credit: IDLE_BYTES,
    });
    let mut archive = tar::Archive::new(Metered {
        inner,
        allowance: &allowance,
        budget,
    });
    let mut discard = vec![0; 64 << 10];
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let size = entry.size();
        if size > budget.left.get() {
            return Err((budget.exceeded)());
        }
        if count >= ENTRIES {
            return Err(over_limit(format!(
                "the artifact has more than {ENTRIES} entries"
            )));
        }
        let kind = match entry.header().entry_type() {
            tar::EntryType::Regular | tar::EntryType::Continuous => Kind::File,
            tar::EntryType::Directory => Kind::Folder,
            // Its holes read as zeros that pass no meter.
            tar::EntryType::GNUSparse => {
                return Err(
                    Stage::Artifact.error("the artifact holds a sparse file; pack it without")
                );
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
                path.split_once(separator)
                    .map(|(_, rest)| rest.replace(separator, "/"))
            }
        };
        match below_root.as_deref().map(|name| (name, normalize(name))) {
            Some((_, Some(name))) => visit(&name, kind, size, &mut entry)?,
            // Helm would resolve such a name, and so read a file that we did not see.
            Some((name, None)) if name.split('/').any(|segment| segment == "..") => {
                return Err(Stage::Artifact
                    .error("the artifact has an entry whose path holds `..`; build it again"));
            }
            _ => {}
        }
        while entry.read(&mut discard).map_err(damaged)? > 0 {}
        allowance.set(HEADER_BYTES);
    }
    Ok(())
}

fn too_large() -> Error {
    over_limit(format!(
        "the artifact unpacks to more than {} GiB",
        UNPACKED_BYTES >> 30
    ))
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
        self.credit = self
            .credit
            .checked_sub(count)
            .ok_or_else(|| io::Error::other(Stage::Artifact.limit_exceeded(padded)))?;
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
        self.budget
            .left
            .set(left.ok_or_else(|| io::Error::other((self.budget.exceeded)()))?);
        let left = self.allowance.get().checked_sub(count as u64);
        let oversized = || {
            over_limit(format!(
                "an entry's header is larger than {} MiB",
                HEADER_BYTES >> 20
            ))
        };
        self.allowance
            .set(left.ok_or_else(|| io::Error::other(oversized()))?);
        Ok(count)
    }
}
