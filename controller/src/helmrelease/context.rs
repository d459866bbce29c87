//! What the reconciliations of all HelmReleases share.

use std::sync::Arc;

use api::{HelmRelease, Kustomization, Source};
use values::artifact::Downloader;

use super::unwritten::Unwritten;
use crate::runtime::Runtime;
use crate::runtime::objects::Objects;
use crate::runtime::tenant::Tenants;

pub(crate) struct Context {
    pub runtime: Arc<Runtime>,
    pub tenants: Arc<Tenants>,
    /// Only those that concern us.
    pub releases: Arc<Objects<HelmRelease>>,
    pub sources: Arc<Objects<Source>>,
    pub kustomizations: Arc<Objects<Kustomization>>,
    pub unwritten: Unwritten,
    pub downloader: Downloader,
}
