//! The artifact that each source would serve, from the checkouts at hand.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use document::Value;

use super::generator::{copy_files, generator_of, text};
use crate::checkout::{Checkout, join_within};
use crate::manifests::Manifest;
use crate::manifests::inventory::Inventory;
use crate::manifests::object_id::ObjectId;
use crate::options::{pick_named, pick_unnamed};
use crate::programs::git;
use crate::{Named, WorkspaceOptions};

pub struct Artifact {
    pub checkout: Checkout,
    /// The working copy that it is made from.
    pub folder: PathBuf,
    commit: OnceCell<Option<String>>,
}

impl Artifact {
    pub fn new(checkout: Checkout, folder: &Path) -> Rc<Self> {
        Rc::new(Self {
            checkout,
            folder: folder.to_owned(),
            commit: OnceCell::new(),
        })
    }

    pub fn short_commit(&self) -> Option<&str> {
        self.commit
            .get_or_init(|| git::head_commit(&self.folder))
            .as_deref()
    }
}

/// All that decides an artifact, so that sources which agree share one.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Recipe {
    Folder {
        folder: PathBuf,
        kind: String,
        ignore: Option<String>,
        sparse: Vec<String>,
    },
    Generated(ObjectId),
    WithIncludes(ObjectId),
}

pub struct Sources {
    named: Vec<Named>,
    /// The repository that the command is run on.
    pub root: PathBuf,
    /// The sources that serve that repository. `None` if any may.
    pub own: Option<HashSet<ObjectId>>,
    opened: RefCell<HashMap<Recipe, Rc<Artifact>>>,
}

impl Sources {
    pub fn new(options: &WorkspaceOptions) -> Self {
        let unnamed = pick_unnamed(&options.sources).map(Path::to_owned);
        let serves_any =
            options.cluster.is_none() && (unnamed.is_some() || options.sources.is_empty());
        let root = unnamed
            .or_else(|| git::root(options.cluster.as_ref()?))
            .unwrap_or_else(|| ".".into());
        Self {
            named: options.sources.clone(),
            root,
            own: (!serves_any).then(HashSet::new),
            opened: RefCell::default(),
        }
    }

    pub fn is_own(&self, id: &ObjectId) -> bool {
        self.own.as_ref().is_none_or(|own| own.contains(id))
    }

    /// `None` if it is not at hand.
    pub fn artifact(&self, id: &ObjectId, inventory: &Inventory) -> Result<Option<Rc<Artifact>>> {
        match pick_named(&self.named, &id.namespace, &id.name)
            .or(self.is_own(id).then_some(&self.root))
        {
            Some(folder) => {
                let own = self.open(folder, &id.kind, inventory.find(id))?;
                self.with_includes(own, id, inventory).map(Some)
            }
            None => self.generate(id, inventory),
        }
    }

    /// Adds what a GitRepository's `include` copies from others.
    fn with_includes(
        &self,
        own: Rc<Artifact>,
        id: &ObjectId,
        inventory: &Inventory,
    ) -> Result<Rc<Artifact>> {
        let source = inventory.find(id);
        let includes = source.map_or(&[][..], |source| source.list(&["spec", "include"]));
        if includes.is_empty() {
            return Ok(own);
        }
        let recipe = Recipe::WithIncludes(id.clone());
        if let Some(known) = self.opened.borrow().get(&recipe) {
            return Ok(known.clone());
        }
        // Sources that include each other must not lead round and round.
        self.opened.borrow_mut().insert(recipe.clone(), own.clone());
        let mut checkout = own.checkout.clone();
        for include in includes {
            let name = include
                .get("repository")
                .map_or("", |named| text(named, "name"));
            let from = join_within("", text(include, "fromPath"));
            let to = match text(include, "toPath") {
                "" => name.to_owned(),
                path => join_within("", path),
            };
            let other = ObjectId::new(&id.kind, &id.namespace, name);
            let Some(other) = self.artifact(&other, inventory)? else {
                checkout.note_absent(to, name.to_owned());
                continue;
            };
            let single_file = other.checkout.has(&from).then_some(from.as_str());
            for file in other.checkout.names_under(&from).chain(single_file) {
                let copy = join_within(&to, &file[from.len()..]);
                checkout.insert(copy, other.checkout.path_of(file));
            }
        }
        Ok(self.remember(recipe, checkout, &own.folder))
    }

