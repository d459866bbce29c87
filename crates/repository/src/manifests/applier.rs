//! What the objects of one Kustomization share.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use document::SecretText;
use values::mask::Mask;

use super::object_id::ObjectId;
use super::patch::Patch;
use super::variables::Variables;

#[derive(Default)]
pub struct Applier {
    /// `None` for the cluster's folder, if no manifest has its Kustomization.
    pub kustomization: Option<ObjectId>,
    /// That Kustomization's source.
    pub source: Option<ObjectId>,
    pub decrypts: bool,
    pub key_secret: Option<ObjectId>,
    /// `None` if nothing is substituted.
    pub variables: Option<Variables>,
    /// In the order in which they are applied.
    pub patches: Vec<Patch>,
    /// The files that its build reads.
    pub inputs: Vec<Input>,
    /// The secrets that went into the build, through decrypted files or the Kustomization's fields.
    pub secrets: Mask,
    /// The files that Flux decrypts before the build, and that no key opens here.
    pub locked: Vec<LockedInput>,
    /// All its objects as kustomize printed them, before they were decrypted and substituted.
    pub output: SecretText,
    /// Flux would apply none of its objects.
    pub has_failed: Cell<bool>,
}

#[derive(Clone)]
pub struct Input {
    /// From the artifact's root.
    pub name: String,
    pub path: PathBuf,
    pub role: Role,
}

/// How a kustomization uses a file.
#[derive(Clone, PartialEq, Eq)]
pub enum Role {
    Manifest,
    /// An entry of `patches`, which Flux decrypts before the build.
    Patch,
    /// A patch in one of kustomize's deprecated fields, which Flux does not.
    OldPatch,
    /// A secretGenerator's file, which becomes the entry `key`.
    SecretFile {
        generator: String,
        key: String,
    },
    SecretEnv {
        generator: String,
    },
    ConfigMapFile {
        generator: String,
    },
    Configuration,
}

pub struct LockedInput {
    /// These stand in the built objects in place of the file's values.
    pub ciphertexts: BTreeSet<String>,
    pub error: values::Error,
}

impl Role {
    /// The kind of the object that the file is generated into, and its generator's name.
    pub fn generator(&self) -> Option<(&'static str, &str)> {
        match self {
            Self::SecretFile { generator, .. } | Self::SecretEnv { generator } => {
                Some(("Secret", generator))
            }
            Self::ConfigMapFile { generator } => Some(("ConfigMap", generator)),
            _ => None,
        }
    }
}
