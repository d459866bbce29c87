//! `doctor`: checks an installation from outside, as `flux check` does.

use anyhow::Context as _;
use api::conditions::{NOT_PAIRED, VALUES_DECRYPTED};
use api::names::{OVERRIDE_ANNOTATION, RECORD_ANNOTATION, TOKEN_ANNOTATION};
use api::{HelmRelease, find_condition};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use crate::helmrelease::is_bound_to_its_spec;
use crate::installation::{Crd, Program, policy_problems, read_crd, users_client};
use crate::runtime::Failure;

const OLDEST_KUBERNETES_MINOR: u32 = 30;
/// The helm-controller of Flux 2.8.
const OLDEST_HELM_CONTROLLER: (u32, u32) = (1, 5);

pub enum Diagnosis {
    /// It is as it should be.
    Fact(String),
    /// It works, but with fewer guarantees.
    Notice(String),
    /// With its remedy.
    Problem(String),
}

/// For the current kube context.
pub async fn doctor() -> anyhow::Result<Vec<Diagnosis>> {
    let client = users_client().await?;
    let mut diagnoses = vec![kubernetes(&client).await?];
    let crd = read_crd(&client).await;
    diagnoses.push(match &crd {
        Ok(Crd::Patched { .. }) => Diagnosis::Fact("the HelmRelease CRD has our fields".into()),
        Ok(Crd::Stock) => Diagnosis::Fact(
            "the HelmRelease CRD is not patched, so our fields go in the annotation flux-sops/values".into(),
        ),
        Err(failure) => Diagnosis::Problem(failure.message().to_owned()),
    });

    let flux = programs(&client, "app.kubernetes.io/part-of=flux").await?;
    let ours = programs(&client, "app.kubernetes.io/name=flux-sops").await?;
    diagnoses.extend(
        flux.iter()
            .filter_map(Program::mutual_tls)
            .map(Diagnosis::Problem),
    );
    let needs_flux = ours.is_empty()
        || ours
            .iter()
            .any(|program| program.flag("delivery") != Some("helm"));
    if needs_flux {
        diagnoses.extend(helm_controller(&flux));
        let problems = policy_problems(&client, crd.clone().unwrap_or(Crd::Stock)).await;
        diagnoses.extend(all_or(problems, "the policies are in place"));
    }
    if ours.is_empty() {
        let problem = "no Deployment runs flux-sops, so every change is held; run `flux-sops setup`, or install the chart";
        diagnoses.push(Diagnosis::Problem(problem.into()));
    }
    for program in &ours {
        let fact = format!(
            "{}/{} runs {}",
            program.namespace, program.name, program.image
        );
        diagnoses.extend(all_or(faults_of(program, &flux), &fact));
    }
    if crd.is_ok() {
        diagnoses.extend(releases(&client).await?);
    }
    Ok(diagnoses)
}

async fn kubernetes(client: &Client) -> anyhow::Result<Diagnosis> {
    let version = client
        .apiserver_version()
        .await
        .map_err(refusal)
        .context("cannot reach the cluster")?;
    let minor: u32 = version
        .minor
        .trim_end_matches('+')
        .parse()
        .unwrap_or_default();
    let kubernetes = format!("Kubernetes {}", version.git_version);
    if minor < OLDEST_KUBERNETES_MINOR {
        return Ok(Diagnosis::Problem(format!(
            "{kubernetes} is too old for the policies; upgrade to 1.30"
        )));
    }
    Ok(Diagnosis::Fact(kubernetes))
}

fn refusal(error: kube::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", Failure::from(error).message())
}

fn all_or(problems: Vec<String>, fact: &str) -> Vec<Diagnosis> {
    if problems.is_empty() {
        vec![Diagnosis::Fact(fact.to_owned())]
    } else {
        problems.into_iter().map(Diagnosis::Problem).collect()
    }
}

async fn programs(client: &Client, selector: &str) -> anyhow::Result<Vec<Program>> {
    let listed = Api::<Deployment>::all(client.clone())
        .list(&ListParams::default().labels(selector))
        .await;
    Ok(listed
        .map_err(refusal)
        .context("cannot list Deployments")?
        .iter()
        .filter_map(Program::of)
        .collect())
}

