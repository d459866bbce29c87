//! The files of a working copy that a source's artifact would hold.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use values::archive::Snapshot;
use values::paths::{Root, normalize};
use values::{Error, Stage};

use super::ignore::SourceIgnore;

const IGNORED: &str = "Flux leaves it out of the artifact: .sourceignore, the source's `ignore` or Flux's default \
    patterns exclude it; add a `!` line for it to .sourceignore";
const GIT_IGNORED: &str = "Git ignores it, so it never reaches Flux; take it out of .gitignore, or add it with `git add --force`";
pub(super) const LINKED: &str =
    "it is a symbolic link, which Flux leaves out of the artifact; list the file itself";

#[derive(Clone, Default)]
pub struct Checkout {
    pub(super) root: PathBuf,
    /// Every file, with the reason if Flux would leave it out.
    pub(super) files: BTreeMap<String, Option<&'static str>>,
    /// The files that are somewhere else than under the root.
    elsewhere: BTreeMap<String, PathBuf>,
    /// The folders that Flux fills from a source which is not at hand, each with that source's name.
    absent: Vec<(String, String)>,
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Stage::File
        .error(format!("cannot read it: {error}"))
        .in_file(&path.display().to_string())
}

impl Checkout {
    /// `source_ignore` is the `spec.ignore` of the source.
    pub fn open(root: &Path, source_ignore: Option<&str>) -> Result<Self, Error> {
        let mut checkout = Self::open_unfiltered(root)?;
        let mut ignore_files = Vec::new();
        for name in checkout
            .files
            .keys()
            .filter(|name| Path::new(name).ends_with(".sourceignore"))
        {
            let text =
                fs::read(root.join(name)).map_err(|error| unreadable(&root.join(name), error))?;
            ignore_files.push((
                name.trim_end_matches(".sourceignore").to_owned(),
                String::from_utf8_lossy(&text).into_owned(),
            ));
        }
        ignore_files.sort();
        ignore_files.extend(source_ignore.map(|text| (String::new(), text.to_owned())));
        checkout.exclude(&SourceIgnore::new(&ignore_files));
        Ok(checkout)
    }

    /// A Bucket has no default patterns, and only its root's `.sourceignore` counts.
    pub fn open_bucket(root: &Path, source_ignore: Option<&str>) -> Result<Self, Error> {
        let mut checkout = Self::open_unfiltered(root)?;
        let own = checkout.read(".sourceignore")?.unwrap_or_default();
        let patterns = format!(
            "{}\n{}",
            String::from_utf8_lossy(&own),
            source_ignore.unwrap_or_default()
        );
        checkout.exclude(&SourceIgnore::without_defaults(&patterns));
        Ok(checkout)
    }

    fn exclude(&mut self, ignore: &SourceIgnore) {
        for (_, reason) in self
            .files
            .iter_mut()
            .filter(|(name, _)| ignore.excludes(name))
        {
            *reason = Some(IGNORED);
        }
    }

    /// Leaves out what is not in one of these folders, as a GitRepository's `sparseCheckout` does.
    pub fn keep_only(&mut self, folders: &[&str]) {
        let prefixes: Vec<&str> = folders
            .iter()
            .map(|folder| folder.trim_start_matches("./"))
            .collect();
        for (name, reason) in &mut self.files {
            if !prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                *reason = reason.or(Some(
                    "the source's sparseCheckout leaves it out; add its folder there",
                ));
            }
        }
    }

    /// Makes the file at `path` the artifact's file `name`.
    pub fn insert(&mut self, name: String, path: PathBuf) {
        self.files.insert(name.clone(), None);
        self.elsewhere.insert(name, path);
    }

    /// Notes that Flux fills `folder` from a source which is not at hand.
    pub fn note_absent(&mut self, folder: String, source: String) {
        self.absent.push((folder, source));
    }

    /// The source that is not at hand, and that this file or folder would come from.
    pub fn absent_source_of(&self, name: &str) -> Option<&str> {
        let mut absent = self.absent.iter();
        let (_, source) = absent.find(|(folder, _)| Path::new(name).starts_with(folder))?;
        Some(source)
    }

    /// Where a file of the artifact is on disk.
    pub fn path_of(&self, name: &str) -> PathBuf {
        self.elsewhere
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.root.join(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.get(name) == Some(&None)
    }

    /// The artifact's files in and below a folder, in order. The root is the empty folder.
    pub fn names_under(&self, folder: &str) -> impl Iterator<Item = &str> {
        self.entries_under(folder)
            .filter(|(_, reason)| reason.is_none())
            .map(|(name, _)| name.as_str())
    }

    /// Every file that Git has or would take, also one that Flux leaves out.
    pub fn tracked_names(&self) -> impl Iterator<Item = &str> {
        let files = self.files.iter();
        let tracked =
            files.filter(|(_, reason)| ![Some(GIT_IGNORED), Some(LINKED)].contains(reason));
        tracked.map(|(name, _)| name.as_str())
    }

    pub(super) fn entries_under(
        &self,
        folder: &str,
    ) -> impl Iterator<Item = (&String, &Option<&'static str>)> {
        let prefix = if folder.is_empty() {
            String::new()
        } else {
            format!("{folder}/")
        };
        self.files
            .range(prefix.clone()..)
            .take_while(move |(name, _)| name.starts_with(&prefix))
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
                match entry
                    .file_type()
                    .map_err(|error| unreadable(&entry.path(), error))?
                {
                    _ if entry.file_name() == ".git" => {}
                    kind if kind.is_dir() => folders.push(name + "/"),
                    kind => _ = files.insert(name, (!kind.is_file()).then_some(LINKED)),
                }
            }
        }
        Ok(Self {
            root: root.to_owned(),
            files,
            ..Self::default()
        })
    }

    pub fn leave_out_as_ignored_by_git(&mut self, name: &str) {
        if let Some(reason) = self.files.get_mut(name) {
            *reason = Some(GIT_IGNORED);
        }
    }

    /// The content of a file that the artifact would hold.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(name) = normalize(path).filter(|name| self.has(name)) else {
            return Ok(None);
        };
        let path = self.path_of(&name);
        fs::read(&path)
            .map(Some)
            .map_err(|error| unreadable(&path, error))
    }

    /// The listed files, by paths from the source's root.
    pub fn snapshot(&self, listed: &[String]) -> Result<Snapshot, Error> {
        let mut snapshot = Snapshot::wanting(&Root::Source, listed);
        for name in snapshot.wanted().cloned().collect::<Vec<_>>() {
            let path = self.path_of(&name);
            match self.files.get(&name) {
                Some(Some(reason)) => snapshot.refuse(&name, reason),
                Some(None) => fs::File::open(&path)
                    .and_then(|file| snapshot.offer(&name, file.metadata()?.len(), file))
                    .map_err(|error| unreadable(&path, error))?,
                None => {}
            }
        }
        // The other names only serve to suggest a similar one.
        if listed
            .iter()
            .all(|path| normalize(path).is_some_and(|name| self.files.contains_key(&name)))
        {
            return Ok(snapshot);
        }
        for name in self
            .files
            .keys()
            .filter(|name| snapshot.get(name).is_none())
            .collect::<Vec<_>>()
        {
            snapshot.note_name(name);
        }
        Ok(snapshot)
    }
}
