//! HelmReleases and working copies, put together as source-controller and our controller would.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use std::rc::Rc;

use anyhow::{Context, Result, bail};
use api::{ChartSpec, HelmRelease, non_empty};
use serde::de::DeserializeOwned;
use sops::remote::Settings;
use sops::{Map, SecretText, Value};
use values::archive::Snapshot;
use values::checkout::{Chart, Checkout, join};
use values::layers::{self, Layer};
use values::mask::Mask;
use values::paths::Root;
use values::pipeline::{ValuesFile, merge_files};

use crate::args::{Named, WorkspaceArgs};
use crate::keys::{Keys, warn_of_leases};
use crate::manifests::Manifest;
use crate::{git, output};

const GIT_IGNORED: &str =
    "Git ignores it, so it never reaches Flux; take it out of .gitignore, or add it with `git add --force`";

pub struct Workspace {
    pub args: WorkspaceArgs,
    pub manifests: Vec<Manifest>,
    checkouts: RefCell<HashMap<CheckoutKey, Rc<Checkout>>>,
}

/// A folder, whether its source is a GitRepository, and the source's `ignore`.
type CheckoutKey = (PathBuf, bool, Option<String>);

pub struct Release {
    pub manifest: Manifest,
    pub object: HelmRelease,
}

pub struct LocalChart {
    pub chart: Chart,
    /// Its `valuesFiles`, by the paths that the user sees.
    pub values_files: Vec<ValuesFile>,
    root: Root,
    /// Where the user sees it.
    location: PathBuf,
}

/// Where a release's listed files are.
pub struct Files {
    snapshot: Snapshot,
    root: Root,
    location: PathBuf,
}

/// A release's values, from our files upwards.
pub struct Merged {
    pub values: Map,
    pub mask: Mask,
    pub warnings: Vec<String>,
    /// The entries of `valuesFrom` that are not optional, and not among the manifests.
    pub missing: Vec<values::Error>,
}

impl Release {
    pub fn label(&self) -> String {
        format!("{}/{}", self.object.namespace(), self.object.name())
    }

    /// Without `spec.decryption` the controller has no key, whatever keys the user has.
    pub fn require_decryption(&self, file: &ValuesFile) -> Result<(), values::Error> {
        if self.object.spec.decryption.is_some() || file.parse_encrypted().is_err() {
            return Ok(());
        }
        Err(self
            .manifest
            .error_at(&["spec", "valuesReferences"], format!("{} is encrypted; add spec.decryption", file.name)))
    }
}

impl Files {
    /// The file, named by the path that the user sees.
    pub fn find(&self, listed: &str) -> Result<ValuesFile, values::Error> {
        let file = self.root.find(listed, &self.snapshot)?;
        let name =
            self.root.candidates(listed).into_iter().find(|name| self.snapshot.get(name).is_some()).unwrap_or_default();
        Ok(ValuesFile { name: shown(&self.location.join(name)), ..file })
    }

    pub fn find_all(&self, listed: &[String]) -> Result<Vec<ValuesFile>, values::Error> {
        listed.iter().map(|listed| self.find(listed)).collect()
    }
}

fn shown(path: &Path) -> String {
    path.components().filter(|part| *part != std::path::Component::CurDir).collect::<PathBuf>().display().to_string()
}

/// The entry for this name, else the one for any.
fn pick<'a>(entries: &'a [Named], namespace: &str, name: &str) -> Option<&'a Path> {
    let wanted = [Some(format!("{namespace}/{name}")), Some(name.to_owned()), None];
    wanted
        .iter()
        .find_map(|wanted| entries.iter().rfind(|entry| entry.name == *wanted))
        .map(|entry| entry.path.as_path())
}

/// serde's messages can quote a value, so only the expectation is kept.
fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_json::from_str(&value.expose_json().to_string()).map_err(|error| expectation(&error.to_string()))
}

fn expectation(message: &str) -> String {
    let message = message.split(" at line ").next().unwrap_or(message);
    message
        .rsplit_once(", expected ")
        .map_or(message.to_owned(), |(_, expected)| format!("a field has the wrong type or value: expected {expected}"))
}

impl Workspace {
    pub fn new(args: WorkspaceArgs, manifests: Vec<Manifest>) -> Self {
        Self { args, manifests, checkouts: RefCell::default() }
    }

