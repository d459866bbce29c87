//! `postRenderers` and `commonMetadata`. helm calls this program back for them, and the real kustomize applies them.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use document::{Map, SecretBytes, Value};
use rustix::io::{FdFlags, fcntl_setfd};
use serde_json::json;
use tempfile::TempDir;
use values::helm::{Helm, Invocation};

use crate::Programs;
use crate::kustomize::Kustomize;
use crate::manifests::Manifest;

/// The hidden command that helm runs.
pub const COMMAND: &str = "post-render";
/// The fields that it applies.
pub(crate) const FIELDS: [&str; 2] = ["spec.postRenderers", "spec.commonMetadata"];
/// Patches can hold secrets, so they are passed in the environment and not in arguments or files.
const STEPS_VARIABLE: &str = "FLUX_SOPS_POST_RENDERERS";

/// A helm that post-renders for one release.
pub(crate) struct PostRenderingHelm {
    pub helm: Helm,
    _plugins: Option<TempDir>,
}

/// A kustomization for each step, in helm-controller's order.
fn steps(release: &Manifest) -> Vec<Value> {
    let mut steps: Vec<Value> =
        release.list(&["spec", "postRenderers"]).iter().filter_map(|step| step.get("kustomize")).cloned().collect();
    for (part, kind) in [("labels", "LabelTransformer"), ("annotations", "AnnotationsTransformer")] {
        if let Some(pairs) = release.value(&["spec", "commonMetadata", part]) {
            let field = json!({"path": format!("metadata/{part}"), "create": true});
            let transformer = json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": part}, part: pairs.expose_json(), "fieldSpecs": [field]});
            steps.push(Value::from(&json!({"transformers": [transformer.to_string()]})));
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
        return Ok(PostRenderingHelm { helm: helm.clone(), _plugins: None });
    }
    let program = std::env::current_exe()?;
    let text = document::emit::json(&Map::from([("steps".to_owned(), Value::List(steps))]));
    let mut variables: Vec<(OsString, OsString)> = vec![(STEPS_VARIABLE.into(), text.expose().into())];
    variables.extend(programs.kustomize.clone().map(|program| ("FLUX_SOPS_KUSTOMIZE".into(), program.into())));
    if helm.major_version < 4 {
        run.flag("post-renderer", program.display()).flag("post-renderer-args", COMMAND);
        return Ok(PostRenderingHelm { helm: helm.with_variables(variables), _plugins: None });
    }
    // Helm 4 takes only a plugin.
    let plugins = tempfile::tempdir()?;
    let plugin = json!({
        "apiVersion": "v1", "type": "postrenderer/v1", "name": "flux-sops", "version": env!("CARGO_PKG_VERSION"), "runtime": "subprocess",
        "runtimeConfig": {"platformCommand": [{"command": "${HELM_PLUGIN_DIR}/run", "args": [COMMAND]}]},
    });
    std::fs::create_dir(plugins.path().join("flux-sops"))?;
    std::fs::write(plugins.path().join("flux-sops/plugin.yaml"), plugin.to_string())?;
    std::os::unix::fs::symlink(program, plugins.path().join("flux-sops/run"))?;
    variables.push(("HELM_PLUGINS".into(), plugins.path().into()));
    run.flag("post-renderer", "flux-sops");
    Ok(PostRenderingHelm { helm: helm.with_variables(variables), _plugins: Some(plugins) })
}

/// Applies the steps in the environment to what helm has rendered.
pub async fn apply(mut manifests: SecretBytes, kustomize: Option<PathBuf>) -> Result<SecretBytes> {
    let text = std::env::var(STEPS_VARIABLE).ok().context("this command is only for helm to run")?;
    let settings = document::parse_first_document(text.as_bytes()).ok().context("the post-renderers cannot be read")?;
    let kustomize = Kustomize::find(kustomize.as_deref())?;
    for step in settings.get("steps").and_then(Value::as_list).unwrap_or_default() {
        let (reader, mut writer) = std::io::pipe()?;
        // kustomize inherits the pipe, and reads the manifests from it.
        fcntl_setfd(&reader, FdFlags::empty())?;
        let mut kustomization = step.as_map().cloned().unwrap_or_default();
        kustomization.insert("resources".into(), Value::from(&json!([format!("/dev/fd/{}", reader.as_raw_fd())])));
        kustomization.insert("sortOptions".into(), Value::from(&json!({"order": "fifo"})));
        std::thread::spawn(move || writer.write_all(manifests.expose()));
        manifests = kustomize.build(tempfile::tempdir()?.path(), &kustomization).await?;
    }
    Ok(manifests)
}
