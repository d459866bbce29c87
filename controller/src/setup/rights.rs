//! Whether the controller may watch what it needs. Without that it runs, and does nothing.

use api::SourceKind;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::ApiResource;

use crate::Delivery;
use crate::context::Context;

fn watched_resources(context: &Context) -> Vec<ApiResource> {
    let mut resources = vec![ApiResource::erase::<api::HelmRelease>(&()), ApiResource::erase::<Secret>(&())];
    resources.extend(SourceKind::WITH_ARTIFACT.iter().map(ApiResource::erase::<api::Source>));
    if context.options.delivery == Delivery::Helm {
        resources.push(ApiResource::erase::<ConfigMap>(&()));
    }
    if context.options.enable_sops_secrets {
        resources.push(ApiResource::erase::<api::SopsSecret>(&()));
    }
    resources
}

/// Such as `watch secrets`. It asks rather than tries, so a standby, which watches nothing, knows too.
pub(crate) async fn missing_rights(context: &Context) -> kube::Result<Vec<String>> {
    let reviews: Api<SelfSubjectAccessReview> = Api::all(context.client.clone());
    let namespace = (!context.options.watch_all_namespaces).then(|| context.runtime_namespace.clone());
    let mut missing = Vec::new();
    for resource in watched_resources(context) {
        for verb in ["list", "watch"] {
            let attributes = ResourceAttributes {
                group: Some(resource.group.clone()),
                resource: Some(resource.plural.clone()),
                verb: Some(verb.into()),
                namespace: namespace.clone(),
                ..Default::default()
            };
            let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
            let answer =
                reviews.create(&Default::default(), &SelfSubjectAccessReview { spec, ..Default::default() }).await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                missing.push(format!("{verb} {}", resource.plural));
            }
        }
    }
    Ok(missing)
}