    /// Fails on the first manifest file that cannot be read.
    pub fn open(args: &WorkspaceArgs) -> Result<Self> {
        let (manifests, errors) = crate::manifests::load(&args.filenames)?;
        errors.into_iter().next().map_or(Ok(Self::new(args.clone(), manifests)), |error| Err(error.into()))
    }

    fn namespace_of<'a>(&'a self, manifest: &'a Manifest) -> &'a str {
        manifest.text(&["metadata", "namespace"]).unwrap_or(&self.args.namespace)
    }

    fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Manifest> {
        let is_it = |manifest: &&Manifest| {
            manifest.text(&["metadata", "name"]) == Some(name) && self.namespace_of(manifest) == namespace
        };
        self.manifests.iter().filter(|manifest| manifest.kind() == kind).rfind(is_it)
    }

    /// Every HelmRelease, or the one that `--release` names.
    pub fn release_manifests(&self) -> impl Iterator<Item = &Manifest> {
        self.manifests.iter().filter(|manifest| manifest.kind() == "HelmRelease").filter(|manifest| {
            let name = manifest.text(&["metadata", "name"]).unwrap_or_default();
            let is_named =
                |wanted: &String| wanted == name || *wanted == format!("{}/{name}", self.namespace_of(manifest));
            self.args.release.as_ref().is_none_or(is_named)
        })
    }

    pub fn read_release(&self, manifest: &Manifest) -> Result<Release, values::Error> {
        let mut object: HelmRelease =
            typed(&Value::Map(manifest.fields.clone())).map_err(|cause| manifest.error_at(&["metadata"], cause))?;
        if let Some(cause) = &object.spec.unreadable {
            return Err(manifest.error_at(&["spec"], expectation(cause)));
        }
        object.metadata.namespace = Some(self.namespace_of(manifest).to_owned());
        Ok(Release { manifest: manifest.clone(), object })
    }

    /// The HelmReleases that have our fields; or the one that `--release` names, whatever it has.
    pub async fn releases(&self, keys: &Keys) -> Result<Vec<Release>> {
        let mut releases: Vec<Release> = Vec::new();
        for manifest in self.release_manifests() {
            // A misspelt field would mean a release without its secrets.
            if let Some(fault) = crate::check::field_faults(manifest).into_iter().next() {
                bail!(fault);
            }
            let has_our_fields = ["valuesFilesEncrypted", "valuesReferences"]
                .iter()
                .any(|field| manifest.value(&["spec", field]).is_some());
            if has_our_fields || self.args.release.is_some() {
                let release = self.read_release(&manifest.decrypted(&keys.keyring).await?)?;
                if releases.iter().any(|other| other.label() == release.label()) {
                    bail!(manifest.error_at(
                        &[],
                        format!(
                            "HelmRelease {} is given twice; pass one environment, or the output of `kustomize build`",
                            release.label()
                        )
                    ));
                }
                releases.push(release);
            }
        }
        Ok(releases)
    }

    fn checkout(&self, kind: &str, namespace: &str, name: &str) -> Result<(Rc<Checkout>, &Path)> {
        let folder = pick(&self.args.sources, namespace, name)
            .with_context(|| format!("no checkout for {kind} {name}; pass --source {name}=DIR"))?;
        let ignore = self.find(kind, namespace, name).and_then(|source| source.text(&["spec", "ignore"]));
        let is_git = kind == "GitRepository";
        let key = (folder.to_owned(), is_git, ignore.map(str::to_owned));
        if !self.checkouts.borrow().contains_key(&key) {
            let mut checkout = Checkout::open(folder, ignore)?;
            if is_git {
                // `helm dependency build` puts there what source-controller would download.
                let is_dependency = |name: &String| {
                    name.ends_with(".tgz") && Path::new(name).parent().is_some_and(|parent| parent.ends_with("charts"))
                };
                git::ignored_files(folder)
                    .iter()
                    .filter(|name| !is_dependency(name))
                    .for_each(|name| checkout.leave_out(name, GIT_IGNORED));
            }
            self.checkouts.borrow_mut().insert(key.clone(), Rc::new(checkout));
        }
        Ok((self.checkouts.borrow()[&key].clone(), folder))
    }

