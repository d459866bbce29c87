//! `postRenderers` and `commonMetadata`. helm calls this program back for them, and the real
//! kustomize applies them.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use document::{Map, SecretBytes, Value};
use release::helm::{Helm, Invocation};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixListener;
use tokio::task::JoinHandle;

use crate::Programs;
use crate::manifests::Manifest;
use crate::programs::kustomize::Kustomize;

/// The hidden command that helm runs.
pub const COMMAND: &str = "post-render";
/// The fields that it applies.
pub(crate) const FIELDS: [&str; 2] = ["spec.postRenderers", "spec.commonMetadata"];
/// Names the socket that hands out the steps. Patches can hold secrets, so the steps themselves
/// are in no environment, argument or file.
const SOCKET_VARIABLE: &str = "FLUX_SOPS_POST_RENDER_SOCKET";

/// A helm that post-renders for one release.
pub(crate) struct PostRenderingHelm {
    pub helm: Helm,
    _server: Option<StepServer>,
}

/// Hands the steps to each post-renderer that helm starts, until it is dropped.
struct StepServer {
    /// Only the user can enter this folder.
    folder: TempDir,
    socket: PathBuf,
    task: JoinHandle<()>,
}

impl StepServer {
    fn start(steps: Vec<Value>) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let socket = folder.path().join("steps");
        let listener = UnixListener::bind(&socket)
            .context("cannot create a socket for the post-renderers; set TMPDIR to a folder with a short path")?;
        let text = document::emit::json(&Map::from([("steps".to_owned(), Value::List(steps))]));
        let task = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                // A post-renderer that gets only a part cannot parse it, and fails.
                let _ = stream.write_all(text.expose().as_bytes()).await;
            }
        });
        Ok(Self {
            folder,
            socket,
            task,
        })
    }
}

impl Drop for StepServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The other end of a [`StepServer`].
fn receive_steps() -> Result<Vec<Value>> {
    let socket =
        std::env::var_os(SOCKET_VARIABLE).context("this command is only for helm to run")?;
    let mut text = Vec::new();
    UnixStream::connect(socket)?.read_to_end(&mut text)?;
    let message = document::parse_first_document(&text).unwrap_or_default();
    let steps = message
        .get("steps")
        .and_then(Value::as_list)
        .context("the post-renderers cannot be read")?;
    Ok(steps.to_vec())
}

/// A kustomization for each step, in helm-controller's order.
fn steps(release: &Manifest) -> Vec<Value> {
    let mut steps: Vec<Value> = release
        .list(&["spec", "postRenderers"])
        .iter()
        .filter_map(|step| step.get("kustomize"))
        .cloned()
        .collect();
    for (part, kind) in [
        ("labels", "LabelTransformer"),
        ("annotations", "AnnotationsTransformer"),
    ] {
        if let Some(pairs) = release.value(&["spec", "commonMetadata", part]) {
            let field = json!({"path": format!("metadata/{part}"), "create": true});
            let transformer = json!({
                "apiVersion": "builtin",
                "kind": kind,
                "metadata": {"name": part},
                part: pairs.expose_json(),
                "fieldSpecs": [field],
            });
            steps.push(Value::from(
                &json!({"transformers": [transformer.to_string()]}),
            ));
        }
    }
    steps
}

/// Adds the flags to `run`, if the release has something to apply.
pub(crate) fn attach(
    helm: &Helm,
    run: &mut Invocation,
    release: &Manifest,
    programs: &Programs,
) -> Result<PostRenderingHelm> {
    let steps = steps(release);
    if steps.is_empty() {
        return Ok(PostRenderingHelm {
            helm: helm.clone(),
            _server: None,
        });
    }
    let program = std::env::current_exe()?;
    let server = StepServer::start(steps)?;
    let mut variables: Vec<(OsString, OsString)> =
        vec![(SOCKET_VARIABLE.into(), server.socket.clone().into())];
    if let Some(kustomize) = &programs.kustomize {
        variables.push(("FLUX_SOPS_KUSTOMIZE".into(), kustomize.into()));
    }
    if helm.major_version < 4 {
        run.flag("post-renderer", program.display())
            .flag("post-renderer-args", COMMAND);
    } else {
        // Helm 4 takes only a plugin.
        let plugins = server.folder.path().join("plugins");
        write_plugin(&plugins.join("flux-sops"), &program)?;
        variables.push(("HELM_PLUGINS".into(), plugins.into()));
        run.flag("post-renderer", "flux-sops");
    }
    Ok(PostRenderingHelm {
        helm: helm.with_variables(variables),
        _server: Some(server),
    })
}

fn write_plugin(folder: &Path, program: &Path) -> std::io::Result<()> {
    let plugin = json!({
        "apiVersion": "v1",
        "type": "postrenderer/v1",
        "name": "flux-sops",
        "version": env!("CARGO_PKG_VERSION"),
        "runtime": "subprocess",
        "runtimeConfig": {
            "platformCommand": [{"command": "${HELM_PLUGIN_DIR}/run", "args": [COMMAND]}],
        },
    });
    std::fs::create_dir_all(folder)?;
    std::fs::write(folder.join("plugin.yaml"), plugin.to_string())?;
    std::os::unix::fs::symlink(program, folder.join("run"))
}

/// Applies the release's steps to what helm has rendered.
pub async fn apply(mut manifests: SecretBytes, kustomize: Option<PathBuf>) -> Result<SecretBytes> {
    let steps = receive_steps()?;
    let kustomize = Kustomize::find(kustomize.as_deref())?;
    for step in steps {
        let (reader, mut writer) = std::io::pipe()?;
        // kustomize inherits the pipe, and reads the manifests from it.
        fcntl_setfd(&reader, FdFlags::empty())?;
        let mut kustomization = step.as_map().cloned().unwrap_or_default();
        kustomization.insert(
            "resources".into(),
            Value::from(&json!([format!("/dev/fd/{}", reader.as_raw_fd())])),
        );
        kustomization.insert("sortOptions".into(), Value::from(&json!({"order": "fifo"})));
        std::thread::spawn(move || writer.write_all(manifests.expose()));
        manifests = kustomize
            .build(tempfile::tempdir()?.path(), &kustomization)
            .await?;
    }
    Ok(manifests)
}
