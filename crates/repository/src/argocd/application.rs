//! What Argo CD tells a plugin. Parameters come from whoever may edit the Application, and are
//! checked as such. Nothing is taken from `ARGOCD_ENV_*`, so an Application cannot change the
//! sidecar's settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use values::pipeline::ValuesFile;

use crate::checkout::{Dependency, join};
use crate::manifests::{is_kustomization, read_values_file};

/// Argo CD unpacks each copy of a repository into a folder under this one.
const COPIES_FOLDER: &str = "_cmp_server";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameter {
    name: String,
    string: Option<String>,
    array: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Parameters {
    pub plain_files: Vec<String>,
    pub encrypted_files: Vec<String>,
    pub reference_files: Vec<String>,
    pub release_name: Option<String>,
    /// In place of a chart in the application's folder.
    pub published_chart: Option<Dependency>,
    /// Whether the subfolders of a plain folder are deployed too.
    pub recurse: Option<bool>,
}

impl Parameters {
    pub fn from_environment() -> Result<Self> {
        let text = variable("ARGOCD_APP_PARAMETERS").unwrap_or("null".into());
        let Ok(given) = serde_json::from_str::<Option<Vec<Parameter>>>(&text) else {
            bail!("each plugin parameter must have a name, and a string or an array");
        };
        let mut parameters = Self::default();
        let (mut repository, mut chart_name, mut version) = (None, None, None);
        for Parameter {
            name,
            string,
            array,
        } in given.unwrap_or_default()
        {
            let string = string.filter(|text| !text.is_empty());
            let mut texts = string.into_iter().chain(array.unwrap_or_default());
            match name.as_str() {
                "valuesFiles" => parameters.plain_files.extend(texts),
                "valuesFilesEncrypted" => parameters.encrypted_files.extend(texts),
                "valuesReferences" => parameters.reference_files.extend(texts),
                "releaseName" => parameters.release_name = texts.next(),
                "chartRepository" => repository = texts.next(),
                "chartName" => chart_name = texts.next(),
                "chartVersion" => version = texts.next(),
                "recurse" => {
                    let recurse = texts.next().map(|text| text.parse()).transpose();
                    parameters.recurse =
                        recurse.context("the parameter recurse must be true or false")?;
                }
                _ => bail!(
                    "unknown parameter {name:?}; there are valuesFiles, valuesFilesEncrypted, \
                     valuesReferences, releaseName, chartRepository, chartName, chartVersion and recurse"
                ),
            }
        }
        parameters.published_chart = match (repository, chart_name, version) {
            (None, None, None) => None,
            (Some(repository), Some(name), Some(version)) => Some(Dependency {
                name,
                version,
                repository,
            }),
            _ => bail!("set chartRepository, chartName and chartVersion together"),
        };
        Ok(parameters)
    }

    pub fn are_for_a_chart(&self) -> bool {
        let lists = [
            &self.plain_files,
            &self.encrypted_files,
            &self.reference_files,
        ];
        let is_named = self.release_name.is_some() || self.published_chart.is_some();
        is_named || lists.iter().any(|files| !files.is_empty())
    }
}

/// How the application in the current folder is rendered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Chart,
    Kustomization,
    Folder,
}

impl Layout {
    /// As in Argo CD, a kustomization goes before a chart, unless the Application asks for the
    /// chart.
    pub fn detect(parameters: &Parameters) -> Self {
        let has_chart = Path::new("Chart.yaml").exists();
        if parameters.published_chart.is_some() || has_chart && parameters.are_for_a_chart() {
            Self::Chart
        } else if is_kustomization(Path::new(".")) {
            Self::Kustomization
        } else if has_chart {
            Self::Chart
        } else {
            Self::Folder
        }
    }
}

