//! What the cluster does with a HelmRelease that lacks our `valuesFrom` entry, as far as the
//! repository has our installation.

use api::names::{ADD_REFERENCE_POLICY, HELM_RELEASE_CRD, MANAGER, REFERENCE_POLICY};
use document::Value;

use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;

pub(super) enum MissingEntry {
    Refused,
    Added,
    Unknown,
}

pub(super) struct Admission {
    crd_requires_entry: bool,
    policy_requires_entry: bool,
    has_mutating_policy: bool,
    /// The chart adds the mutating policy if the cluster serves that kind.
    has_our_chart: bool,
}

impl Admission {
    pub fn of(inventory: &Inventory) -> Self {
        let find = |kind: &str, name: &str| {
            inventory
                .iter()
                .find(|one| one.kind() == kind && one.name() == name)
        };
        let requires_entry = |crd: &Manifest| {
            api::crd::requires_reference(&Value::Map(crd.fields.clone()).expose_json())
        };
        let covers_all = |policy: &Manifest| {
            let selector = policy
                .value(&["spec", "matchConstraints", "objectSelector"])
                .and_then(Value::as_map);
            selector.is_none_or(|selector| selector.is_empty())
        };
        Self {
            crd_requires_entry: find("CustomResourceDefinition", HELM_RELEASE_CRD)
                .is_some_and(requires_entry),
            policy_requires_entry: find("ValidatingAdmissionPolicy", REFERENCE_POLICY)
                .is_some_and(covers_all),
            has_mutating_policy: find("MutatingAdmissionPolicy", ADD_REFERENCE_POLICY).is_some(),
            has_our_chart: find("HelmRelease", MANAGER).is_some(),
        }
    }

    pub fn of_missing_entry(&self, release: &api::HelmRelease) -> MissingEntry {
        // The CRD's rule and the mutating policy see only fields in the spec.
        if release.spec.is_from_annotation {
            return if self.policy_requires_entry {
                MissingEntry::Refused
            } else {
                MissingEntry::Unknown
            };
        }
        if self.has_mutating_policy {
            return MissingEntry::Added;
        }
        let is_required = self.crd_requires_entry || self.policy_requires_entry;
        if is_required && !self.has_our_chart {
            MissingEntry::Refused
        } else {
            MissingEntry::Unknown
        }
    }
}
