//! Applies the CRD patch, and checks that it is there.

use anyhow::Context as _;
use api::conditions::reason;
use api::crd::PatchOptions;
use api::names::HELM_RELEASE_CRD;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::Patch;
use kube::{Api, Client};
use serde_json::json;

use crate::runtime::{Failure, Outcome, cluster_config, kubeconfig, patch_params};

const PATCH_REMEDY: &str = "add the output of `flux-sops crd patch -o kustomize` to flux-system, or run `flux-sops crd apply`; \
     give either --require-reference unless you run helm delivery";

/// For the current kube context.
pub(super) async fn users_client() -> anyhow::Result<Client> {
    // As kubectl: in a CI pod, the kubeconfig comes before the pod's own cluster.
    let config = match kubeconfig().await {
        Some(config) => config,
        None if std::env::var_os("KUBECONFIG").is_some() => {
            anyhow::bail!("KUBECONFIG names no usable kubeconfig with a current context")
        }
        None => cluster_config().await?,
    };
    Ok(Client::try_from(config)?)
}

/// Adds our fields to the HelmRelease CRD in the current kube context.
pub async fn apply_crd_patch() -> anyhow::Result<()> {
    apply_crd_patch_with(PatchOptions::default()).await
}

/// The same, with options.
pub async fn apply_crd_patch_with(options: PatchOptions) -> anyhow::Result<()> {
    let crds: Api<CustomResourceDefinition> = Api::all(users_client().await?);
    let patch = Patch::<()>::Json(serde_json::from_value(api::crd::patch_with(options))?);
    match crds.patch(HELM_RELEASE_CRD, &patch_params(), &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            anyhow::bail!("the cluster has no HelmRelease CRD; install Flux or its CRDs first")
        }
        outcome => outcome
            .map(drop)
            .map_err(|error| anyhow::anyhow!(Failure::from(error).message))
            .context("cannot patch the CRD"),
    }
}

/// Fails unless the CRD has our fields now. Without them, every HelmRelease looks as if its user had removed them.
pub(crate) async fn require_patched_crd(client: &Client) -> Outcome<()> {
    let crd = Api::<CustomResourceDefinition>::all(client.clone()).get_opt(HELM_RELEASE_CRD).await?;
    let crd =
        crd.ok_or_else(|| Failure::retry(reason::API_ERROR, "the cluster has no HelmRelease CRD; install Flux first"))?;
    match api::crd::missing_fields(&json!(crd)).join(", ") {
        missing if missing.is_empty() => Ok(()),
        missing => {
            Err(Failure::retry(reason::API_ERROR, format!("the HelmRelease CRD lacks {missing}; {PATCH_REMEDY}")))
        }
    }
}