    /// A folder as a source of this kind, and perhaps with this manifest, would serve it.
    pub fn open(
        &self,
        folder: &Path,
        kind: &str,
        source: Option<&Manifest>,
    ) -> Result<Rc<Artifact>> {
        let ignore = source.and_then(|source| source.text(&["spec", "ignore"]));
        let sparse: Vec<&str> = source
            .iter()
            .flat_map(|source| source.list(&["spec", "sparseCheckout"]))
            .filter_map(Value::expose_str)
            .collect();
        let recipe = Recipe::Folder {
            folder: folder.to_owned(),
            kind: kind.to_owned(),
            ignore: ignore.map(str::to_owned),
            sparse: sparse.iter().map(|folder| (*folder).to_owned()).collect(),
        };
        if let Some(known) = self.opened.borrow().get(&recipe) {
            return Ok(known.clone());
        }
        let mut checkout = if kind == "Bucket" {
            Checkout::open_bucket(folder, ignore)?
        } else {
            Checkout::open(folder, ignore)?
        };
        if !sparse.is_empty() {
            checkout.keep_only(&sparse);
        }
        if kind == "GitRepository" {
            // `helm dependency build` puts there what source-controller would download.
            let is_dependency = |name: &String| {
                name.ends_with(".tgz")
                    && Path::new(name)
                        .parent()
                        .is_some_and(|parent| parent.ends_with("charts"))
            };
            for name in git::ignored_files(folder)
                .iter()
                .filter(|name| !is_dependency(name))
            {
                checkout.leave_out_as_ignored_by_git(name);
            }
        }
        Ok(self.remember(recipe, checkout, folder))
    }

    fn remember(&self, recipe: Recipe, checkout: Checkout, folder: &Path) -> Rc<Artifact> {
        let artifact = Artifact::new(checkout, folder);
        self.opened.borrow_mut().insert(recipe, artifact.clone());
        artifact
    }

    /// An ExternalArtifact that an ArtifactGenerator copies together. One that merges or extracts
    /// is not at hand.
    fn generate(&self, id: &ObjectId, inventory: &Inventory) -> Result<Option<Rc<Artifact>>> {
        let recipe = Recipe::Generated(id.clone());
        if let Some(known) = self.opened.borrow().get(&recipe) {
            return Ok(Some(known.clone()));
        }
        let Some((generator, artifact)) = generator_of(id, inventory) else {
            return Ok(None);
        };
        let mut checkout = Checkout::default();
        for copy in artifact
            .get("copy")
            .and_then(Value::as_list)
            .unwrap_or_default()
        {
            let (alias, pattern) = text(copy, "from")
                .trim_start_matches('@')
                .split_once('/')
                .unwrap_or_default();
            let reference = generator
                .list(&["spec", "sources"])
                .iter()
                .find(|source| text(source, "alias") == alias);
            let source = reference.and_then(|reference| inventory.referent(generator, reference));
            let Some(source) = source else {
                return Ok(None);
            };
            let is_plain_copy = ["", "Overwrite"].contains(&text(copy, "strategy"));
            if source.kind == id.kind || !is_plain_copy {
                return Ok(None);
            }
            let Some(from) = self.artifact(&source, inventory)? else {
                return Ok(None);
            };
            copy_files(&from.checkout, pattern, copy, &mut checkout)?;
        }
        Ok(Some(self.remember(recipe, checkout, &self.root)))
    }
}
