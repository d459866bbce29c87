//! Applies the CRD patch, and checks that it is there.

use anyhow::Context as _;
use api::conditions::Reason;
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
pub(crate) async fn users_client() -> anyhow::Result<Client> {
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
pub async fn apply_crd_patch(options: PatchOptions) -> anyhow::Result<()> {
    let crds: Api<CustomResourceDefinition> = Api::all(users_client().await?);
    let patch = Patch::<()>::Json(serde_json::from_value(api::crd::patch(options))?);
    match crds.patch(HELM_RELEASE_CRD, &patch_params(), &patch).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            anyhow::bail!("the cluster has no HelmRelease CRD; install Flux or its CRDs first")
        }
        outcome => outcome
            .map(drop)
            .map_err(|error| anyhow::anyhow!("{}", Failure::from(error).message()))
            .context("cannot patch the CRD"),
    }
}

/// How the cluster's HelmRelease CRD stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Crd {
    /// As Flux ships it. Our fields can be written only in the annotation.
    Stock,
    Patched {
        requires_reference: bool,
    },
}

/// Fails if the CRD is missing, or has only some of our fields.
pub(crate) async fn read_crd(client: &Client) -> Outcome<Crd> {
    find_crd(client).await?.ok_or_else(no_crd)
}

pub(super) fn no_crd() -> Failure {
    Failure::retry(
        Reason::ApiError,
        "the cluster has no HelmRelease CRD; install Flux first",
    )
}

/// Fails if the CRD has only some of our fields.
pub(super) async fn find_crd(client: &Client) -> Outcome<Option<Crd>> {
    let Some(crd) = Api::<CustomResourceDefinition>::all(client.clone())
        .get_opt(HELM_RELEASE_CRD)
        .await?
    else {
        return Ok(None);
    };
    let crd = json!(crd);
    let missing = api::crd::missing_fields(&crd);
    if missing.is_empty() {
        return Ok(Some(Crd::Patched {
            requires_reference: api::crd::requires_reference(&crd),
        }));
    }
    if api::crd::is_stock(&crd) {
        return Ok(Some(Crd::Stock));
    }
    Err(Failure::retry(
        Reason::ApiError,
        format!(
            "the HelmRelease CRD lacks {}; {PATCH_REMEDY}",
            missing.join(", ")
        ),
    ))
}

/// Without the patch, every HelmRelease that had our fields looks as if its user had removed them.
pub(crate) async fn require_patched_crd(client: &Client) -> Outcome<()> {
    match read_crd(client).await? {
        Crd::Patched { .. } => Ok(()),
        Crd::Stock => Err(Failure::retry(
            Reason::ApiError,
            format!("the HelmRelease CRD lacks our fields; {PATCH_REMEDY}"),
        )),
    }
}
