//! Files of an artifact as a temporary tree of links, so that kustomize sees what Flux would.
//! Nothing is copied, and plaintext is served through named pipes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::Result;
use document::{Map, SecretText, Value};
use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::checkout::Checkout;
use crate::manifests::KUSTOMIZATION_FILES;

/// An empty OpenAPI document, beside the artifact.
const NO_SCHEMAS: &str = "openapi.json";

pub(super) struct Mirror {
    /// Without links in it, as kustomize's messages have it.
    root: PathBuf,
    /// They end before their folder goes.
    pipes: Vec<Pipe>,
    _scratch: TempDir,
}

impl Mirror {
    pub fn of<'a>(checkout: &Checkout, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("flux-sops-").tempdir()?;
        let mirror = Self {
            root: scratch.path().canonicalize()?.join("artifact"),
            pipes: Vec::new(),
            _scratch: scratch,
        };
        for name in names {
            let original = std::path::absolute(checkout.path_of(name))?;
            symlink(original, mirror.vacate(name)?)?;
        }
        Ok(mirror)
    }

    /// The path for a file, in a folder that exists and with nothing in its place.
    fn vacate(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        Ok(path)
    }

    pub fn without_schemas(&self, kustomization: &Map) -> Result<Map> {
        let path = self.root.with_file_name(NO_SCHEMAS);
        fs::write(&path, r#"{"definitions": {}}"#)?;
        let mut fields = kustomization.clone();
        let openapi = serde_json::json!({"path": path});
        fields.insert("openapi".into(), Value::from(&openapi));
        Ok(fields)
    }

    /// Puts other content in the place of a file, without writing it to disk.
    pub fn replace(&mut self, name: &str, content: SecretText) -> Result<()> {
        let path = self.vacate(name)?;
        self.pipes.push(Pipe::serve(path, content)?);
        Ok(())
    }

    /// The path of a folder, less its kustomization.
    pub fn folder_to_build(&self, folder: &str) -> Result<PathBuf> {
        for file in KUSTOMIZATION_FILES {
            self.vacate(&format!("./{folder}/{file}"))?;
        }
        Ok(self.root.join(folder))
    }

    /// A message of kustomize's, with paths from the artifact's root.
    pub fn without_temporary_paths(&self, message: &str) -> String {
        let root = self.root.to_string_lossy();
        message
            .replace(&format!("{root}/"), "")
            .replace(&*root, ".")
    }
}

/// A named pipe that gives each reader the whole content, until it is dropped.
struct Pipe {
    path: PathBuf,
    is_closed: Arc<AtomicBool>,
    server: Option<JoinHandle<std::io::Result<()>>>,
}

impl Pipe {
    fn serve(path: PathBuf, content: SecretText) -> Result<Self> {
        make_pipe(&path)?;
        let is_closed = Arc::new(AtomicBool::new(false));
        let server = std::thread::spawn({
            let path = path.clone();
            let is_closed = is_closed.clone();
            move || {
                while !is_closed.load(Ordering::SeqCst) {
                    // This waits for a reader.
                    let mut writer = File::options().write(true).open(&path)?;
                    if is_closed.load(Ordering::SeqCst) {
                        break;
                    }
                    // A reader that has not yet seen the end would get the content twice from the
                    // same pipe, so the next one gets a new pipe.
                    let next = path.with_added_extension("next");
                    make_pipe(&next)?;
                    fs::rename(next, &path)?;
                    writer.write_all(content.expose().as_bytes())?;
                }
                Ok(())
            }
        });
        Ok(Self {
            path,
            is_closed,
            server: Some(server),
        })
    }
}

fn make_pipe(path: &Path) -> std::io::Result<()> {
    Ok(mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?)
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::SeqCst);
        // A last reader wakes the server.
        let reader = File::options()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(&self.path);
        if let (Ok(_), Some(server)) = (&reader, self.server.take()) {
            let _ = server.join();
        }
    }
}
