//! A folder for each thing that has been fetched.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::digest;
use values::mask::Mask;

use crate::{Console, WorkspaceOptions};

pub struct Cache {
    offline: bool,
    /// An address can have a secret variable in it.
    mask: Mask,
    console: &'static dyn Console,
    /// Nothing is tried twice in one run.
    outcomes: RefCell<HashMap<String, Result<PathBuf, String>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reference {
    /// It always means the same content, such as a version or a commit.
    Pinned,
    Moving,
}

fn root() -> Result<PathBuf> {
    let named = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let root = named.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(root
        .context("there is no folder for the cache; set XDG_CACHE_HOME")?
        .join("flux-sops"))
}

impl Cache {
    pub fn new(options: &WorkspaceOptions, mask: Mask) -> Self {
        Self {
            offline: options.offline,
            mask,
            console: options.console,
            outcomes: RefCell::default(),
        }
    }

    /// The folder for `what`. `fetch` fills an empty one.
    pub(super) fn get(
        &self,
        what: &str,
        reference: Reference,
        fetch: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let mut outcomes = self.outcomes.borrow_mut();
        let outcome = outcomes.entry(what.to_owned()).or_insert_with(|| {
            self.refresh(what, reference, fetch)
                .map_err(|error| self.mask.apply(&format!("{error:#}")))
        });
        outcome.clone().map_err(|cause| anyhow!(cause))
    }

    fn refresh(
        &self,
        what: &str,
        reference: Reference,
        fetch: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let root = root()?;
        let folder = root.join(hex::encode(digest::digest(
            &digest::SHA256,
            what.as_bytes(),
        )));
        if folder.exists() && (self.offline || reference == Reference::Pinned) {
            return Ok(folder);
        }
        if self.offline {
            bail!("{what} is not in the cache; run once without --offline");
        }
        self.console
            .note(&format!("fetching {}", self.mask.apply(what)));
        std::fs::create_dir_all(&root)
            .with_context(|| format!("cannot create {}", root.display()))?;
        // It gets its name only when it is whole.
        let scratch = tempfile::tempdir_in(&root)?;
        let fetched = scratch.path().join("new");
        std::fs::create_dir(&fetched)?;
        fetch(&fetched).with_context(|| {
            format!("cannot fetch {what}; check its address, its version and your login")
        })?;
        if folder.exists() {
            std::fs::rename(&folder, scratch.path().join("old"))?;
        }
        std::fs::rename(&fetched, &folder)?;
        Ok(folder)
    }
}
