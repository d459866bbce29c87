//! What kustomize would read from a folder: its kustomization, or the one that Flux generates, and
//! all that it names.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use document::{Dialect, ErrorKind, Format, Map, Value};
use values::Stage;
use values::pipeline::ValuesFile;

use crate::checkout::{Checkout, join};
use crate::finding::{Code, Finding};
use crate::manifests::applier::{Input, Role};
use crate::manifests::patch::Patch;
use crate::manifests::place::{Place, shown};
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest};

/// The fields that list files or folders of manifests.
const RESOURCE_FIELDS: [&str; 6] = [
    "resources",
    "bases",
    "components",
    "generators",
    "transformers",
    "validators",
];
const PATCH_FIELDS: [&str; 3] = ["patchesStrategicMerge", "patches", "patchesJson6902"];
const DEEPEST_OVERLAY: usize = 100;
/// kustomize builds a folder once for each time that it is listed.
const MOST_FOLDERS_BUILT: usize = 10_000;

pub(super) fn read(checkout: &Checkout, name: &str) -> Result<ValuesFile, values::Error> {
    Ok(ValuesFile {
        name: shown(&checkout.path_of(name)),
        content: checkout.read(name)?.unwrap_or_default().into(),
    })
}

fn kustomization_name(checkout: &Checkout, folder: &str) -> Option<String> {
    KUSTOMIZATION_FILES
        .iter()
        .filter_map(|file| join(folder, file))
        .find(|name| checkout.has(name))
}

/// A folder's kustomization, with its name in the artifact.
fn kustomization_in(
    checkout: &Checkout,
    folder: &str,
) -> Result<Option<(String, Manifest)>, values::Error> {
    let Some(name) = kustomization_name(checkout, folder) else {
        return Ok(None);
    };
    Ok(manifests::parse(&read(checkout, &name)?)?
        .into_iter()
        .next()
        .map(|manifest| (name, manifest)))
}

pub(super) struct Survey<'a> {
    checkout: &'a Checkout,
    /// For each folder, how many kustomize builds for it, itself included.
    visited: HashMap<String, usize>,
    depth: usize,
    pub inputs: Vec<Input>,
    pub patches: Vec<Patch>,
    pub findings: Vec<Finding>,
    /// Where a remote base is listed.
    pub remote_bases: Vec<values::Error>,
    /// Each kustomization file that lists something which is not at hand, with its fields less that.
    pub localized: Vec<(String, Map)>,
    /// A kustomization has an `openapi` field.
    pub has_own_schema: bool,
}

impl<'a> Survey<'a> {
    pub fn new(checkout: &'a Checkout) -> Self {
        Self {
            checkout,
            visited: HashMap::new(),
            depth: 0,
            inputs: Vec::new(),
            patches: Vec::new(),
            findings: Vec::new(),
            remote_bases: Vec::new(),
            localized: Vec::new(),
            has_own_schema: false,
        }
    }

    /// Notes a file that the build reads. kustomize says if it is missing.
    fn add_input(&mut self, name: &str, role: Role) -> Result<(), values::Error> {
        if !self.checkout.has(name) {
            return Ok(());
        }
        if role.generator().is_none() {
            let file = read(self.checkout, name)?;
            refuse_alias_bomb(&file.content).map_err(|error| error.in_file(&file.name))?;
        }
        self.inputs.push(Input {
            name: name.to_owned(),
            path: self.checkout.path_of(name),
            role,
        });
        Ok(())
    }

    /// Returns the kustomization to build. Fails if anything that it names is outside the artifact.
    pub fn root(&mut self, folder: &str) -> Result<Map, values::Error> {
        if let Some(fields) = self.visit(folder)? {
            return Ok(fields);
        }
        // An empty kustomization applies nothing.
        if kustomization_name(self.checkout, folder).is_some() {
            return Ok(Map::new());
        }
        // As Flux does, list each YAML file, and each subfolder that has a kustomization in place
        // of its files.
        let mut resources = BTreeSet::new();
        for name in self.checkout.names_under(folder) {
            let start = if folder.is_empty() {
                0
            } else {
                folder.len() + 1
            };
            let mut inner_folders = name
                .match_indices('/')
                .map(|(end, _)| &name[..end])
                .filter(|inner| inner.len() > start.saturating_sub(1));
            if let Some(inner) =
                inner_folders.find(|inner| kustomization_name(self.checkout, inner).is_some())
            {
                self.visit(inner)?;
                resources.insert(&inner[start..]);
            } else if (name.ends_with(".yaml") || name.ends_with(".yml"))
                && self.is_manifest(name)?
            {
                self.add_input(name, Role::Manifest)?;
                resources.insert(&name[start..]);
            }
        }
        let resources = resources
            .into_iter()
            .map(|name| format!("./{name}").as_str().into())
            .collect();
        Ok(Map::from([(
            "resources".to_owned(),
            Value::List(resources),
        )]))
    }

