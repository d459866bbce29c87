//! The helm program, and the identity that it and we use on a tenant's behalf.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use api::conditions::Reason;
use api::{HelmRelease, non_empty};
use moka::future::Cache;
use parking_lot::Mutex;
use release::helm::{Helm, Invocation, ValuesInput};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::{OnceCell, Semaphore};
use values::mask::Mask;

use super::places::{Place, Places};
use crate::Options;
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Failure, Outcome, Runtime, client_for, give_way, hold_at_first};

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// After this long, a helm no longer counts as starting, and its reconciliation gives way to
/// others.
const START_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Runner {
    pub helm: Helm,
    config: kube::Config,
    /// Holds charts and helm's caches. Never values.
    pub folder: TempDir,
    pub places: Places,
    /// For a helm that has just started. One that runs for long only waits for its resources.
    starting: Semaphore,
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
        let helm = Helm::find(
            &options.helm_program,
            Some(environment(folder.path(), &config)?),
        )
        .await?;
        let helm = helm.with_memory_limit(options.helm_memory_limit);
        let clients = Cache::builder()
            .max_capacity(64)
            .time_to_idle(Duration::from_secs(300))
            .build();
        Ok(Self {
            helm,
            config,
            folder,
            clients,
            starting: Semaphore::new(options.concurrent),
            places: Places::new(options.concurrent),
            busy: Mutex::default(),
        })
    }

    /// With the claim, no helm of ours runs on that release, so a `pending-*` state is a leftover.
    pub fn claim(&self, namespace: &str, name: &str) -> Outcome<Claim<'_>> {
        let key = (namespace.to_owned(), name.to_owned());
        if self.busy.lock().insert(key.clone()) {
            Ok(Claim(self, key))
        } else {
            Err(Failure::Stale)
        }
    }
}

fn environment(folder: &Path, config: &kube::Config) -> anyhow::Result<Vec<(OsString, OsString)>> {
    let is_in_cluster = kube::Config::incluster().is_ok();
    // Outside a cluster, a kubeconfig's login plugin may need any variable.
    let is_passed = |name: &str| match is_in_cluster {
        true => name == "PATH" || name.to_lowercase().ends_with("_proxy"),
        false => !name.starts_with("HELM_"),
    };
    let mut environment: Vec<_> = std::env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_passed))
        .collect();
    for name in [
        "HELM_CACHE_HOME",
        "HELM_CONFIG_HOME",
        "HELM_DATA_HOME",
        "KUBECACHEDIR",
        "TMPDIR",
    ] {
        environment.push((name.into(), folder.into()));
    }
    if is_in_cluster {
        // With no kubeconfig, client-go may fall back to the pod's account and drop the
        // impersonation.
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

/// The service account that helm acts as. It never acts as the controller, which can read every
/// tenant's keys.
pub(super) fn account_of<'a>(runtime: &'a Runtime, release: &'a HelmRelease) -> Option<&'a str> {
    non_empty(&release.spec.service_account_name)
        .or(runtime.options.default_service_account.as_deref())
}

/// Acts as the HelmRelease's service account.
pub(crate) struct Actor<'a> {
    runtime: &'a Runtime,
    pub runner: &'a Runner,
    user: String,
    namespace: &'a str,
    place: OnceCell<Option<Place>>,
}

impl<'a> Actor<'a> {
    pub fn new(
        runtime: &'a Runtime,
        runner: &'a Runner,
        release: &'a HelmRelease,
    ) -> Outcome<Self> {
        let Some(account) = account_of(runtime, release) else {
            let message = "helm needs a service account to act as; set spec.serviceAccountName, or start the \
                           controller with --default-service-account";
            return Err(Failure::stall(Reason::AccessDenied, message));
        };
        let namespace = release.namespace();
        let user = format!(
            "system:serviceaccount:{namespace}:{}",
            checked_name(account)?
        );
        Ok(Self {
            runtime,
            runner,
            user,
            namespace,
            place: OnceCell::new(),
        })
    }

    pub fn with_place(self, place: Option<Place>) -> Self {
        Self {
            place: OnceCell::new_with(place.map(Some)),
            ..self
        }
    }

    /// Whether its helms can run without waiting for those of other releases. If so, that stays
    /// true.
    pub async fn secure_place(&self) -> bool {
        let taking = async || {
            self.runner
                .places
                .take_if_free(self.namespace)
                .await
                .map(Some)
                .ok_or(())
        };
        self.place.get_or_try_init(taking).await.is_ok()
    }

    pub async fn client(&self) -> Outcome<kube::Client> {
        let user = &self.user;
        if let Some(client) = self.runner.clients.get(user).await {
            return Ok(client);
        }
        let mut config = self.runner.config.clone();
        config.auth_info.impersonate = Some(user.clone());
        let client = client_for(config, self.runtime.options.request_timeout)?;
        self.runner
            .clients
            .insert(user.clone(), client.clone())
            .await;
        Ok(client)
    }

    /// The error is helm's masked message.
    pub async fn run(
        &self,
        invocation: Invocation,
        values: Option<&ValuesInput>,
        mask: &Mask,
    ) -> Result<(), String> {
        self.run_after(async {}, invocation, values, mask).await
    }

    /// See [`Helm::run_after`].
    pub async fn run_after(
        &self,
        go_ahead: impl Future<Output = ()>,
        mut invocation: Invocation,
        values: Option<&ValuesInput>,
        mask: &Mask,
    ) -> Result<(), String> {
        invocation.flag("kube-as-user", &self.user);
        self.place
            .get_or_init(|| self.runner.places.wait_for(self.namespace))
            .await;
        let running = async {
            let starting = self.runner.starting.acquire().await;
            self.runtime.metrics.count_helm_run(invocation.command);
            let helm = Box::pin(
                self.runner
                    .helm
                    .run_after(go_ahead, &invocation, values, mask),
            );
            hold_at_first(starting, START_TIME, helm).await
        };
        give_way(START_TIME, running)
            .await
            .map(drop)
            .map_err(|error| error.message)
    }
}
