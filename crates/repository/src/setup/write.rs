//! Decides what each file must hold, and writes those that differ.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::flux::{FOLDER, Flux, Route, USUAL_NAMESPACE};
use super::health::health_check;
use super::listing::with_our_folder;
use super::own_folder::{Choices, OwnFolder};
use crate::manifests::KUSTOMIZATION_FILES;

pub struct SetupOptions {
    pub folder: PathBuf,
    pub image: String,
    /// The version in which the cluster serves MutatingAdmissionPolicy. Once given, it is kept.
    pub mutating_policy: Option<String>,
    /// Leave Flux's CRD as it is. Once given, it is kept.
    pub no_crd_patch: bool,
}

pub struct Setup {
    pub route: Route,
    pub patches_crd: bool,
    /// Whether Flux will show that no replica runs.
    pub has_health_check: bool,
    /// Empty if nothing was new.
    pub written: Vec<PathBuf>,
}

pub fn setup(options: &SetupOptions) -> Result<Setup> {
    let inner = options.folder.join(USUAL_NAMESPACE);
    let folder = if inner.is_dir() {
        &inner
    } else {
        &options.folder
    };
    let own = folder.join(FOLDER);
    let flux = Flux::read(folder)?;
    let choices = choose(options, &own, flux.route)?;
    let health_check = health_check(&flux, folder);

    let own_folder = OwnFolder {
        flux: &flux,
        image: &options.image,
        choices: &choices,
        health_check: health_check.as_deref(),
    };
    let mut wanted: BTreeMap<PathBuf, String> = own_folder
        .files()
        .into_iter()
        .map(|(name, text)| (own.join(name), text))
        .collect();
    wanted.extend(users_kustomization(folder, flux.route)?);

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
    let file = KUSTOMIZATION_FILES
        .iter()
        .map(|name| folder.join(name))
        .find(|file| file.exists());
    let Some(file) = file else {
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
    let text = with_our_folder(&file, field)?;
    Ok(Some((file, text)))
}

fn write(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    std::fs::write(path, text)
}
