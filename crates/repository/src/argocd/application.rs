//! What Argo CD tells a plugin. Parameters are data from whoever may edit the Application, and are checked as such.
//! `ARGOCD_ENV_*` is never read, so an Application cannot change the sidecar's settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use values::checkout::join;
use values::pipeline::ValuesFile;

use crate::manifests::read_values_file;

/// Argo CD unpacks each copy of a repository into a folder under this one.
const COPIES_FOLDER: &str = "_cmp_server";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameter {
    name: String,
    string: Option<String>,
    array: Option<Vec<String>>,
}

#[derive(Default, PartialEq, Eq)]
pub struct Parameters {
    pub plain_files: Vec<String>,
    pub encrypted_files: Vec<String>,
    pub reference_files: Vec<String>,
    pub release_name: Option<String>,
}

impl Parameters {
    pub fn from_environment() -> Result<Self> {
        let given =
            serde_json::from_str::<Option<Vec<Parameter>>>(&variable("ARGOCD_APP_PARAMETERS").unwrap_or("null".into()));
        let mut parameters = Self::default();
        for Parameter { name, string, array } in
            given.ok().context("each plugin parameter must have a name, and a string or an array")?.unwrap_or_default()
        {
            let mut texts = string.into_iter().filter(|text| !text.is_empty()).chain(array.unwrap_or_default());
            match name.as_str() {
                "valuesFiles" => parameters.plain_files.extend(texts),
                "valuesFilesEncrypted" => parameters.encrypted_files.extend(texts),
                "valuesReferences" => parameters.reference_files.extend(texts),
                "releaseName" => parameters.release_name = texts.next(),
                _ => bail!(
                    "unknown parameter {name:?}; there are valuesFiles, valuesFilesEncrypted, valuesReferences and releaseName"
                ),
            }
        }
        Ok(parameters)
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_chart() -> bool {
    Path::new("Chart.yaml").exists()
}

/// For helm and kustomize.
pub fn environment_without_credentials() -> Vec<(OsString, OsString)> {
    const KEPT: [&str; 5] = ["PATH", "HOME", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];
    let is_kept = |name: &str| KEPT.contains(&name) || name.to_lowercase().ends_with("_proxy");
    std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_kept)).collect()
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
        // With --plugin-use-manifest-generate-paths the copy starts further down than ARGOCD_APP_SOURCE_PATH does.
        let is_copy = |folder: &&Path| folder.parent().is_some_and(|parent| parent.ends_with(COPIES_FOLDER));
        if let Some(root) = here.ancestors().filter(is_copy).last() {
            return Ok(Self { root: root.to_owned(), folder: here.strip_prefix(root)?.to_string_lossy().into_owned() });
        }
        let folder = variable("ARGOCD_APP_SOURCE_PATH").and_then(|path| join("", &path));
        // If the two do not agree, nothing above the application's folder can be vouched for.
        let folder = folder.filter(|folder| here.ends_with(folder)).unwrap_or_default();
        let root = here.ancestors().nth(Path::new(&folder).components().count()).filter(|root| root.parent().is_some());
        Ok(Self { root: root.context("the application's folder is not inside a repository")?.to_owned(), folder })
    }

    /// One file or folder, with nothing around it.
    pub fn at(path: &Path) -> Result<Self> {
        let root = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { root, folder: String::new() })
    }

    /// A file by its path from the application's folder. Links are followed only within the repository.
    pub fn read(&self, path: &Path) -> Result<ValuesFile> {
        ensure!(path.is_relative(), outside(path));
        self.read_inside(path)
    }

    /// The same, but the path may be absolute.
    pub fn read_inside(&self, path: &Path) -> Result<ValuesFile> {
        let real = self.root.join(&self.folder).join(path).canonicalize().ok().with_context(|| outside(path))?;
        ensure!(real.starts_with(&self.root) && real.is_file(), outside(path));
        Ok(ValuesFile { name: path.display().to_string(), ..read_values_file(&real)? })
    }

    pub fn read_all(&self, paths: &[String]) -> Result<Vec<ValuesFile>> {
        paths.iter().map(|path| self.read(Path::new(path))).collect()
    }
}

fn outside(path: &Path) -> String {
    format!("{} is missing, or is outside the repository", path.display())
}
