//! Where a built manifest comes from, and which file and line therefore set one of its fields.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use document::{Dialect, Format, Node};

use super::applier::Applier;
use super::patch::{kind_of, name_of};
use super::place::{Place, descend, shown};
use super::variables::Variable;

#[derive(Clone)]
pub struct Origin {
    pub applier: Rc<Applier>,
    /// The file with the manifest, or the kustomization.yaml that generates it.
    pub file: PathBuf,
    pub is_generated: bool,
    /// The variables in it that are set.
    pub used: BTreeSet<String>,
    /// Variables in it whose values are not at hand.
    pub unresolved: BTreeSet<String>,
    /// Why it still has ciphertext where Flux would have plaintext.
    pub locked: Option<values::Error>,
    /// A variable stands in the path of a HelmRelease's chart or of a file that it lists.
    pub has_variable_in_path: bool,
}

impl Origin {
    /// The variables in it that are set, by name.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &Variable)> {
        let all = self.applier.variables.iter();
        all.flat_map(|variables| &variables.by_name)
            .filter(|(name, _)| self.used.contains(*name))
    }

    /// The last patch that sets what `built` has at `path`, or else the manifest's own file.
    pub fn place_of(&self, built: &Node, path: &[&str]) -> Place {
        let kind = kind_of(built).unwrap_or_default();
        let name = name_of(built).unwrap_or_default();
        let documents = std::fs::read(&self.file)
            .ok()
            .and_then(|text| document::parse(&text, Format::Yaml, Dialect::Helm).ok());
        let documents = documents.unwrap_or_default();
        // A prefix, a suffix or a variable may have changed its name.
        let of_kind = documents
            .iter()
            .filter(|root| kind_of(root) == Some(kind))
            .rev();
        let base =
            of_kind.max_by_key(|root| name_of(root).filter(|own| name.contains(own)).map(str::len));
        let in_base = base.map_or(Err(1), |root| descend(root, path));
        let base_place = Place {
            file: shown(&self.file),
            line: in_base.map_or_else(|line| line, |(_, line)| line),
        };
        if path.len() < 2 {
            return base_place;
        }

        let names = [name, base.and_then(name_of).unwrap_or(name)];
        let mut candidates = Vec::new();
        for patch in self
            .applier
            .patches
            .iter()
            .rev()
            .filter(|patch| patch.may_apply_to(kind, names))
        {
            let place = |line| Place {
                file: patch.start.file.clone(),
                line: patch.start.line + line,
            };
            candidates.extend(
                patch
                    .settings(path)
                    .into_iter()
                    .map(|(node, line)| (node, place(line))),
            );
        }
        candidates.extend(in_base.ok().map(|(node, _)| (node, base_place.clone())));
        let value = descend(built, path)
            .ok()
            .and_then(|(node, _)| node.to_value().ok());
        let exact = candidates
            .iter()
            .find(|(node, _)| node.to_value().ok() == value);
        exact
            .or(candidates.first())
            .map_or(base_place, |(_, place)| place.clone())
    }
}
