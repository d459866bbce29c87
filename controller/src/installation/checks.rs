//! Checks what the controller relies on, and says what is missing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, ListParams};

use super::crd::{Crd, find_crd, no_crd};
use super::policies::policy_problems;
use super::program::Program;
use super::rights::missing_rights;
use crate::Delivery;
use crate::runtime::{Failure, Runtime};

const RECHECK: Duration = Duration::from_secs(60);
const RECHECK_WHILE_UNUSABLE: Duration = Duration::from_secs(2);

/// Returns once the CRD is usable and the controller may watch. All faults are reported, now and
/// whenever they appear later. Leading plays no part in readiness, or a rolling update would wait
/// for the standby forever.
pub(crate) async fn wait_until_usable(runtime: &Arc<Runtime>, watched: Vec<ApiResource>) {
    let mut known = Vec::new();
    while !report_problems(runtime, &watched, &mut known).await {
        tokio::time::sleep(RECHECK_WHILE_UNUSABLE).await;
    }
    runtime.metrics.is_ready.store(true, Ordering::Relaxed);
    let runtime = runtime.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RECHECK_WHILE_UNUSABLE).await;
            if runtime.metrics.is_ready.load(Ordering::Relaxed) {
                let _ = tokio::time::timeout(RECHECK, runtime.watch_failed.notified()).await;
            }
            let is_usable = report_problems(&runtime, &watched, &mut known).await;
            runtime.metrics.is_ready.store(is_usable, Ordering::Relaxed);
        }
    });
}

/// Whether the controller can work.
async fn report_problems(
    runtime: &Runtime,
    watched: &[ApiResource],
    known: &mut Vec<String>,
) -> bool {
    let crd = find_crd(&runtime.client).await;
    // SopsSecrets need no Flux.
    let is_without_flux = runtime.options.enable_sops_secrets && matches!(crd, Ok(None));
    let crd = crd.and_then(|crd| crd.ok_or_else(no_crd));
    let mut problems = Vec::new();
    if !is_without_flux {
        problems.extend(
            crd.as_ref()
                .err()
                .map(|failure| failure.message().to_owned()),
        );
    }
    match missing_rights(runtime, watched).await {
        Ok(missing) if missing.is_empty() => {}
        Ok(missing) => problems.push(format!(
            "the controller may not {}; install the chart's RBAC",
            missing.join(", ")
        )),
        Err(error) => problems.push(format!(
            "cannot check the controller's rights: {}",
            Failure::from(error).message()
        )),
    }
    let is_usable = problems.is_empty();
    let programs = programs_beside_us(runtime).await;
    problems.extend(programs.iter().filter_map(Program::mutual_tls));
    if runtime.options.delivery == Delivery::Flux && !is_without_flux {
        problems.extend(policy_problems(&runtime.client, crd.unwrap_or(Crd::Stock)).await);
        problems.extend(programs.iter().filter_map(Program::stale_secret_cache));
    }
    let warnings = Vec::from_iter(programs.iter().filter_map(Program::untested_version));
    for problem in problems.iter().filter(|problem| !known.contains(problem)) {
        tracing::error!("{problem}");
    }
    for warning in warnings.iter().filter(|warning| !known.contains(warning)) {
        tracing::warn!("{warning}");
    }
    runtime.metrics.setup_problems.set(problems.len() as i64);
    *known = [problems, warnings].concat();
    is_usable
}

/// None, if they cannot be listed.
async fn programs_beside_us(runtime: &Runtime) -> Vec<Program> {
    let deployments = runtime.api::<Deployment>(&runtime.namespace);
    let listed = deployments.list(&ListParams::default()).await;
    listed.iter().flatten().filter_map(Program::of).collect()
}