fn helm_controller(flux: &[Program]) -> Vec<Diagnosis> {
    let Some(program) = flux.iter().find(|program| program.is_helm_controller()) else {
        return vec![Diagnosis::Problem(
            "no Deployment runs helm-controller; install Flux, or use helm delivery".into(),
        )];
    };
    let mut problems: Vec<String> = flux
        .iter()
        .filter_map(Program::stale_secret_cache)
        .collect();
    if program
        .major_and_minor()
        .is_some_and(|version| version < OLDEST_HELM_CONTROLLER)
    {
        problems.push(format!("{} is too old; upgrade to Flux 2.8", program.image));
    }
    let version = program.version().unwrap_or("of an unknown version");
    let mut diagnoses = all_or(problems, &format!("helm-controller {version}"));
    diagnoses.extend(program.untested_version().map(Diagnosis::Notice));
    diagnoses
}

fn faults_of(ours: &Program, flux: &[Program]) -> Vec<String> {
    let label = format!("{}/{}", ours.namespace, ours.name);
    let mut problems = Vec::new();
    if !ours.is_available {
        problems.push(format!(
            "{label} has no available pod, so every change is held; see its log and its events"
        ));
    }
    let Some(theirs) = flux.iter().find(|program| program.is_helm_controller()) else {
        return problems;
    };
    if theirs.namespace != ours.namespace {
        problems.push(format!(
            "{label} is outside Flux's namespace, whose NetworkPolicy keeps it from the artifacts; move it to {}",
            theirs.namespace
        ));
    }
    for (flag, default) in [
        ("no-cross-namespace-refs", "false"),
        ("default-service-account", ""),
        ("watch-all-namespaces", "true"),
    ] {
        let wanted = theirs.flag(flag).unwrap_or(default);
        if wanted != default && ours.flag(flag) != Some(wanted) {
            problems.push(format!("helm-controller has --{flag}={wanted} and {label} has not; run `flux-sops setup` again, or set the chart's value"));
        }
    }
    problems
}

async fn releases(client: &Client) -> anyhow::Result<Vec<Diagnosis>> {
    let mut releases = Api::<HelmRelease>::all(client.clone())
        .list(&ListParams::default())
        .await
        .map_err(refusal)?
        .items;
    let was_ours = |release: &HelmRelease| release.annotations().contains_key(RECORD_ANNOTATION);
    releases.retain(|release| {
        (release.spec.uses_our_fields() || was_ours(release)) && !release.spec.suspend
    });
    let problems = releases.iter().filter_map(problem_of).collect();
    let mut diagnoses = all_or(
        problems,
        &format!("{} HelmRelease(s) have their values", releases.len()),
    );
    for release in &releases {
        let message =
            find_condition(&release.status.conditions, VALUES_DECRYPTED).map(|ours| &ours.message);
        if let Some((_, why)) = message.and_then(|message| message.split_once(NOT_PAIRED)) {
            diagnoses.push(Diagnosis::Notice(format!(
                "{} is {NOT_PAIRED}{why}",
                label_of(release)
            )));
        }
    }
    Ok(diagnoses)
}

fn label_of(release: &HelmRelease) -> String {
    format!("HelmRelease {}/{}", release.namespace(), release.name())
}

fn problem_of(release: &HelmRelease) -> Option<String> {
    let label = label_of(release);
    // Only `flux` delivery has a token.
    let token = release.annotations().get(TOKEN_ANNOTATION);
    if token.is_some() && token == release.annotations().get(OVERRIDE_ANNOTATION) {
        return Some(format!(
            "{label} has {OVERRIDE_ANNOTATION} in force, so no guarantee holds; it ends when values are next published"
        ));
    }
    if !release.spec.uses_our_fields() {
        return Some(format!(
            "{label} has lost our fields; put them back, and see that the CRD is patched"
        ));
    }
    let why = match find_condition(&release.status.conditions, VALUES_DECRYPTED) {
        Some(condition) if condition.status != "True" => {
            // Each key that failed has a line of its own.
            let lines: Vec<&str> = condition.message.lines().map(str::trim).collect();
            lines.join(" ")
        }
        Some(_) if token.is_none() || is_bound_to_its_spec(release) => return None,
        _ => {
            "no controller has looked at its spec; check that one runs, and its --watch-label-selector".into()
        }
    };
    Some(format!("{label} is held: {why}"))
}
