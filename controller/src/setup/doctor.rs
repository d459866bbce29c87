//! `doctor`: checks an installation from outside, as `flux check` does.

use anyhow::Context as _;
use api::conditions::VALUES_DECRYPTED;
use api::{HelmRelease, find_condition};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client};

use super::crd::{require_patched_crd, users_client};
use super::policies::{missing_policies, missing_reference_rule};
use super::program::Program;
use crate::runtime::Failure;

const OLDEST_KUBERNETES_MINOR: u32 = 30;
/// The helm-controller of Flux 2.6.
const OLDEST_HELM_CONTROLLER: (u32, u32) = (1, 3);

/// A fact that is as it should be, or a problem with its remedy.
pub type Diagnosis = Result<String, String>;

/// For the current kube context.
pub async fn doctor() -> anyhow::Result<Vec<Diagnosis>> {
    let client = users_client().await?;
    let version = client.apiserver_version().await.map_err(refusal).context("cannot reach the cluster")?;
    let is_recent =
        version.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor >= OLDEST_KUBERNETES_MINOR);
    let kubernetes = format!("Kubernetes {}", version.git_version);
    let mut diagnoses = vec![if is_recent {
        Ok(kubernetes)
    } else {
        Err(format!("{kubernetes} is too old for the policies; upgrade to 1.30"))
    }];
    let crd = require_patched_crd(&client).await.map_err(|failure| failure.message);
    let has_crd = crd.is_ok();
    diagnoses.push(crd.map(|()| "the HelmRelease CRD has our fields".into()));

    let flux = programs(&client, "app.kubernetes.io/part-of=flux").await?;
    let ours = programs(&client, "app.kubernetes.io/name=flux-sops").await?;
    let needs_flux = ours.is_empty() || ours.iter().any(|program| program.flag("delivery") != Some("helm"));
    if needs_flux {
        diagnoses.extend(helm_controller(&flux));
        let mut problems = missing_policies(&client).await;
        problems.extend(missing_reference_rule(&client).await);
        diagnoses.extend(all_or(problems, "the policies are in place"));
    }
    if ours.is_empty() {
        diagnoses.push(Err(
            "no Deployment runs flux-sops, so every change is held; run `flux-sops setup`, or install the chart".into(),
        ));
    }
    for program in &ours {
        diagnoses.extend(all_or(
            faults_of(program, &flux),
            &format!("{}/{} runs {}", program.namespace, program.name, program.image),
        ));
    }
    if has_crd {
        diagnoses.extend(releases(&client).await?);
    }
    Ok(diagnoses)
}

fn refusal(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!(Failure::from(error).message)
}

fn all_or(problems: Vec<String>, fact: &str) -> Vec<Diagnosis> {
    if problems.is_empty() { vec![Ok(fact.to_owned())] } else { problems.into_iter().map(Err).collect() }
}

async fn programs(client: &Client, selector: &str) -> anyhow::Result<Vec<Program>> {
    let listed = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels(selector)).await;
    Ok(listed.map_err(refusal).context("cannot list Deployments")?.iter().filter_map(Program::of).collect())
}

fn helm_controller(flux: &[Program]) -> Vec<Diagnosis> {
    let Some(program) = flux.iter().find(|program| program.is_helm_controller()) else {
        return vec![Err("no Deployment runs helm-controller; install Flux, or use helm delivery".into())];
    };
    let tag = program.image.split('@').next().and_then(|name| name.rsplit_once(":v")).map(|(_, tag)| tag);
    let numbers: Vec<u32> = tag.unwrap_or_default().split('.').map_while(|number| number.parse().ok()).collect();
    let mut problems: Vec<String> = flux.iter().filter_map(Program::stale_secret_cache).collect();
    if matches!(numbers[..], [major, minor, ..] if (major, minor) < OLDEST_HELM_CONTROLLER) {
        problems.push(format!("{} is too old; upgrade to Flux 2.6", program.image));
    }
    all_or(problems, &format!("helm-controller {}", tag.unwrap_or("of an unknown version")))
}

fn faults_of(ours: &Program, flux: &[Program]) -> Vec<String> {
    let label = format!("{}/{}", ours.namespace, ours.name);
    let mut problems = Vec::from_iter(
        (!ours.is_available)
            .then(|| format!("{label} has no available pod, so every change is held; see its log and its events")),
    );
    let Some(theirs) = flux.iter().find(|program| program.is_helm_controller()) else { return problems };
    if theirs.namespace != ours.namespace {
        problems.push(format!(
            "{label} is outside Flux's namespace, whose NetworkPolicy keeps it from the artifacts; move it to {}",
            theirs.namespace
        ));
    }
    for (flag, default) in
        [("no-cross-namespace-refs", "false"), ("default-service-account", ""), ("watch-all-namespaces", "true")]
    {
        let wanted = theirs.flag(flag).unwrap_or(default);
        if wanted != default && ours.flag(flag) != Some(wanted) {
            problems.push(format!("helm-controller has --{flag}={wanted} and {label} has not; run `flux-sops setup` again, or set the chart's value"));
        }
    }
    problems
}

async fn releases(client: &Client) -> anyhow::Result<Vec<Diagnosis>> {
    let mut releases =
        Api::<HelmRelease>::all(client.clone()).list(&ListParams::default()).await.map_err(refusal)?.items;
    releases.retain(|release| release.spec.uses_our_fields() && !release.spec.suspend);
    let problem = |release: &HelmRelease| {
        let bound = release.spec.values_binding.as_ref().and_then(|binding| binding.generation);
        let why = match find_condition(&release.status.conditions, VALUES_DECRYPTED) {
            Some(condition) if condition.status != "True" => condition.message.lines().next().unwrap_or_default(),
            Some(_) if bound.is_none() || bound == release.metadata.generation => return None,
            _ => "no controller has looked at its spec; check that one runs, and its --watch-label-selector",
        };
        Some(format!("HelmRelease {}/{} is held: {why}", release.namespace(), release.name()))
    };
    Ok(all_or(
        releases.iter().filter_map(problem).collect(),
        &format!("{} HelmRelease(s) have their values", releases.len()),
    ))
}