    /// The chart template, or the spec of the HelmChart that `chartRef` names, with its source's namespace.
    pub fn chart_spec(&self, release: &Release) -> Option<(ChartSpec, String)> {
        let (spec, own) = (&release.object.spec, release.object.namespace());
        if let Some(template) = &spec.chart {
            return Some((
                template.spec.clone(),
                non_empty(&template.spec.source_ref.namespace).unwrap_or(own).to_owned(),
            ));
        }
        let named = spec.chart_ref.as_ref().filter(|named| named.kind == api::SourceKind::HelmChart)?;
        let namespace = non_empty(&named.namespace).unwrap_or(own);
        Some((typed(self.find("HelmChart", namespace, &named.name)?.value(&["spec"])?).ok()?, namespace.to_owned()))
    }

    /// `None` for a chart that is not in a checkout and was not given with `--chart`.
    pub fn chart(&self, release: &Release) -> Result<Option<LocalChart>> {
        let (spec, namespace) = self.chart_spec(release).unwrap_or_default();
        let is_from_folder = !spec.chart.is_empty() && spec.source_ref.kind.holds_folders();
        let source = || self.checkout(spec.source_ref.kind.name(), &namespace, &spec.source_ref.name);
        let (mut chart, location) = match pick(&self.args.charts, release.object.namespace(), release.object.name()) {
            Some(path) if path.is_dir() => {
                (Chart::from_checkout(&Checkout::open_unfiltered(path)?, ".")?, path.to_owned())
            }
            Some(path) => {
                let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                (Chart::from_archive(file).with_context(|| path.display().to_string())?, path.to_owned())
            }
            None if is_from_folder => {
                let (checkout, folder) = source()?;
                (Chart::from_checkout(&checkout, &spec.chart)?, folder.join(spec.chart.trim_start_matches('/')))
            }
            None => return Ok(None),
        };

        // In a folder's source, valuesFiles start at the source's root; in a packaged chart, at the chart's.
        let starts_at_source = is_from_folder && !spec.chart.ends_with(".tgz");
        let mut values_files = Vec::new();
        for (index, listed) in spec.values_files.iter().enumerate() {
            let name = join("", listed).unwrap_or_default();
            let (content, base) = if starts_at_source {
                (source()?.0.read(&name)?, source()?.1)
            } else {
                (chart.file(&name).map(<[u8]>::to_vec), &*location)
            };
            match content {
                Some(content) => {
                    values_files.push(ValuesFile { name: shown(&base.join(name)), content: content.into() })
                }
                None if spec.ignore_missing_values_files => {}
                None => bail!(release.manifest.error_at(
                    &["spec", "chart", "spec", "valuesFiles", &index.to_string()],
                    format!(
                        "{listed} is missing or ignored; valuesFiles start at the root of the {}",
                        if starts_at_source { "source" } else { "chart" }
                    ),
                )),
            }
        }
        if !values_files.is_empty() {
            chart.replace_defaults(
                &values_files.iter().map(|file| (file.name.clone(), file.content.to_vec())).collect::<Vec<_>>(),
            )?;
        }
        // Flux appends the commit, and with valuesFiles the HelmChart's generation, which starts at 1.
        let commit = (is_from_folder && spec.follows_revision()).then(|| git::head_commit(source().ok()?.1)).flatten();
        let metadata: Vec<String> =
            commit.into_iter().chain((!spec.values_files.is_empty()).then(|| "1".into())).collect();
        if !metadata.is_empty() {
            chart.set_build_metadata(&metadata.join("."))?;
        }
        Ok(Some(LocalChart {
            chart,
            values_files,
            root: Root::Chart { folder: is_from_folder.then(|| spec.chart.clone()) },
            location,
        }))
    }

    /// `None` if the files are in a chart that is not at hand.
    pub fn files(&self, release: &Release, chart: Option<&LocalChart>) -> Result<Option<Files>> {
        let listed = release.object.spec.listed_files();
        Ok(match (&release.object.spec.values_files_source_ref, chart) {
            (Some(named), _) => {
                let namespace = non_empty(&named.namespace).unwrap_or(release.object.namespace());
                let (checkout, folder) = self.checkout(named.kind.name(), namespace, &named.name)?;
                Some(Files { snapshot: checkout.snapshot(&listed)?, root: Root::Source, location: folder.to_owned() })
            }
            (None, Some(local)) => Some(Files {
                snapshot: local.chart.snapshot(&local.root, &listed)?,
                root: local.root.clone(),
                location: local.location.clone(),
            }),
            (None, None) => None,
        })
    }