    /// Flux's build fails at a file that is no manifest. We report that file, and still build the
    /// others.
    fn is_manifest(&mut self, name: &str) -> Result<bool, values::Error> {
        let file = read(self.checkout, name)?;
        let (code, error) = match manifests::parse(&file) {
            Ok(parsed)
                if parsed
                    .iter()
                    .all(|manifest| !manifest.kind().is_empty() && !manifest.name().is_empty()) =>
            {
                return Ok(true);
            }
            Ok(_) => {
                let message = "the Kustomization takes this file for a manifest, and fails; add a kustomization.yaml that lists the manifests";
                (
                    Code::StrayValues,
                    Stage::File.error(message).in_file(&file.name),
                )
            }
            Err(error) => (Code::Syntax, error),
        };
        self.findings.push(Finding::error(code, error));
        Ok(false)
    }

    /// `None` for a folder that has no kustomization, or was visited before.
    pub fn visit(&mut self, folder: &str) -> Result<Option<Map>, values::Error> {
        if self.visited.contains_key(folder) {
            return Ok(None);
        }
        self.visited.insert(folder.to_owned(), 0);
        let Some((name, kustomization)) = kustomization_in(self.checkout, folder)? else {
            return Ok(None);
        };
        if self.depth == DEEPEST_OVERLAY {
            let message =
                format!("limit exceeded: overlays are nested deeper than {DEEPEST_OVERLAY} levels");
            return Err(kustomization.error_at(&[], message));
        }
        self.add_input(&name, Role::Configuration)?;
        let mut fields = kustomization.fields.clone();
        self.has_own_schema |= fields.contains_key("openapi");
        self.visited.insert(folder.to_owned(), 1);
        self.depth += 1;
        for field in RESOURCE_FIELDS {
            let at_hand = self.visit_listed(folder, &kustomization, field)?;
            if at_hand.len() < kustomization.list(&[field]).len() {
                fields.insert(field.into(), Value::List(at_hand));
            }
        }
        self.depth -= 1;
        for (field, path, role) in named_files(&kustomization) {
            self.add_input(&inside(folder, path, &kustomization, &[field])?, role)?;
        }
        for field in PATCH_FIELDS {
            self.add_patches(folder, &kustomization, &[field])?;
        }
        if fields != kustomization.fields {
            self.localized.push((name, fields.clone()));
        }
        Ok(Some(fields))
    }

    /// Visits what a kustomization lists in one of [`RESOURCE_FIELDS`]. Returns the items that are
    /// at hand.
    fn visit_listed(
        &mut self,
        folder: &str,
        kustomization: &Manifest,
        field: &str,
    ) -> Result<Vec<Value>, values::Error> {
        let mut at_hand = Vec::new();
        for (index, item) in kustomization.list(&[field]).iter().enumerate() {
            let place = [field, &index.to_string()];
            let here = |message: String| kustomization.error_at(&place, message);
            let path = item.expose_str().unwrap_or_default();
            if path.contains('\n') {
                refuse_alias_bomb(path.as_bytes()).map_err(|error| here(error.message))?;
                at_hand.push(item.clone());
                continue;
            }
            if self.is_remote(folder, path) {
                self.remote_bases.push(here(String::new()));
                continue;
            }
            let name = inside(folder, path, kustomization, &place)?;
            if let Some(source) = self.checkout.absent_source_of(&name) {
                let notice = Finding::not_checked(here(not_included(source)));
                self.findings.push(notice.for_lack_of(source));
                continue;
            }
            at_hand.push(item.clone());
            self.add_input(&name, Role::Manifest)?;
            self.visit(&name)?;
            let built = self.visited[folder] + self.visited[&name];
            if built > MOST_FOLDERS_BUILT {
                return Err(here(format!(
                    "limit exceeded: one Kustomization builds more than {MOST_FOLDERS_BUILT} folders"
                )));
            }
            self.visited.insert(folder.to_owned(), built);
        }
        Ok(at_hand)
    }

    fn is_remote(&self, folder: &str, path: &str) -> bool {
        let is_local = join(folder, path).is_some_and(|name| {
            self.checkout.has(&name) || self.checkout.names_under(&name).next().is_some()
        });
        let starts_with_host = path
            .split_once(['/', ':'])
            .is_some_and(|(first, _)| first.contains('.') && !first.starts_with('.'));
        !is_local && !path.contains('\n') && (path.contains("://") || starts_with_host)
    }

