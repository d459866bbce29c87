//! What the reconciliations of all HelmReleases share.

use std::sync::Arc;

use api::{HelmRelease, Kustomization, Source};
use values::artifact::Downloader;

use super::changes::{Change, SourceNotes};
use super::memory::Memory;
use crate::helmrelease::pairing::History;
use crate::runtime::Runtime;
use crate::runtime::cache::objects::Objects;
use crate::runtime::tenant::Tenants;

pub(crate) struct Context {
    pub runtime: Arc<Runtime>,
    pub tenants: Arc<Tenants>,
    /// Only those that concern us.
    pub releases: Arc<Objects<HelmRelease, Change>>,
    pub sources: Arc<Objects<Source, SourceNotes>>,
    pub kustomizations: Arc<Objects<Kustomization, Arc<History>>>,
    pub memory: Memory,
    pub downloader: Downloader,
}
