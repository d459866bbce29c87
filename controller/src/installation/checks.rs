//! Checks what the controller relies on, and says what is missing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{ApiResource, ListParams};

use super::crd::{Crd, read_crd};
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
    let crd = read_crd(&runtime.client).await;
    let mut problems = Vec::from_iter(
        crd.as_ref()
            .err()
            .map(|failure| failure.message().to_owned()),
    );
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
    if runtime.options.delivery == Delivery::Flux {
        problems.extend(policy_problems(&runtime.client, crd.unwrap_or(Crd::Stock)).await);
        problems.extend(stale_secret_cache(runtime).await);
    }
    for problem in problems.iter().filter(|problem| !known.contains(problem)) {
        tracing::error!("{problem}");
    }
    runtime.metrics.setup_problems.set(problems.len() as i64);
    *known = problems;
    is_usable
}

async fn stale_secret_cache(runtime: &Runtime) -> Option<String> {
    let deployments = runtime
        .api::<Deployment>(&runtime.namespace)
        .list(&ListParams::default())
        .await
        .ok()?;
    deployments
        .iter()
        .filter_map(Program::of)
        .find_map(|program| program.stale_secret_cache())
}