    /// Adds the patches that a kustomization, or a Flux Kustomization, lists at `field`.
    pub fn add_patches(
        &mut self,
        folder: &str,
        owner: &Manifest,
        field: &[&str],
    ) -> Result<(), values::Error> {
        for (index, item) in owner.list(field).iter().enumerate() {
            let index = index.to_string();
            let mut place = [field, &[&index]].concat();
            if item.get("patch").is_some() {
                place.push("patch");
            }
            let inline = item
                .get("patch")
                .and_then(Value::expose_str)
                .or(item.expose_str().filter(|text| text.contains('\n')));
            if let Some(text) = inline {
                refuse_alias_bomb(text.as_bytes())
                    .map_err(|error| owner.error_at(&place, error.message))?;
                let mut start = owner.place_of(&place);
                // Only a block starts on the line after its key.
                if !text.contains('\n') {
                    start.line -= 1;
                }
                self.patches
                    .extend(Patch::parse(text.as_bytes(), &start, item.get("target")));
            } else if let Some(path) = item.get("path").unwrap_or(item).expose_str() {
                let name = inside(folder, path, owner, &place)?;
                let role = match field {
                    ["patches"] => Role::Patch,
                    _ => Role::OldPatch,
                };
                self.add_input(&name, role)?;
                let file = read(self.checkout, &name)?;
                self.patches.extend(Patch::parse(
                    &file.content,
                    &Place {
                        file: file.name,
                        line: 0,
                    },
                    item.get("target"),
                ));
            }
        }
        Ok(())
    }
}

/// The name in the artifact of a path that `owner` has at `field`.
pub(super) fn inside(
    folder: &str,
    path: &str,
    owner: &Manifest,
    field: &[&str],
) -> Result<String, values::Error> {
    match join(folder, path) {
        Some(name) if !path.starts_with('/') => Ok(name),
        _ => {
            let message =
                format!("{path} leaves the repository, which Flux refuses; use a path inside it");
            Err(owner.error_at(field, message))
        }
    }
}

pub(super) fn not_included(source: &str) -> String {
    format!(
        "this is included from GitRepository {source}, which is not at hand, so it is not checked; pass --source {source}=DIR"
    )
}

/// kustomize expands aliases without any limit. It reports other faults itself.
fn refuse_alias_bomb(content: &[u8]) -> Result<(), values::Error> {
    let may_have_aliases = content.contains(&b'&') && content.contains(&b'*');
    if !may_have_aliases {
        return Ok(());
    }
    match document::parse(content, Format::Yaml, Dialect::Helm) {
        Err(error) if matches!(error.kind, ErrorKind::Limit(_)) => {
            Err(values::Error::from_sops(Stage::File, "", error))
        }
        _ => Ok(()),
    }
}

/// The files that a kustomization names besides resources and patches, each with its field.
fn named_files(kustomization: &Manifest) -> Vec<(&'static str, &str, Role)> {
    let mut files = Vec::new();
    if let Some(path) = kustomization.text(&["openapi", "path"]) {
        files.push(("openapi", path, Role::Configuration));
    }
    for field in ["configurations", "crds", "replacements"] {
        let paths = kustomization
            .list(&[field])
            .iter()
            .filter_map(|item| item.get("path").unwrap_or(item).expose_str());
        files.extend(paths.map(|path| (field, path, Role::Configuration)));
    }
    for field in ["configMapGenerator", "secretGenerator"] {
        for generator in kustomization.list(&[field]) {
            let named = generator_files(generator, field == "secretGenerator");
            files.extend(named.into_iter().map(|(path, role)| (field, path, role)));
        }
    }
    files
}

fn generator_files(fields: &Value, is_secret: bool) -> Vec<(&str, Role)> {
    let listed = |part: &str| {
        let items = fields.get(part).and_then(Value::as_list);
        items.unwrap_or_default().iter()
    };
    let name = fields.get("name").and_then(Value::expose_str);
    // An env file has no key.
    let role = |key: Option<&str>| {
        let generator = name.unwrap_or_default().to_owned();
        match key.map(str::to_owned) {
            _ if !is_secret => Role::ConfigMapFile { generator },
            Some(key) => Role::SecretFile { generator, key },
            None => Role::SecretEnv { generator },
        }
    };
    let mut files = Vec::new();
    for entry in listed("files").filter_map(Value::expose_str) {
        let (key, path) = entry.split_once('=').unwrap_or((entry, entry));
        files.push((path, role(Some(key))));
    }
    let envs = listed("envs").chain(fields.get("env"));
    files.extend(
        envs.filter_map(Value::expose_str)
            .map(|path| (path, role(None))),
    );
    files
}
