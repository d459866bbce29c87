//! `postRenderers` and `commonMetadata`. helm calls this program back for them, and the real
//! kustomize applies them.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use document::{Map, SecretBytes, SecretText, Value};
use release::helm::{Helm, Invocation};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::task::JoinHandle;
use values::mask::Mask;

use crate::Programs;
use crate::manifests::{Manifest, printed};
use crate::programs::kustomize::Kustomize;

/// The hidden command that helm runs.
pub const COMMAND: &str = "post-render";
/// The fields that it applies.
pub(crate) const FIELDS: [&str; 3] = [
    "spec.postRenderers",
    "spec.postRenderStrategy",
    "spec.commonMetadata",
];
/// Names the socket that hands out the steps. Patches can hold secrets, so the steps themselves
/// are in no environment, argument or file.
const SOCKET_VARIABLE: &str = "FLUX_SOPS_POST_RENDER_SOCKET";

/// A helm that post-renders for one release.
pub(crate) struct PostRenderingHelm {
    helm: Helm,
    server: Option<StepServer>,
}

impl PostRenderingHelm {
    pub async fn run(
        &self,
        run: &Invocation,
        values: &Map,
        mask: &Mask,
    ) -> Result<SecretBytes, values::Error> {
        let mut outcome = self.helm.run(run, Some(values), mask).await;
        // Helm 4 drops what a post-renderer prints.
        let cause = self.server.as_ref().and_then(|server| server.failure.get());
        if let (Err(error), Some(cause)) = (&mut outcome, cause) {
            error.message = format!("postRenderers: {}", mask.apply(cause));
        }
        outcome
    }
}

struct Plan {
    /// A kustomization for each.
    steps: Vec<Value>,
    spares_hooks: bool,
}

/// Hands the steps to each post-renderer that helm starts, until it is dropped.
struct StepServer {
    /// Only the user can enter this folder.
    folder: TempDir,
    socket: PathBuf,
    task: JoinHandle<()>,
    /// Why a post-renderer has failed.
    failure: Arc<OnceLock<String>>,
}

impl StepServer {
    fn start(plan: Plan) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let socket = folder.path().join("steps");
        let listener = UnixListener::bind(&socket)
            .context("cannot create a socket for the post-renderers; set TMPDIR to a folder with a short path")?;
        let text = document::emit::json(&Map::from([
            ("steps".to_owned(), Value::List(plan.steps)),
            ("sparesHooks".to_owned(), Value::Bool(plan.spares_hooks)),
        ]));
        let failure = Arc::new(OnceLock::new());
        let reported = failure.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                // A post-renderer that gets only a part cannot parse it, and fails.
                let _ = stream.write_all(text.expose().as_bytes()).await;
                let _ = stream.shutdown().await;
                let mut cause = String::new();
                if stream
                    .read_to_string(&mut cause)
                    .await
                    .is_ok_and(|length| length > 0)
                {
                    let _ = reported.set(cause);
                }
            }
        });
        Ok(Self {
            folder,
            socket,
            task,
            failure,
        })
    }
}

impl Drop for StepServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The other end of a [`StepServer`].
fn receive_plan(server: &mut UnixStream) -> Result<Plan> {
    let mut text = Vec::new();
    server.read_to_end(&mut text)?;
    let message = document::parse_first_document(&text).unwrap_or_default();
    let steps = message
        .get("steps")
        .and_then(Value::as_list)
        .context("the post-renderers cannot be read")?;
    Ok(Plan {
        steps: steps.to_vec(),
        spares_hooks: message.get("sparesHooks") == Some(&Value::Bool(true)),
    })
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
            server: None,
        });
    }
    let program = std::env::current_exe()?;
    let server = StepServer::start(Plan {
        steps,
        spares_hooks: release.text(&["spec", "postRenderStrategy"]) == Some("nohooks"),
    })?;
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
        server: Some(server),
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
pub async fn apply(manifests: SecretBytes, kustomize: Option<PathBuf>) -> Result<SecretBytes> {
    let socket =
        std::env::var_os(SOCKET_VARIABLE).context("this command is only for helm to run")?;
    let mut server = UnixStream::connect(socket)?;
    let outcome = run_plan(receive_plan(&mut server)?, manifests, kustomize).await;
    if let Err(failure) = &outcome {
        write!(server, "{failure:#}")?;
    }
    outcome
}

async fn run_plan(
    plan: Plan,
    manifests: SecretBytes,
    kustomize: Option<PathBuf>,
) -> Result<SecretBytes> {
    let kustomize = Kustomize::find(kustomize.as_deref())?;
    if !plan.spares_hooks {
        return run_steps(plan.steps, manifests, &kustomize).await;
    }
    let rendered = SecretText::from_bytes_lossy(manifests.expose());
    let (hooks, others): (Vec<String>, Vec<String>) = printed::documents(rendered.expose())
        .into_iter()
        .partition(|text| is_hook(text));
    let others = others.join("---\n").into_bytes().into();
    let changed = run_steps(plan.steps, others, &kustomize).await?;
    let mut all = vec![String::from_utf8_lossy(changed.expose()).into_owned()];
    all.extend(hooks);
    Ok(all.join("---\n").into_bytes().into())
}

fn is_hook(text: &str) -> bool {
    let hook = ["metadata", "annotations", "helm.sh/hook"];
    printed::parse(text).is_some_and(|object| object.value(&hook).is_some())
}

async fn run_steps(
    steps: Vec<Value>,
    mut manifests: SecretBytes,
    kustomize: &Kustomize,
) -> Result<SecretBytes> {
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