    pub fn no_chart(release: &Release) -> values::Error {
        release.manifest.error_at(
            &["spec"],
            format!(
                "the chart is not in a checkout; fetch it with `helm pull`, and pass --chart {}=FILE",
                release.object.name()
            ),
        )
    }

    async fn reference_settings(&self, release: &Release, keys: &Keys) -> Result<Option<Settings>> {
        let named = release.object.spec.values_references.as_ref().map(|references| &references.secret_ref.name);
        let Some(secret) = named.and_then(|name| self.find("Secret", release.object.namespace(), name)) else {
            return Ok(None);
        };
        let secret = secret.decrypted(&keys.keyring).await?;
        let read = |name: &String| {
            let text = SecretText::from_bytes_lossy(secret.entry(name)?.unwrap_or_default().expose());
            Ok((name.clone(), text.expose().trim_end_matches(['\r', '\n']).into()))
        };
        secret.entry_names().map(read).collect::<Result<_>>().map(Some)
    }

    /// Our files, `valuesFrom` and `values`. Without `resolves`, placeholders stay as they are.
    pub async fn merge(
        &self,
        release: &Release,
        files: [&[ValuesFile]; 2],
        keys: &Keys,
        resolves: bool,
    ) -> Result<Merged> {
        let (object, [encrypted, referencing]) = (&release.object, files);
        referencing.iter().try_for_each(|file| release.require_decryption(file))?;
        let (mut values, mut mask) = if resolves && !referencing.is_empty() {
            let has_environment = std::env::var_os("AVP_TYPE").is_some();
            let mut resolver =
                keys.resolver(if has_environment { None } else { self.reference_settings(release, keys).await? });
            let merged =
                output::slow("resolving", merge_files(encrypted, Some((referencing, &mut resolver)), &keys.keyring))
                    .await;
            warn_of_leases(&resolver);
            (merged?, resolver.fetched)
        } else {
            let mut values = output::slow("decrypting", merge_files(encrypted, None, &keys.keyring)).await?;
            for file in referencing {
                let is_encrypted = file.parse_encrypted().is_ok();
                let more = if is_encrypted {
                    merge_files(std::slice::from_ref(file), None, &keys.keyring).await?
                } else {
                    file.parse_plain()?
                };
                Value::merge_maps(&mut values, more);
            }
            (values, Mask::default())
        };
        mask.add_values(&values);
        let mut inline = controller::inline_values(object)?;
        if release.manifest.holds_secrets() {
            mask.add_values(&inline);
        }
        let (mut warnings, mut missing) = (Vec::from_iter(layers::hidden_warning(&values, &inline)), Vec::new());

        for (index, entry) in
            object.spec.values_from.iter().enumerate().filter(|(_, entry)| !object.is_our_secret(entry))
        {
            let label = format!("{} {}, key {}", entry.kind, entry.name, entry.key());
            let manifest = self.find(&entry.kind, object.namespace(), &entry.name);
            let content = match manifest {
                Some(found) => found.decrypted(&keys.keyring).await?.entry(entry.key())?,
                None => None,
            };
            let Some(content) = content else {
                let message = format!("valuesFrom {label} is not among the manifests; add its file with -f");
                missing.extend(
                    (!entry.optional)
                        .then(|| release.manifest.error_at(&["spec", "valuesFrom", &index.to_string()], message)),
                );
                continue;
            };
            let layer = Layer {
                label,
                content,
                target_path: non_empty(&entry.target_path).map(str::to_owned),
                literal: entry.literal,
            };
            if entry.kind == "Secret" || manifest.is_some_and(Manifest::holds_secrets) {
                layer.add_to(&mut mask);
            }
            warnings.extend(layer.apply_beside_inline(&mut values, &mut inline)?);
        }
        Value::merge_maps(&mut values, inline);
        Ok(Merged { values, mask, warnings, missing })
    }
}
