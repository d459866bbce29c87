//! The files that a cluster reads, and the releases that each one reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use document::leaves::any_text;
use values::pipeline::ValuesFile;

use super::loaded::{Fetch, Workspace};
use super::release::Release;
use crate::manifests::applier::{Applier, Input, Role};
use crate::manifests::origin::Origin;
use crate::manifests::place::shown;
use crate::manifests::unknowns::without_unknowns;
use crate::manifests::{Manifest, read_values_file, sops_file};

pub struct UsedFile {
    pub file: ValuesFile,
    /// Each Kustomization whose build reads it. There is none for a file that was given with `-f`.
    pub builds: Vec<(Rc<Applier>, Input)>,
    /// The releases that list it in our fields.
    pub listed_by: Vec<Release>,
}

/// By their paths, with links resolved.
pub type UsedFiles = BTreeMap<PathBuf, UsedFile>;

fn entry_for<'a>(files: &'a mut UsedFiles, path: &Path) -> Option<&'a mut UsedFile> {
    let resolved = path.canonicalize().ok()?;
    if !files.contains_key(&resolved) {
        let unused = UsedFile {
            file: read_values_file(Path::new(&shown(path))).ok()?,
            builds: Vec::new(),
            listed_by: Vec::new(),
        };
        files.insert(resolved.clone(), unused);
    }
    files.get_mut(&resolved)
}

impl Workspace {
    pub fn used_files(&self) -> UsedFiles {
        let mut files = UsedFiles::new();
        for applier in &self.appliers {
            for input in &applier.inputs {
                if let Some(used) = entry_for(&mut files, &input.path) {
                    used.builds.push((applier.clone(), input.clone()));
                }
            }
        }
        for manifest in self.inventory.iter() {
            if manifest.origin.is_none() && manifest.fields.contains_key("apiVersion") {
                entry_for(&mut files, Path::new(&manifest.file.name));
            }
        }
        let releases = self
            .inventory
            .iter()
            .filter(|one| one.kind() == "HelmRelease");
        for manifest in releases.filter(|one| one.has_our_fields()) {
            let Some((release, listed)) = self.files_listed_by(manifest) else {
                continue;
            };
            for file in listed {
                if let Some(used) = entry_for(&mut files, Path::new(&file.name)) {
                    used.listed_by.push(release.clone());
                }
            }
        }
        files
    }

    /// Those that can be found. Other commands say why one cannot.
    fn files_listed_by(&self, manifest: &Manifest) -> Option<(Release, Vec<ValuesFile>)> {
        let release = self.read_release(&without_unknowns(manifest).ok()?).ok()?;
        let chart = match release.files_source() {
            Some(_) => None,
            None => self.chart(&release, Fetch::Never).ok()?,
        };
        let files = self.files(&release, chart.as_ref(), Fetch::Never).ok()??;
        let paths = release.object.spec.listed_files();
        let found = paths.iter().filter_map(|path| files.find(path).ok());
        Some((release, found.collect()))
    }

    /// The files of the repository's own source, by their names there.
    pub fn repository_files(&self) -> Result<Vec<(String, PathBuf)>> {
        let artifact = self
            .sources
            .open(&self.sources.root, "GitRepository", None)?;
        let names = artifact.checkout.tracked_names();
        let with_path = |name: &str| (name.to_owned(), artifact.checkout.path_of(name));
        Ok(names.map(with_path).collect())
    }

    /// The repository's SOPS files that are not among `used`, by their names in it.
    pub fn other_sops_files(&self, used: &UsedFiles) -> Result<BTreeMap<String, ValuesFile>> {
        let mut others = BTreeMap::new();
        for (name, path) in self.repository_files()? {
            let file = read_values_file(Path::new(&shown(&path)))?;
            if sops_file::is_encrypted(&file) && !used.contains_key(&path.canonicalize()?) {
                others.insert(name, file);
            }
        }
        Ok(others)
    }