/// Fails on a variable with which another plugin was told what to render. Without it, a chart would
/// be deployed with its defaults, or secrets would come from another source.
pub fn refuse_leftover_variables() -> Result<()> {
    for (name, value) in std::env::vars_os() {
        if value.to_string_lossy().trim().is_empty() {
            continue;
        }
        let name = name.to_string_lossy();
        // Argo CD puts this prefix before each name in an Application's `plugin.env`.
        let in_application = name.strip_prefix("ARGOCD_ENV_");
        let is_for_helm = match in_application {
            Some(name) => name.to_uppercase().contains("HELM"),
            None => name == "HELM_ARGS" || name == "HELM_VALUES",
        };
        ensure!(
            !is_for_helm,
            "{} is set, and flux-sops does not pass it to helm; move its values into files, list \
             those as the parameters valuesFiles, valuesFilesEncrypted or valuesReferences, and remove it",
            in_application.unwrap_or(&name)
        );
        ensure!(
            in_application != Some("AVP_SECRET"),
            "AVP_SECRET is set, and an Application cannot choose its settings; \
             copy them into the sidecar's Secret, and remove it from plugin.env"
        );
    }
    Ok(())
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The environment for helm and kustomize, which must not see the sidecar's keys.
pub fn environment_without_credentials() -> Vec<(OsString, OsString)> {
    const KEPT: [&str; 5] = ["PATH", "HOME", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];
    let is_kept = |name: &str| KEPT.contains(&name) || name.to_lowercase().ends_with("_proxy");
    std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_kept))
        .collect()
}

/// The throwaway copy of the repository that Argo CD runs us in.
pub struct Repository {
    pub root: PathBuf,
    /// The application's folder, from the root.
    pub folder: String,
}

impl Repository {
    pub fn locate() -> Result<Self> {
        let here = std::env::current_dir()?.canonicalize()?;
        // With --plugin-use-manifest-generate-paths the copy starts further down than
        // ARGOCD_APP_SOURCE_PATH does.
        let is_copy = |folder: &&Path| {
            folder
                .parent()
                .is_some_and(|parent| parent.ends_with(COPIES_FOLDER))
        };
        if let Some(root) = here.ancestors().filter(is_copy).last() {
            return Ok(Self {
                root: root.to_owned(),
                folder: here.strip_prefix(root)?.to_string_lossy().into_owned(),
            });
        }
        let folder = variable("ARGOCD_APP_SOURCE_PATH").and_then(|path| join("", &path));
        // If the two do not agree, nothing above the application's folder can be vouched for.
        let folder = folder
            .filter(|folder| here.ends_with(folder))
            .unwrap_or_default();
        let root = here
            .ancestors()
            .nth(Path::new(&folder).components().count())
            .filter(|root| root.parent().is_some());
        Ok(Self {
            root: root
                .context("the application's folder is not inside a repository")?
                .to_owned(),
            folder,
        })
    }

    /// One file or folder, with nothing around it.
    pub fn at(path: &Path) -> Result<Self> {
        let root = path
            .canonicalize()
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self {
            root,
            folder: String::new(),
        })
    }

    /// A file by its path from the application's folder. Links are followed only within the
    /// repository.
    pub fn read(&self, path: &Path) -> Result<ValuesFile> {
        ensure!(path.is_relative(), outside(path));
        self.read_inside(path)
    }

    /// As [`Self::read`], but the path may be absolute.
    pub fn read_inside(&self, path: &Path) -> Result<ValuesFile> {
        let real = self
            .root
            .join(&self.folder)
            .join(path)
            .canonicalize()
            .ok()
            .with_context(|| outside(path))?;
        ensure!(
            real.starts_with(&self.root) && real.is_file(),
            outside(path)
        );
        Ok(ValuesFile {
            name: path.display().to_string(),
            ..read_values_file(&real)?
        })
    }

    pub fn read_all(&self, paths: &[String]) -> Result<Vec<ValuesFile>> {
        paths
            .iter()
            .map(|path| self.read(Path::new(path)))
            .collect()
    }
}

fn outside(path: &Path) -> String {
    format!(
        "{} is missing, or is outside the repository",
        path.display()
    )
}
