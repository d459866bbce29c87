//! Decides what each file must hold, and writes those that differ.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use document::Value;

use super::build::build_with;
use super::flux::{FOLDER, Flux, Route, USUAL_NAMESPACE};
use super::health::health_check;
use super::listing::{lists_our_folder, with_our_folder};
use super::own_folder::{Choices, OwnFolder};
use crate::manifests::{KUSTOMIZATION_FILES, Manifest};
use crate::programs::kustomize::Kustomize;

pub struct SetupOptions {
    pub folder: PathBuf,
    pub image: String,
    /// The version in which the cluster serves MutatingAdmissionPolicy. Once given, it is kept.
    pub mutating_policy: Option<String>,
    /// Leave Flux's CRD as it is. Once given, it is kept.
    pub no_crd_patch: bool,
    pub kustomize: Option<PathBuf>,
}

pub struct Setup {
    pub route: Route,
    pub patches_crd: bool,
    /// Whether Flux will show that no replica runs.
    pub has_health_check: bool,
    /// Empty if nothing was new.
    pub written: Vec<PathBuf>,
}

pub async fn setup(options: &SetupOptions) -> Result<Setup> {
    let inner = options.folder.join(USUAL_NAMESPACE);
    let folder = if inner.is_dir() {
        &inner
    } else {
        &options.folder
    };
    let own = folder.join(FOLDER);
    let kustomize = &Kustomize::find(options.kustomize.as_deref())?;
    let built = build_with(folder, &without_ours(folder)?, kustomize).await;
    let flux = Flux::of(built.context("Flux's folder does not build; mend that first")?)?;
    let choices = choose(options, &own, flux.route)?;
    let health_check = health_check(&flux, folder);

    let own_folder = OwnFolder {
        flux: &flux,
        image: &options.image,
        choices: &choices,
        health_check: health_check.as_deref(),
    };
    let ours = own_folder.files().into_iter();
    let mut drafts: BTreeMap<PathBuf, String> = ours
        .map(|(name, text)| (Path::new(FOLDER).join(name), text))
        .collect();
    drafts.extend(users_kustomization(folder, flux.route)?);
    let built = build_with(folder, &drafts, kustomize).await;
    require_sound_deployment(
        &built.context("nothing was written, as the folder would not build")?,
    )?;

    let with_path = |(name, text)| (folder.join::<PathBuf>(name), text);
    let mut wanted: BTreeMap<PathBuf, String> = drafts.into_iter().map(with_path).collect();
    wanted.retain(|path, text| std::fs::read_to_string(path).ok().as_ref() != Some(text));
    for (path, text) in &wanted {
        write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Setup {
        route: flux.route,
        patches_crd: choices.patches_crd,
        has_health_check: health_check.is_some(),
        written: wanted.into_keys().collect(),
    })
}

fn kustomization_file(folder: &Path) -> Option<&'static str> {
    KUSTOMIZATION_FILES
        .into_iter()
        .find(|name| folder.join(name).exists())
}

/// An empty kustomization in the place of ours, which may be listed and be missing or out of date.
fn without_ours(folder: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let is_component = match kustomization_file(folder) {
        Some(name) => lists_our_folder(&folder.join(name), "components")?,
        None => false,
    };
    let empty = if is_component {
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: []}"
    } else {
        "{resources: []}"
    };
    Ok([(
        Path::new(FOLDER).join(KUSTOMIZATION_FILES[0]),
        empty.to_owned(),
    )]
    .into())
}

/// A patch on every Deployment reaches ours too. An invalid one would stop the Kustomization that
/// applies Flux itself.
fn require_sound_deployment(built: &[Manifest]) -> Result<()> {
    let mut deployments = built.iter().filter(|one| one.kind() == "Deployment");
    let ours = deployments.find(|one| one.name() == api::names::MANAGER);
    let containers = ours.map_or(&[][..], |one| {
        one.list(&["spec", "template", "spec", "containers"])
    });
    let runs_us = |container: &Value| {
        let arguments = container
            .get("args")
            .and_then(Value::as_list)
            .unwrap_or_default();
        arguments.first().and_then(Value::expose_str) == Some("controller")
    };
    ensure!(
        containers.iter().any(runs_us)
            && containers
                .iter()
                .all(|container| container.get("image").is_some()),
        "nothing was written: a patch or a prefix in the folder would break the Deployment flux-sops; aim it at \
         `labelSelector: app.kubernetes.io/name!=flux-sops`"
    );
    Ok(())
}

/// What is asked for now, and what an earlier run was asked for.
fn choose(options: &SetupOptions, own: &Path, route: Route) -> Result<Choices> {
    let earlier = Choices::read(own);
    let patched_earlier = earlier.as_ref().map(|earlier| earlier.patches_crd);
    if options.no_crd_patch && patched_earlier == Some(true) && route == Route::Bootstrap {
        bail!(
            "{} has the CRD patch, and without it every HelmRelease would lose our fields; uninstall flux-sops \
             first, or delete that folder if it was never applied",
            own.display()
        );
    }
    let patches_crd = !options.no_crd_patch && patched_earlier != Some(false);
    if options.mutating_policy.is_some() && !patches_crd {
        bail!(
            "without the CRD patch no policy adds our valuesFrom entry; leave out --mutating-policy, and write the entry in Git"
        );
    }
    let earlier_policy = earlier.and_then(|earlier| earlier.mutating_policy);
    Ok(Choices {
        mutating_policy: options.mutating_policy.clone().or(earlier_policy),
        patches_crd,
    })
}

/// With our folder listed. Where there is none, Flux finds our folder by itself.
fn users_kustomization(folder: &Path, route: Route) -> Result<Option<(PathBuf, String)>> {
    let Some(name) = kustomization_file(folder) else {
        if route == Route::Bootstrap {
            bail!(
                "{} has no kustomization.yaml; give the folder that `flux bootstrap` wrote",
                folder.display()
            );
        }
        return Ok(None);
    };
    let field = if route == Route::Bootstrap {
        "components"
    } else {
        "resources"
    };
    let text = with_our_folder(&folder.join(name), field)?;
    Ok(Some((name.into(), text)))
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::write(path, text)
}
