//! `setup`: adds flux-sops to the folder that Flux installs itself from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use document::{Map, Value};
use serde_json::json;

use crate::manifests::line_edits::{Edits, Lines};
use crate::manifests::origin::descend;
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest, read_values_file};

/// The chart, rendered by `make generate` for the namespace `flux-system`.
const MANIFESTS: &str = include_str!("../../../deploy/manifests.yaml");
const FOLDER: &str = "flux-sops";
const USUAL_NAMESPACE: &str = "flux-system";
const POLICY_FILE: &str = "mutating-policy.yaml";
/// Flux's flags that ours must match on a multi-tenant cluster.
const LOCKDOWN_FLAGS: [&str; 4] = [
    "no-cross-namespace-refs",
    "default-service-account",
    "default-decryption-service-account",
    "watch-all-namespaces",
];

pub struct SetupOptions {
    pub folder: PathBuf,
    pub image: String,
    /// The version in which the cluster serves MutatingAdmissionPolicy. Once given, it is kept.
    pub mutating_policy: Option<String>,
}

/// How Flux gets its CRDs, and so our patch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Bootstrap,
    Operator,
    Install,
}

pub struct Setup {
    pub route: Route,
    /// Empty if nothing was new.
    pub written: Vec<PathBuf>,
}

pub fn setup(options: &SetupOptions) -> Result<Setup> {
    let inner = options.folder.join(USUAL_NAMESPACE);
    let folder = if inner.is_dir() { &inner } else { &options.folder };
    let own = folder.join(FOLDER);
    let files: Vec<PathBuf> = manifests::files_in(folder)?
        .into_iter()
        .filter(|file| !file.parent().is_some_and(|parent| parent.ends_with(FOLDER)))
        .collect();
    let found: Vec<Manifest> =
        files.iter().filter_map(|file| manifests::parse(&read_values_file(file).ok()?).ok()).flatten().collect();
    let of_kind = |kind: &str| found.iter().find(|manifest| manifest.kind() == kind);
    let has_crd = found.iter().any(|manifest| manifest.name() == api::names::HELM_RELEASE_CRD);
    let route = match (has_crd, of_kind("FluxInstance")) {
        (true, _) => Route::Bootstrap,
        (false, Some(_)) => Route::Operator,
        (false, None) => Route::Install,
    };
    let flux = found.iter().find(|manifest| {
        manifest.kind() == "FluxInstance" || (manifest.kind() == "Deployment" && manifest.name() == "helm-controller")
    });
    let namespace = flux.and_then(|manifest| manifest.text(&["metadata", "namespace"])).unwrap_or(USUAL_NAMESPACE);
    ensure!(
        namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
        "{namespace:?} is no namespace's name"
    );

    let (policy, manifests): (Vec<&str>, Vec<&str>) =
        MANIFESTS.split("---\n").partition(|text| text.contains("\nkind: MutatingAdmissionPolicy"));
    let mut wanted =
        BTreeMap::from([(own.join("manifests.yaml"), manifests.join("---\n").replace(USUAL_NAMESPACE, namespace))]);
    let version = options.mutating_policy.clone().or_else(|| policy_version(&own.join(POLICY_FILE)));
    if let Some(version) = &version {
        wanted
            .insert(own.join(POLICY_FILE), policy.join("---\n").replace("k8s.io/v1\n", &format!("k8s.io/{version}\n")));
    }
    wanted.insert(
        own.join("kustomization.yaml"),
        kustomization(route, &options.image, &lockdown_flags(&found), version.is_some()),
    );
    match KUSTOMIZATION_FILES.iter().map(|name| folder.join(name)).find(|file| file.exists()) {
        Some(file) => {
            _ = wanted.insert(
                file.clone(),
                with_our_folder(&file, if route == Route::Bootstrap { "components" } else { "resources" })?,
            )
        }
        None if route == Route::Bootstrap => {
            bail!("{} has no kustomization.yaml; give the folder that `flux bootstrap` wrote", folder.display())
        }
        None => {}
    }

    wanted.retain(|path, text| std::fs::read_to_string(path).ok().as_ref() != Some(text));
    std::fs::create_dir_all(&own)?;
    for (path, text) in &wanted {
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Setup { route, written: wanted.into_keys().collect() })
}

fn policy_version(file: &Path) -> Option<String> {
    let policy = manifests::parse(&read_values_file(file).ok()?).ok()?.pop()?;
    Some(policy.text(&["apiVersion"])?.rsplit('/').next()?.to_owned())
}