    /// The releases that read a file, or name an object that comes from it, as `NAMESPACE/NAME`.
    pub fn releases_reached_by(&self, used: &UsedFile) -> BTreeSet<String> {
        let objects = self.inventory.iter();
        let made: Vec<&Manifest> = objects.filter(|object| comes_from(object, used)).collect();
        let releases = self
            .inventory
            .iter()
            .filter(|one| one.kind() == "HelmRelease");
        let reached =
            releases.filter(|release| made.iter().any(|object| self.reaches(object, release)));
        let label = |release: &Manifest| {
            format!(
                "{}/{}",
                self.inventory.namespace_of(release),
                release.name()
            )
        };
        let listing = used.listed_by.iter().map(Release::label);
        reached.map(label).chain(listing).collect()
    }

    fn reaches(&self, object: &Manifest, release: &Manifest) -> bool {
        let id = self.inventory.id_of(object);
        let is_neighbour = release.text(&["spec", "targetNamespace"]) == Some(&id.namespace)
            || self.inventory.namespace_of(release) == id.namespace;
        let can_be_named = is_neighbour && ["Secret", "ConfigMap"].contains(&object.kind());
        // With its colon, a key in a ConfigMap's YAML is no name.
        let names_it = |text: &str| {
            let mut words = text.split(|c: char| !c.is_alphanumeric() && !"-.:".contains(c));
            words.any(|word| word == id.name)
        };
        self.parts_of(release).into_iter().any(|part| {
            let mut variables = part.origin.iter().flat_map(Origin::variables);
            let content = ["spec", "data"].map(|field| part.fields.get(field)?.as_map());
            self.inventory.id_of(part) == id
                || variables.any(|(_, variable)| variable.holders.contains(&id))
                || (can_be_named
                    && content
                        .into_iter()
                        .flatten()
                        .any(|fields| any_text(fields, names_it)))
        })
    }

    /// The HelmRelease, the objects of its `valuesFrom`, and its sources.
    pub fn parts_of<'a>(&'a self, release: &'a Manifest) -> Vec<&'a Manifest> {
        let entries = release.list(&["spec", "valuesFrom"]).iter();
        let objects = entries.filter_map(|entry| {
            self.inventory
                .find(&self.inventory.referent(release, entry)?)
        });
        let sources = self.sources_of(release).into_iter().flatten();
        [release]
            .into_iter()
            .chain(objects)
            .chain(sources)
            .collect()
    }

    /// What `chartRef` or the chart template names, a HelmChart's own source, and the files' source.
    pub fn sources_of<'a>(&'a self, release: &Manifest) -> [Option<&'a Manifest>; 3] {
        let named = |by: &Manifest, field: &[&str]| {
            self.inventory.find(&self.inventory.referent_at(by, field)?)
        };
        let chart = named(release, &["spec", "chartRef"])
            .or_else(|| named(release, &["spec", "chart", "spec", "sourceRef"]));
        [
            chart,
            chart.and_then(|chart| named(chart, &["spec", "sourceRef"])),
            named(release, &["spec", "valuesFilesSourceRef"]),
        ]
    }
}

fn comes_from(object: &Manifest, used: &UsedFile) -> bool {
    let Some(origin) = &object.origin else {
        return object.file.name == used.file.name;
    };
    let builds = used.builds.iter();
    let mut inputs = builds.filter(|(applier, _)| Rc::ptr_eq(applier, &origin.applier));
    inputs.any(
        |(applier, input)| match (&input.role, input.role.generator()) {
            (_, Some((kind, generator))) => {
                origin.is_generated && object.kind() == kind && object.name().contains(generator)
            }
            (Role::Patch | Role::OldPatch, _) => {
                let mut patches = applier.patches.iter();
                patches.any(|patch| {
                    patch.start.file == used.file.name
                        && patch.may_apply_to(object.kind(), [object.name(); 2])
                })
            }
            _ => origin.file == input.path,
        },
    )
}
