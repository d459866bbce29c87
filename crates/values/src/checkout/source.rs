//! The files of a working copy that a source's artifact would hold.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::ignore::SourceIgnore;
use crate::archive::Snapshot;
use crate::paths::{Root, normalize};
use crate::{Error, Stage};

const IGNORED: &str = "Flux leaves it out of the artifact: .sourceignore, the source's `ignore` or Flux's default \
    patterns exclude it; add a `!` line for it to .sourceignore";
pub(super) const LINKED: &str = "it is a symbolic link, which Flux leaves out of the artifact; list the file itself";

pub struct Checkout {
    pub(super) root: PathBuf,
    /// Every file, with the reason if Flux would leave it out.
    pub(super) files: BTreeMap<String, Option<&'static str>>,
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Stage::File.error(format!("cannot read it: {error}")).in_file(&path.display().to_string())
}

impl Checkout {
    /// `source_ignore` is the `spec.ignore` of the source.
    pub fn open(root: &Path, source_ignore: Option<&str>) -> Result<Self, Error> {
        let mut checkout = Self::open_unfiltered(root)?;
        let mut ignore_files = Vec::new();
        for name in checkout.files.keys().filter(|name| Path::new(name).ends_with(".sourceignore")) {
            let text = fs::read(root.join(name)).map_err(|error| unreadable(&root.join(name), error))?;
            ignore_files
                .push((name.trim_end_matches(".sourceignore").to_owned(), String::from_utf8_lossy(&text).into_owned()));
        }
        ignore_files.sort();
        ignore_files.extend(source_ignore.map(|text| (String::new(), text.to_owned())));
        let ignore = SourceIgnore::new(&ignore_files);
        for (_, reason) in checkout.files.iter_mut().filter(|(name, _)| ignore.excludes(name)) {
            *reason = Some(IGNORED);
        }
        Ok(checkout)
    }

    /// A folder that no source-controller stands in front of.
    pub fn open_unfiltered(root: &Path) -> Result<Self, Error> {
        let mut files = BTreeMap::new();
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let path = root.join(&folder);
            for entry in fs::read_dir(&path).map_err(|error| unreadable(&path, error))? {
                let entry = entry.map_err(|error| unreadable(&path, error))?;
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                match entry.file_type().map_err(|error| unreadable(&entry.path(), error))? {
                    _ if entry.file_name() == ".git" => {}
                    kind if kind.is_dir() => folders.push(name + "/"),
                    kind => _ = files.insert(name, (!kind.is_file()).then_some(LINKED)),
                }
            }
        }
        Ok(Self { root: root.to_owned(), files })
    }

    /// Takes a file out of the artifact. `reason` is shown to whoever lists it.
    pub fn leave_out(&mut self, name: &str, reason: &'static str) {
        self.files.entry(name.to_owned()).and_modify(|known| *known = known.or(Some(reason)));
    }

    /// The content of a file that the artifact would hold.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(name) = normalize(path).filter(|name| self.files.get(name) == Some(&None)) else { return Ok(None) };
        fs::read(self.root.join(&name)).map(Some).map_err(|error| unreadable(&self.root.join(name), error))
    }

    /// The listed files, by paths from the source's root.
    pub fn snapshot(&self, listed: &[String]) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::wanting(&Root::Source, listed);
        for name in snapshot.wanted().cloned().collect::<Vec<_>>() {
            let path = self.root.join(&name);
            match self.files.get(&name) {
                Some(Some(reason)) => snapshot.refuse(&name, reason),
                Some(None) => fs::File::open(&path)
                    .and_then(|file| snapshot.offer(&name, file.metadata()?.len(), file))
                    .map_err(|error| unreadable(&path, error))?,
                None => {}
            }
        }
        for name in self.files.keys().filter(|name| snapshot.get(name).is_none()).collect::<Vec<_>>() {
            snapshot.note_name(name);
        }
        Ok(snapshot)
    }
}
