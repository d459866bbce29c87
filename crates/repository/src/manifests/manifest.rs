//! One Kubernetes manifest: its fields, where they were written, and its decryption.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Dialect, Format, Map, Node, SecretBytes, Value};
use sops::keys::Keyring;
use values::Stage;
use values::mask::Mask;
use values::pipeline::ValuesFile;

use super::annotation::{self, ANNOTATION, FILE_LISTS, OUR_FIELDS};
use super::origin::Origin;
use super::place::{Place, descend};

/// With the value `disabled`, as a label or an annotation, it keeps variables from being
/// substituted.
const SUBSTITUTE_MARK: &str = "kustomize.toolkit.fluxcd.io/substitute";
/// The same, as an annotation, for decryption.
const DECRYPT_MARK: &str = "kustomize.toolkit.fluxcd.io/decrypt";

#[derive(Clone)]
pub struct Manifest {
    pub file: ValuesFile,
    pub node: Node,
    /// The same content as values, with YAML's merge keys applied.
    pub fields: Map,
    /// What the annotation `flux-sops/values` holds.
    pub(crate) annotated: Option<Value>,
    /// The fields as someone without a key knows them. `None` if no secret has gone into it.
    pub(crate) public: Option<Map>,
    /// Its place among the file's documents, if sops encrypted them all together.
    document: Option<usize>,
    /// `None` unless a Kustomization has built the manifest.
    pub(crate) origin: Option<Origin>,
}

/// As kustomize reads manifests: a key that stands twice in a map is an error.
pub fn parse(file: &ValuesFile) -> Result<Vec<Manifest>, values::Error> {
    let manifests = parse_with_duplicate_keys(file)?;
    for manifest in &manifests {
        let checked = manifest.node.refuse_duplicate_keys();
        checked.map_err(|error| values::Error::from_sops(Stage::File, &file.name, error))?;
    }
    Ok(manifests)
}

/// As Argo CD reads manifests: of two equal keys, the last counts.
pub fn parse_with_duplicate_keys(file: &ValuesFile) -> Result<Vec<Manifest>, values::Error> {
    let fail = |error| values::Error::from_sops(Stage::File, &file.name, error);
    let documents = document::parse(&file.content, Format::Yaml, Dialect::Helm).map_err(fail)?;
    let documents: Vec<(usize, &Node)> = documents
        .iter()
        .enumerate()
        .filter(|(_, root)| !root.is_null())
        .collect();
    let macs: BTreeSet<Option<&str>> = documents
        .iter()
        .map(|(_, root)| root.get("sops")?.get("mac")?.expose_str())
        .collect();
    let mut manifests = Vec::new();
    for (index, document) in documents {
        let is_list = document.get("kind").and_then(Node::expose_str) == Some("List");
        let nodes = if is_list {
            document
                .get("items")
                .into_iter()
                .flat_map(Node::items)
                .collect()
        } else {
            vec![document]
        };
        for node in nodes {
            let fields = node.to_map().map_err(fail)?;
            let is_encrypted_as_one = macs.len() == 1 && !is_list;
            let document = is_encrypted_as_one.then_some(index);
            manifests.push(Manifest {
                file: file.clone(),
                node: node.clone(),
                annotated: annotation::fields_in(&fields),
                fields,
                public: None,
                document,
                origin: None,
            });
        }
    }
    Ok(manifests)
}

impl Manifest {
    pub(crate) fn with_fields(&self, fields: Map) -> Self {
        Self {
            annotated: annotation::fields_in(&fields),
            fields,
            ..self.clone()
        }
    }

    /// As someone without a key knows it: a secret variable is as written, and an encrypted value
    /// is ciphertext.
    pub(crate) fn without_secrets(&self) -> Self {
        self.with_fields(self.public.as_ref().unwrap_or(&self.fields).clone())
    }

    fn with_plaintext(&self, fields: Map) -> Self {
        Self {
            public: Some(self.fields.clone()),
            ..self.with_fields(fields)
        }
    }

    /// One of our fields is found under `spec` also if it is written in the annotation.
    pub fn value(&self, path: &[&str]) -> Option<&Value> {
        let (start, rest) = match self.path_in_annotation(path) {
            Some(inner) => (self.annotated.as_ref()?, inner),
            None => (self.fields.get(path[0])?, &path[1..]),
        };
        rest.iter().try_fold(start, |value, key| value.get(key))
    }

    pub(crate) fn has_values_annotation(&self) -> bool {
        self.value(&ANNOTATION).is_some()
    }

