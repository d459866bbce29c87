//! A Kustomization's `postBuild` variables.

use std::collections::{BTreeMap, BTreeSet};

use document::SecretText;
use values::mask::Mask;

use super::object_id::ObjectId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrecy {
    /// Anyone who reads the repository knows it.
    Public,
    Secret,
    /// It is set, but no key opens it.
    Sealed,
}

#[derive(Clone)]
pub struct Variable {
    /// For a sealed variable its ciphertext, which changes when the value does.
    pub value: SecretText,
    pub secrecy: Secrecy,
    /// The Secrets and ConfigMaps that it comes from.
    pub holders: BTreeSet<ObjectId>,
}

#[derive(Clone, Default)]
pub struct Variables {
    pub by_name: BTreeMap<String, Variable>,
    /// An object of `substituteFrom` is not at hand, so a variable that we lack may be set all the
    /// same.
    pub is_incomplete: bool,
    /// The first of them.
    pub absent_object: Option<ObjectId>,
    /// An optional object of `substituteFrom` is not in Git. It is taken to be absent.
    pub lacks_optional_object: bool,
}

impl Variables {
    pub fn add_secrets_to(&self, mask: &mut Mask) {
        for variable in self.by_name.values() {
            variable.add_to(mask);
        }
    }

    /// As someone without a key knows them.
    pub fn without_secrets(&self) -> Self {
        let mut public = self.clone();
        for variable in public.by_name.values_mut() {
            if variable.secrecy == Secrecy::Secret {
                variable.secrecy = Secrecy::Sealed;
            }
        }
        public
    }
}

impl Variable {
    pub fn add_to(&self, mask: &mut Mask) {
        if self.secrecy == Secrecy::Secret {
            mask.add_text(self.value.expose());
        }
    }
}
