//! Each kind has a watch of its own, so a view can hold a new state of one object beside an old
//! state of another. Before anything is released, the API server confirms what could be old.

use std::time::Duration;

use api::{HelmRelease, Kustomization, Source};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::core::ObjectMeta;

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::watched::changes::spec_version;
use crate::helmrelease::watched::kinds::{HELM_RELEASE, KUSTOMIZATION, source_kind};
use crate::runtime::cache::store::version_of;
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Failure, Key, Kind, Outcome};

/// kustomize-controller announces its health check in one write, and its inventory in the next.
const INVENTORY_TIME: Duration = Duration::from_millis(200);

/// How the view has an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Expected {
    Absent,
    ResourceVersion(u64),
    SpecVersion(String),
}

#[derive(Default)]
pub(super) struct Doubts {
    objects: Vec<(Key, Expected)>,
    /// The HelmRelease may have left its Kustomization in the commit that was just applied.
    pub is_inventory_due: bool,
}

impl Doubts {
    pub fn add(&mut self, key: &Key, expected: Expected) {
        if !self.objects.iter().any(|(known, _)| known == key) {
            self.objects.push((key.clone(), expected));
        }
    }

    /// Fails as stale unless the API server has each object as the view has it.
    pub async fn confirm(&self, reconciliation: &Reconciliation) -> Outcome<()> {
        require_one_epoch(reconciliation)?;
        if self.is_inventory_due {
            tokio::time::sleep(INVENTORY_TIME).await;
        }
        let checks = self.objects.iter().map(|(key, expected)| async move {
            let is_as_expected = match (read_metadata(reconciliation, key).await?, expected) {
                (None, expected) => *expected == Expected::Absent,
                (Some(_), Expected::Absent) => false,
                (Some(fresh), Expected::ResourceVersion(version)) => version_of(&fresh) == *version,
                (Some(fresh), Expected::SpecVersion(version)) => spec_version(&fresh) == *version,
            };
            if is_as_expected {
                Ok(())
            } else {
                Err(Failure::Stale)
            }
        });
        futures::future::try_join_all(checks).await.map(drop)
    }
}

pub(super) fn require_one_epoch(reconciliation: &Reconciliation) -> Outcome<()> {
    let current = reconciliation.runtime().epochs.current();
    if current.is_some() && current == reconciliation.epoch {
        Ok(())
    } else {
        Err(Failure::Stale)
    }
}

async fn read_metadata(reconciliation: &Reconciliation, key: &Key) -> Outcome<Option<ObjectMeta>> {
    let resource = match (key.kind, source_kind(key)) {
        (_, Some(kind)) => ApiResource::erase::<Source>(&kind),
        (HELM_RELEASE, _) => ApiResource::erase::<HelmRelease>(&()),
        (KUSTOMIZATION, _) => ApiResource::erase::<Kustomization>(&()),
        (Kind::SECRET, _) => ApiResource::erase::<Secret>(&()),
        _ => ApiResource::erase::<ConfigMap>(&()),
    };
    // No object can have a name that is not valid.
    let (Ok(namespace), Ok(name)) = (checked_name(&key.namespace), checked_name(&key.name)) else {
        return Ok(None);
    };
    let api = Api::<DynamicObject>::namespaced_with(
        reconciliation.runtime().client.clone(),
        namespace,
        &resource,
    );
    match api.get_metadata(name).await {
        Ok(found) => Ok(Some(found.metadata)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(error) => Err(error.into()),
    }
}