    /// The path from the annotation's root, if the annotation stands in for this field of the spec.
    fn path_in_annotation<'a>(&self, path: &'a [&'a str]) -> Option<&'a [&'a str]> {
        let ["spec", field, ..] = path else {
            return None;
        };
        if !OUR_FIELDS.contains(field) || !self.has_values_annotation() {
            return None;
        }
        let is_in_spec = self
            .fields
            .get("spec")
            .is_some_and(|spec| spec.get(field).is_some());
        if is_in_spec { None } else { Some(&path[1..]) }
    }

    /// A field as a message names it.
    pub(crate) fn name_of(&self, path: &[&str]) -> String {
        match self.path_in_annotation(path) {
            Some(inner) => format!("{} in the annotation", inner.join(".")),
            None => path.join("."),
        }
    }

    pub fn text(&self, path: &[&str]) -> Option<&str> {
        self.value(path)?.expose_str()
    }

    pub fn kind(&self) -> &str {
        self.text(&["kind"]).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text(&["metadata", "name"]).unwrap_or_default()
    }

    pub fn list(&self, path: &[&str]) -> &[Value] {
        self.value(path)
            .and_then(Value::as_list)
            .unwrap_or_default()
    }

    pub fn is_true(&self, path: &[&str]) -> bool {
        self.value(path) == Some(&Value::Bool(true))
    }

    /// Whether it is of this kind in Flux's API group, such as `kustomize`.
    pub fn is_flux(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind
            && self
                .text(&["apiVersion"])
                .is_some_and(|version| version.starts_with(&format!("{group}.toolkit.fluxcd.io/")))
    }

    pub fn has_our_fields(&self) -> bool {
        let has = |list: &[&str]| self.value(&list[..2]).is_some();
        FILE_LISTS.into_iter().any(has) || self.has_values_annotation()
    }

    /// Where the user has written a field, or as much of its path as is there. A number stands for
    /// a list's item.
    pub(crate) fn place_of(&self, path: &[&str]) -> Place {
        if let Some(inner) = self.path_in_annotation(path) {
            return self.place_in_annotation(inner);
        }
        match &self.origin {
            Some(origin) => origin.place_of(&self.node, path),
            None => Place {
                file: self.file.name.clone(),
                line: descend(&self.node, path).map_or_else(|line| line, |(_, line)| line),
            },
        }
    }

    pub(crate) fn place_in_annotation(&self, path: &[&str]) -> Place {
        let key = self.place_of(&ANNOTATION);
        let content = match self.origin {
            Some(_) => std::fs::read(&key.file).unwrap_or_default(),
            None => self.file.content.to_vec(),
        };
        let Ok(text) = document::decode_text(&content) else {
            return key;
        };
        let Some(key_line) = text
            .expose()
            .lines()
            .nth(key.line.saturating_sub(1) as usize)
        else {
            return key;
        };
        let yaml = self.text(&ANNOTATION).unwrap_or_default();
        Place {
            line: key.line + annotation::lines_below_key(key_line, yaml, path),
            file: key.file,
        }
    }

    pub fn error_at(&self, path: &[&str], message: impl Into<String>) -> values::Error {
        self.place_of(path).error(message)
    }

    pub(crate) fn decryption_error(&self, error: sops::Error) -> values::Error {
        let Place { file, line } = self.place_of(&[]);
        let error = values::Error::from_sops(Stage::Decryption, &file, error);
        values::Error {
            line: Some(line),
            message: format!("{} {}: {}", self.kind(), self.name(), error.message),
            ..error
        }
    }

    /// Without a Kustomization at hand, one that decrypts is assumed.
    pub(crate) fn is_decrypted_by_flux(&self) -> bool {
        let mark = self.text(&["metadata", "annotations", DECRYPT_MARK]);
        let is_exempt = mark.is_some_and(|mark| mark.eq_ignore_ascii_case("disabled"));
        let origin = self.origin.as_ref();
        !is_exempt && origin.is_none_or(|origin| origin.applier.decrypts)
    }

    /// Adds each value that someone without a key does not know, and its secret variables.
    pub(crate) fn add_secrets_to(&self, mask: &mut Mask) {
        let Some(public) = &self.public else { return };
        for (_, variable) in self.origin.iter().flat_map(Origin::variables) {
            variable.add_to(mask);
        }
        mask.add_changed_values(&self.fields, public);
    }

    /// Fails if it has a variable whose value is not at hand, or a part that no key has opened.
    pub(crate) fn require_resolved(&self) -> Result<(), values::Error> {
        let Some(origin) = &self.origin else {
            return Ok(());
        };
        if let Some(error) = &origin.locked {
            return Err(error.clone());
        }
        let Some(name) = origin.unresolved.first() else {
            return Ok(());
        };
        let message = if origin.used.contains(name) {
            format!("${{{name}}} is encrypted; give its key")
        } else {
            format!(
                "${{{name}}} may come from an object of substituteFrom that is not at hand; add it with -f, or give its key"
            )
        };
        Err(values::Error {
            cause: values::Cause::UnknownVariable,
            ..self.error_at_variable(name, message)
        })
    }

    /// At the first line of its file that has the variable.
    pub(crate) fn error_at_variable(&self, name: &str, message: String) -> values::Error {
        let pattern = format!(r"\$\{{#?{}\b", regex::escape(name));
        let pattern = regex::Regex::new(&pattern).expect("the name is escaped");
        self.error_at_text(|text| pattern.is_match(text), message)
    }

    /// At the first line that passes `test`, in its own file or a patch of it.
    pub(crate) fn error_at_text(
        &self,
        test: impl Fn(&str) -> bool,
        message: String,
    ) -> values::Error {
        let own = self.place_of(&[]);
        let patches = self
            .origin
            .iter()
            .flat_map(|origin| &origin.applier.patches);
        let patches = patches.filter(|patch| patch.may_apply_to(self.kind(), [self.name(); 2]));
        let in_file = |start: &Place| {
            let content = std::fs::read(&start.file).ok()?;
            let text = document::decode_text(&content).ok()?;
            let mut lines = text.expose().lines().zip(1..);
            let (_, line) = lines.find(|(text, line)| *line >= start.line && test(text))?;
            Some(Place {
                line,
                ..start.clone()
            })
        };
        let found = in_file(&own).or_else(|| patches.map(|patch| &patch.start).find_map(in_file));
        found
            .unwrap_or_else(|| self.place_of(&["metadata"]))
            .error(message)
    }

    pub(crate) fn is_exempt_from_substitution(&self) -> bool {
        let is_disabled_in =
            |part| self.text(&["metadata", part, SUBSTITUTE_MARK]) == Some("disabled");
        is_disabled_in("labels") || is_disabled_in("annotations")
    }

    /// Whether it has the `sops` block by which a Kustomization knows to decrypt it.
    pub fn is_encrypted(&self) -> bool {
        self.value(&["sops", "mac"]).is_some()
    }

    /// Whether Flux decrypts a part of it that no key opens here.
    pub(crate) fn is_locked(&self) -> bool {
        self.origin
            .as_ref()
            .is_some_and(|origin| origin.locked.is_some())
    }

    /// Whether a decrypted value or a secret variable has gone into it.
    pub fn holds_secrets(&self) -> bool {
        self.public.is_some()
    }

    /// A built manifest has been decrypted already, if any key opens it.
    pub async fn decrypted(&self, keyring: &Keyring) -> Result<Self> {
        self.require_resolved()?;
        if !self.is_encrypted() || self.origin.is_some() {
            return Ok(self.clone());
        }
        let Some(index) = self.document else {
            let message = "this manifest is encrypted, and its MAC can be verified only in the file that sops wrote; \
                           pass that file";
            bail!(self.error_at(&[], message));
        };
        let fail = |error| self.file.error(error);
        let encrypted = self.file.parse_encrypted().map_err(fail)?;
        let key = keyring.data_key(encrypted.metadata()).await.map_err(fail)?;
        let fields = encrypted
            .decrypt_documents(&key)
            .map_err(fail)?
            .into_iter()
            .nth(index);
        Ok(self.with_plaintext(fields.context("the file's documents cannot be told apart")?))
    }

    /// Decrypts without checking the MAC: kustomize rewrites a manifest beyond what a MAC survives,
    /// so kustomize-controller does not check it either.
    pub(crate) async fn decrypted_without_mac(
        &self,
        keyring: &Keyring,
    ) -> Result<Self, values::Error> {
        if !self.is_encrypted() {
            return Ok(self.clone());
        }
        let fail = |error| self.decryption_error(error);
        let encrypted = self.as_sops_file().map_err(fail)?.without_comments();
        let key = keyring.data_key(encrypted.metadata()).await.map_err(fail)?;
        let fields = encrypted.decrypt_stored_object_without_verifying_mac(&key);
        Ok(self.with_plaintext(fields.map_err(fail)?))
    }

    /// The manifest as it stands, which need not be as sops wrote it.
    pub(crate) fn as_sops_file(&self) -> Result<sops::EncryptedFile, sops::Error> {
        let json = document::emit::json(&self.fields);
        sops::EncryptedFile::parse(json.expose().as_bytes().to_vec(), Format::Json)
    }

    /// An entry of a Secret or ConfigMap.
    pub fn entry(&self, key: &str) -> Result<Option<SecretBytes>, values::Error> {
        let is_secret = self.kind() == "Secret";
        let section = if is_secret && self.value(&["stringData", key]).is_some() {
            "stringData"
        } else {
            "data"
        };
        let Some(value) = self.value(&[section, key]) else {
            return Ok(None);
        };
        let text = value.expose_str().ok_or_else(|| {
            self.error_at(
                &[section, key],
                "the entry is not a string; put it in quotes",
            )
        })?;
        if !is_secret || section == "stringData" {
            return Ok(Some(text.as_bytes().into()));
        }
        match BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")) {
            Ok(bytes) => Ok(Some(bytes.into())),
            Err(_) => Err(self.error_at(
                &[section, key],
                "the entry is not base64; encode it, or use stringData",
            )),
        }
    }

    pub fn entry_names(&self) -> impl Iterator<Item = &String> {
        ["data", "stringData"]
            .into_iter()
            .filter_map(|section| self.value(&[section])?.as_map())
            .flat_map(Map::keys)
    }
}
