//! The helm program, and the identity that it and we use on a tenant's behalf.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use api::{HelmRelease, non_empty};
use document::Map;
use moka::future::Cache;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::Semaphore;
use values::helm::{Helm, Invocation};
use values::mask::Mask;

use crate::Options;
use crate::runtime::names::checked_name;
use crate::runtime::{Failure, Outcome, Runtime, client_for, give_way};

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const RUNNING_PER_SLOT: usize = 3;
/// After this long, a helm no longer counts as starting, and its reconciliation gives way to others.
const START_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Runner {
    pub helm: Helm,
    config: kube::Config,
    /// Holds charts and helm's caches. Never values.
    pub folder: TempDir,
    /// For a helm that has just started, and for any helm. One that runs for long only waits for its resources.
    starting: Semaphore,
    running: Semaphore,
    by_namespace: Cache<String, Arc<Semaphore>>,
    /// By the user that they act as. Each keeps its connection.
    clients: Cache<String, kube::Client>,
    /// The Helm releases being worked on. Two HelmReleases can name the same one.
    busy: Mutex<HashSet<(String, String)>>,
}

pub(crate) struct Claim<'a>(&'a Runner, (String, String));

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.busy.lock().remove(&self.1);
    }
}

impl Runner {
    pub async fn new(options: &Options, config: kube::Config) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("flux-sops-").tempdir()?;
        let helm = Helm::find(&options.helm_program, Some(environment(folder.path(), &config)?)).await?;
        let clients = Cache::builder().max_capacity(64).time_to_idle(Duration::from_secs(300)).build();
        Ok(Self {
            helm,
            config,
            folder,
            clients,
            starting: Semaphore::new(options.concurrent),
            running: Semaphore::new(options.concurrent * RUNNING_PER_SLOT),
            by_namespace: Cache::builder().time_to_idle(Duration::from_secs(3600)).build(),
            busy: Mutex::default(),
        })
    }

    /// With the claim, no helm of ours runs on that release, so a `pending-*` state is a leftover.
    pub fn claim(&self, namespace: &str, name: &str) -> Outcome<Claim<'_>> {
        let key = (namespace.to_owned(), name.to_owned());
        if self.busy.lock().insert(key.clone()) { Ok(Claim(self, key)) } else { Err(Failure::stale()) }
    }
}

fn environment(folder: &Path, config: &kube::Config) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let is_in_cluster = kube::Config::incluster().is_ok();
    // Outside a cluster, a kubeconfig's login plugin may need any variable.
    let is_passed = |name: &str| match is_in_cluster {
        true => name == "PATH" || name.to_lowercase().ends_with("_proxy"),
        false => !name.starts_with("HELM_"),
    };
    let mut environment: Vec<_> =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)).collect();
    for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR", "TMPDIR"] {
        environment.push((name.into(), folder.into()));
    }
    if is_in_cluster {
        // With no kubeconfig, client-go may fall back to the pod's account and drop the impersonation.
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "own", "cluster": {"server": config.cluster_url.to_string(), "certificate-authority": format!("{ACCOUNT_FOLDER}/ca.crt")}}],
            "users": [{"name": "own", "user": {"tokenFile": format!("{ACCOUNT_FOLDER}/token")}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        });
        std::fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
        environment.push(("KUBECONFIG".into(), folder.join("kubeconfig").into()));
    }
    Ok(environment)
}

/// Acts as the HelmRelease's service account, if it has one.
pub(crate) struct Actor<'a> {
    runtime: &'a Runtime,
    pub runner: &'a Runner,
    pub account: Option<&'a str>,
    user: Option<String>,
    namespace: &'a str,
}

impl<'a> Actor<'a> {
    pub fn new(runtime: &'a Runtime, runner: &'a Runner, release: &'a HelmRelease) -> Outcome<Self> {
        let account =
            non_empty(&release.spec.service_account_name).or(runtime.options.default_service_account.as_deref());
        let user = account
            .map(checked_name)
            .transpose()?
            .map(|name| format!("system:serviceaccount:{}:{name}", release.namespace()));
        Ok(Self { runtime, runner, account, user, namespace: release.namespace() })
    }

    pub async fn client(&self) -> Outcome<kube::Client> {
        let Some(user) = &self.user else { return Ok(self.runtime.client.clone()) };
        if let Some(client) = self.runner.clients.get(user).await {
            return Ok(client);
        }
        let mut config = self.runner.config.clone();
        config.auth_info.impersonate = Some(user.clone());
        let client = client_for(config, self.runtime.request_timeout)?;
        self.runner.clients.insert(user.clone(), client.clone()).await;
        Ok(client)
    }

    /// The error is helm's masked message.
    pub async fn run(&self, mut invocation: Invocation, values: Option<&Map>, mask: &Mask) -> Result<(), String> {
        if let Some(user) = &self.user {
            invocation.flag("kube-as-user", user);
        }
        give_way(START_TIME, self.run_in_turn(&invocation, values, mask)).await.map_err(|error| error.message)
    }

    async fn run_in_turn(
        &self,
        invocation: &Invocation,
        values: Option<&Map>,
        mask: &Mask,
    ) -> Result<(), values::Error> {
        let runner = self.runner;
        let new_share = async { Arc::new(Semaphore::new(self.runtime.options.concurrent.div_ceil(2))) };
        let share = runner.by_namespace.get_with_by_ref(self.namespace, new_share).await;
        let _of_namespace = share.acquire().await;
        let _running = runner.running.acquire().await;
        let starting = runner.starting.acquire().await;
        self.runtime.metrics.count_helm_run(invocation.command);
        let mut helm = pin!(runner.helm.run(invocation, values, mask));
        let quick = tokio::time::timeout(START_TIME, &mut helm).await;
        drop(starting);
        if let Ok(outcome) = quick { outcome } else { helm.await }.map(drop)
    }
}
