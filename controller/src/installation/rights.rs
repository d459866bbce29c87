//! Whether the controller may watch what it needs. Without that it runs, and does nothing.

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::ApiResource;

use crate::runtime::Runtime;

/// Such as `watch secrets`. It asks rather than tries, so a standby, which watches nothing, knows
/// too.
pub(crate) async fn missing_rights(
    runtime: &Runtime,
    watched: &[ApiResource],
) -> kube::Result<Vec<String>> {
    let reviews: Api<SelfSubjectAccessReview> = Api::all(runtime.client.clone());
    let namespace = (!runtime.options.watch_all_namespaces).then(|| runtime.namespace.clone());
    let mut missing = Vec::new();
    for resource in watched.iter().chain([&ApiResource::erase::<Secret>(&())]) {
        for verb in ["list", "watch"] {
            let attributes = ResourceAttributes {
                group: Some(resource.group.clone()),
                resource: Some(resource.plural.clone()),
                verb: Some(verb.into()),
                namespace: namespace.clone(),
                ..Default::default()
            };
            let spec = SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                ..Default::default()
            };
            let answer = reviews
                .create(
                    &Default::default(),
                    &SelfSubjectAccessReview {
                        spec,
                        ..Default::default()
                    },
                )
                .await?;
            if !answer.status.is_some_and(|status| status.allowed) {
                missing.push(format!("{verb} {}", resource.plural));
            }
        }
    }
    Ok(missing)
}