/// From Flux's Deployments, from the patches on them, and from a FluxInstance.
fn lockdown_flags(found: &[Manifest]) -> Vec<String> {
    let mut flags = BTreeMap::new();
    for manifest in found
        .iter()
        .filter(|manifest| manifest.kind() == "FluxInstance" && manifest.is_true(&["spec", "cluster", "multitenant"]))
    {
        let account = manifest.text(&["spec", "cluster", "tenantDefaultServiceAccount"]).unwrap_or("default");
        flags.extend([(LOCKDOWN_FLAGS[0], "true".to_owned()), (LOCKDOWN_FLAGS[1], account.to_owned())]);
    }
    // A patch overrides what the generated file has.
    let (generated, patches): (Vec<_>, Vec<_>) =
        found.iter().partition(|manifest| manifest.file.name.ends_with("gotk-components.yaml"));
    for manifest in
        generated.into_iter().chain(patches).filter(|manifest| manifest.kind() != "CustomResourceDefinition")
    {
        document::leaves::for_each_leaf(&manifest.fields, &mut |_, leaf| {
            let code =
                leaf.expose_str().unwrap_or_default().lines().map(|line| line.split('#').next().unwrap_or_default());
            for word in code
                .flat_map(|line| line.split([' ', '"', '\'', ',', '}', ']']))
                .filter_map(|word| word.strip_prefix("--"))
            {
                let (name, value) = word.split_once('=').unwrap_or((word, "true"));
                flags.extend(
                    LOCKDOWN_FLAGS.into_iter().find(|known| *known == name).map(|name| (name, value.to_owned())),
                );
            }
        });
    }
    let is_default = |name: &str, value: &str| {
        (name, value) == (LOCKDOWN_FLAGS[3], "true") || (name, value) == (LOCKDOWN_FLAGS[0], "false")
    };
    flags
        .into_iter()
        .filter(|(name, value)| !is_default(name, value))
        .map(|(name, value)| format!("--{name}={value}"))
        .collect()
}

fn kustomization(route: Route, image: &str, flags: &[String], has_policy: bool) -> String {
    const CONTAINER: &str = "/spec/template/spec/containers/0";
    let mut operations = vec![json!({"op": "replace", "path": format!("{CONTAINER}/image"), "value": image})];
    operations
        .extend(flags.iter().map(|flag| json!({"op": "add", "path": format!("{CONTAINER}/args/-"), "value": flag})));
    let (version, kind) =
        if route == Route::Bootstrap { ("v1alpha1", "Component") } else { ("v1beta1", "Kustomization") };
    let mut text = format!(
        "# Generated by `flux-sops setup`, which rewrites this folder. Patch it from the kustomization above.\n\
         apiVersion: kustomize.config.k8s.io/{version}\nkind: {kind}\nresources: [manifests.yaml{}]\npatches:\n",
        if has_policy { format!(", {POLICY_FILE}") } else { String::new() }
    );
    text += &patch_entry("Deployment", FOLDER, &operations.into());
    if route == Route::Bootstrap {
        let patch = api::crd::patch(api::crd::PatchOptions { require_reference: true });
        text += &patch_entry("CustomResourceDefinition", api::names::HELM_RELEASE_CRD, &patch);
    }
    text
}

/// An item of a kustomization's `patches`.
pub fn patch_entry(kind: &str, name: &str, operations: &serde_json::Value) -> String {
    let operations = document::emit::yaml(&Map::from([("operations".to_owned(), Value::from(operations))]));
    let indented: String = operations.expose().lines().skip(1).map(|line| format!("    {line}\n")).collect();
    format!("  - target:\n      kind: {kind}\n      name: {name}\n    patch: |\n{indented}")
}

/// The text of a kustomization that lists our folder under `field`.
fn with_our_folder(file: &Path, field: &str) -> Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| format!("{} cannot be read as UTF-8", file.display()))?;
    let read = |text: &str| {
        manifests::parse(&values::pipeline::ValuesFile {
            name: file.display().to_string(),
            content: text.as_bytes().to_vec().into(),
        })
    };
    let is_listed = |kustomization: &Manifest| {
        kustomization
            .list(&[field])
            .iter()
            .filter_map(Value::expose_str)
            .any(|path| path.trim_start_matches("./").trim_end_matches('/') == FOLDER)
    };
    let kustomization = read(&text)?.pop().with_context(|| format!("{} is empty", file.display()))?;
    if is_listed(&kustomization) {
        return Ok(text);
    }
    let lines = Lines::new(&text);
    let mut edits = Edits::default();
    match descend(&kustomization.node, &[field]).map(|(list, line)| (list.items().next(), line)) {
        Err(_) => edits.append(vec![format!("{field}:"), format!("  - {FOLDER}")]),
        Ok((first, line)) if lines.get(line).contains('[') => {
            edits.replace(
                line,
                lines.get(line).replacen('[', &format!("[{FOLDER}{}", if first.is_some() { ", " } else { "" }), 1),
            );
        }
        Ok((first, line)) => {
            let indent = first.and_then(|item| lines.indent_if_starts_with(item.line, "- ")).unwrap_or(2);
            edits.replace(
                line,
                format!(
                    "{}{}{:indent$}- {FOLDER}",
                    lines.get(line),
                    if text.contains("\r\n") { "\r\n" } else { "\n" },
                    ""
                ),
            );
        }
    }
    let edited = edits.apply(&text);
    ensure!(
        read(&edited).is_ok_and(|all| all.iter().all(is_listed)),
        "cannot edit {}; add {FOLDER} to its {field} yourself, and run this again",
        file.display()
    );
    Ok(edited)
}
