//! An artifact as a temporary tree of links, so that kustomize sees what Flux would, and nothing is
//! copied.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use document::{Map, Value};
use tempfile::TempDir;

use crate::checkout::Checkout;
use crate::manifests::KUSTOMIZATION_FILES;

/// An empty OpenAPI document, beside the artifact.
const NO_SCHEMAS: &str = "openapi.json";

pub(super) struct Mirror {
    /// Without links in it, as kustomize's messages have it.
    root: PathBuf,
    _scratch: TempDir,
}

impl Mirror {
    pub fn of(checkout: &Checkout) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("flux-sops-").tempdir()?;
        let root = scratch.path().canonicalize()?.join("artifact");
        fs::create_dir(&root)?;
        fs::write(root.with_file_name(NO_SCHEMAS), r#"{"definitions": {}}"#)?;
        let mut last_folder = "";
        for name in checkout.names_under("") {
            let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
            if folder != last_folder {
                fs::create_dir_all(root.join(folder))?;
                last_folder = folder;
            }
            symlink(
                std::path::absolute(checkout.path_of(name))?,
                root.join(name),
            )?;
        }
        Ok(Self {
            root,
            _scratch: scratch,
        })
    }

    pub fn without_schemas(&self, kustomization: &Map) -> Map {
        let openapi =
            Value::from(&serde_json::json!({"path": self.root.with_file_name(NO_SCHEMAS)}));
        kustomization
            .clone()
            .into_iter()
            .chain([("openapi".to_owned(), openapi)])
            .collect()
    }

    /// Puts other content in the place of a link.
    pub fn replace(&self, name: &str, content: &Map) -> Result<()> {
        fs::remove_file(self.root.join(name))?;
        Ok(fs::write(
            self.root.join(name),
            document::emit::yaml(content).expose(),
        )?)
    }

    /// A folder beside this one, with all that it holds but its kustomization. Relative paths lead
    /// to the same files.
    pub fn twin_of(&self, folder: &str) -> Result<TempDir> {
        let original = self.root.join(folder);
        let twin = tempfile::Builder::new()
            .prefix(".flux-sops-")
            .tempdir_in(original.parent().unwrap_or(&self.root))?;
        for entry in fs::read_dir(&original)? {
            let name = entry?.file_name();
            if !KUSTOMIZATION_FILES.iter().any(|known| name == *known) {
                symlink(original.join(&name), twin.path().join(&name))?;
            }
        }
        Ok(twin)
    }

    /// A message of kustomize's, with paths from the artifact's root.
    pub fn without_temporary_paths(&self, message: &str, twin: &TempDir, folder: &str) -> String {
        let message = message.replace(
            &*twin.path().to_string_lossy(),
            if folder.is_empty() { "." } else { folder },
        );
        message.replace(&format!("{}/", self.root.display()), "")
    }
}
