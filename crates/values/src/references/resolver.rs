//! Replaces the placeholders in a tree of values.

use std::collections::HashMap;
use std::fmt::Write;

use document::leaves::{for_each_leaf, push_key};
use document::{Map, SecretText, Value};
use services::{Scope, Settings};

use super::managers::backend::{Backend, Field, Fields};
use super::managers::delinea;
use super::modifier::Piped;
use super::placeholder::Placeholder;
use super::shield::Shield;
use super::{Address, Leases, modifier, placeholder};
use crate::{Cause, Error, Stage};

/// Distinct secrets that one resolution may read.
const MAX_READS: usize = 1000;

/// Reads each path once, so that a user name and a password from one path belong together.
pub struct Resolver {
    scope: Scope,
    settings: Settings,
    /// By path, key, version and the KV version that an annotation asks for.
    pub(super) read: HashMap<[Option<String>; 4], Fields>,
    resolved_bytes: usize,
    shield: Shield,
    /// Those that were held before, and any that this resolver obtained. Store them even if
    /// resolving fails.
    pub leases: Leases,
    /// Every fetched value, for masking.
    pub fetched: crate::mask::Mask,
}

/// What a manifest's annotations change. Values files have none.
#[derive(Clone, Copy, Default)]
pub(super) struct Rules<'a> {
    pub(super) default_path: Option<(&'a str, Option<&'a str>)>,
    pub(super) kv_version: Option<&'a str>,
    /// Binary secrets are not put in base64 unless a modifier asks.
    #[cfg_attr(not(feature = "aws"), expect(dead_code))]
    pub(super) takes_raw_bytes: bool,
}

pub(super) enum Failure {
    /// The path exists, and lacks the key.
    MissingKey(String),
    Other(String),
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl Failure {
    pub(super) fn at(self, path: &str) -> Error {
        let (Self::MissingKey(message) | Self::Other(message)) = self;
        let cause = Cause::Placeholder {
            path: path.to_owned(),
        };
        Error {
            cause,
            ..Stage::Reference.error(format!("{path}: {message}"))
        }
    }
}

/// The faults in a file's placeholders that show without a secret manager.
pub fn check_syntax(values: &Map) -> Vec<Error> {
    let mut faults = Vec::new();
    for_each_leaf(values, &mut |path, leaf| {
        let fault = leaf
            .expose_str()
            .and_then(|text| placeholder::find(text, None).err());
        faults.extend(fault.map(|message| Failure::Other(message).at(path)));
    });
    faults
}

impl Resolver {
    pub fn new(scope: Scope, settings: Settings, leases: Leases) -> Self {
        Self {
            scope,
            settings,
            read: HashMap::new(),
            resolved_bytes: 0,
            shield: Shield::default(),
            leases,
            fetched: Default::default(),
        }
    }

    pub async fn resolve_values(&mut self, values: &mut Map) -> Result<(), Error> {
        // A typo further down should not cost a lease.
        if let Some(fault) = check_syntax(values).into_iter().next() {
            return Err(fault);
        }
        for (path, value) in candidates(values, |text| text.contains("path:")) {
            let text = SecretText::from(value.expose_str().unwrap_or_default());
            *value = self
                .resolve_text(text.expose(), Rules::default())
                .await
                .map_err(|failure| failure.at(&path))?;
        }
        Ok(())
    }

    /// Keeps these values from being taken for placeholders where a chart has rendered them.
    pub fn shield(&mut self, values: &Map) {
        for_each_leaf(values, &mut |_, leaf| {
            let text = leaf.expose_str().unwrap_or_default();
            self.shield.add(text);
            self.shield.add(
                placeholder::inside_base64(text)
                    .unwrap_or_default()
                    .expose(),
            );
        });
    }

    /// Strings are spliced in, and so are numbers and booleans with text around them. Any other
    /// value takes the place of the whole text.
    pub(super) async fn resolve_text(
        &mut self,
        text: &str,
        rules: Rules<'_>,
    ) -> Result<Value, Failure> {
        let mut spliced = String::new();
        let mut typed = None;
        let mut position = 0;
        for placeholder in self.shield.find(text, rules.default_path)? {
            let value = self.value_of(&placeholder, rules).await?;
            self.resolved_bytes += value.memory_size();
            super::size::check_size(self.resolved_bytes)?;
            self.fetched
                .add_values(&Map::from([(String::new(), value.clone())]));
            spliced.push_str(&text[position..placeholder.range.start]);
            position = placeholder.range.end;
            match value.expose_str() {
                Some(text) => spliced.push_str(text),
                None if placeholder.range.len() == text.trim().len() => typed = Some(value),
                None if matches!(value, Value::Map(_) | Value::List(_)) => typed = Some(value),
                None => spliced.push_str(&value.expose_json().to_string()),
            }
        }
        spliced.push_str(&text[position..]);
        Ok(typed.unwrap_or(Value::Text(spliced.into())))
    }

    async fn value_of(
        &mut self,
        placeholder: &Placeholder,
        rules: Rules<'_>,
    ) -> Result<Value, Failure> {
        let Address { path, key, .. } = &placeholder.address;
        let input = match self.look_up(&placeholder.address, rules).await? {
            None | Some(Field::Value(Value::Null)) => {
                return Err(Failure::MissingKey(format!(
                    "{path} has no key {key:?}; add it, or correct the placeholder"
                )));
            }
            #[cfg(feature = "azure")]
            Some(Field::Disabled) => {
                return Err(Failure::MissingKey(format!(
                    "{key:?} in {path} is disabled; enable it"
                )));
            }
            #[cfg(feature = "aws")]
            Some(Field::Binary(bytes))
                if placeholder.modifiers.is_empty() && !rules.takes_raw_bytes =>
            {
                return Ok(modifier::apply_all(
                    &[modifier::Modifier::Base64Encode],
                    Piped::Bytes(bytes),
                )?);
            }
            #[cfg(feature = "aws")]
            Some(Field::Binary(bytes)) => Piped::Bytes(bytes),
            Some(Field::Bytes(bytes)) => Piped::Bytes(bytes),
            Some(Field::Value(value)) => Piped::from(value),
        };
        Ok(modifier::apply_all(&placeholder.modifiers, input)?)
    }

    async fn look_up(
        &mut self,
        address: &Address,
        rules: Rules<'_>,
    ) -> Result<Option<Field>, Failure> {
        let Address { path, key, .. } = address;
        let failed = |error: services::Error| format!("cannot read {path}: {error}");
        self.check_path(path)?;
        let backend = self.backend(rules).map_err(failed)?;
        let unit = backend.unit(address);
        let memo = [
            Some(unit.path.clone()),
            Some(unit.key.clone()),
            unit.version.clone(),
            rules.kv_version.map(str::to_owned),
        ];
        if !self.read.contains_key(&memo) {
            if self.read.len() >= MAX_READS {
                return Err(format!(
                    "limit exceeded: the files refer to more than {MAX_READS} secrets"
                )
                .into());
            }
            let secrets = backend
                .read(&unit, &mut self.leases)
                .await
                .map_err(failed)?;
            self.resolved_bytes += secrets.values().map(Field::memory_size).sum::<usize>();
            self.read.insert(memo.clone(), secrets);
        }
        Ok(self.read[&memo].get(key).cloned())
    }

    fn check_path(&self, path: &str) -> Result<(), String> {
        let Some(pattern) = self.settings.get("AVP_PATH_VALIDATION") else {
            return Ok(());
        };
        let regex = regex::RegexBuilder::new(pattern)
            .size_limit(1 << 20)
            .build();
        let regex = regex.map_err(|_| {
            "AVP_PATH_VALIDATION is not a valid pattern, or is too large".to_owned()
        })?;
        if regex.is_match(path) {
            Ok(())
        } else {
            Err(format!(
                "the path {path} is not allowed by AVP_PATH_VALIDATION"
            ))
        }
    }

    fn backend(&self, rules: Rules<'_>) -> Result<Box<dyn Backend>, services::Error> {
        let scope = self.scope.clone();
        let mut settings = self.settings.clone();
        if let Some(version) = rules.kv_version {
            settings.set("AVP_KV_VERSION", version);
        }
        match self.settings.require("AVP_TYPE")?.trim() {
            #[cfg(feature = "vault")]
            "vault" => Ok(Box::new(super::managers::vault::VaultSecrets {
                scope,
                settings,
            })),
            #[cfg(feature = "azure")]
            "azurekeyvault" => Ok(Box::new(super::managers::azure::AzureSecrets {
                scope,
                settings,
            })),
            #[cfg(feature = "aws")]
            "awssecretsmanager" => Ok(Box::new(super::managers::aws::AwsSecrets {
                scope,
                settings,
            })),
            #[cfg(feature = "gcp")]
            "gcpsecretmanager" => Ok(Box::new(super::managers::gcp::GoogleSecrets {
                scope,
                settings,
            })),
            "delineasecretserver" => Ok(Box::new(delinea::SecretServer { scope, settings })),
            _ => Err(services::Error::new(
                "this AVP_TYPE is unsupported; a full build has vault, awssecretsmanager, azurekeyvault, \
                 gcpsecretmanager and delineasecretserver",
            )),
        }
    }
}

/// The strings that may hold a placeholder, with their paths. Keys are never scanned.
pub(super) fn candidates(
    values: &mut Map,
    may_hold: fn(&str) -> bool,
) -> Vec<(String, &mut Value)> {
    fn walk<'a>(
        value: &'a mut Value,
        path: String,
        may_hold: fn(&str) -> bool,
        found: &mut Vec<(String, &'a mut Value)>,
    ) {
        match value {
            Value::Map(map) => walk_map(map, &path, may_hold, found),
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let mut path = path.clone();
                    let _ = write!(path, "[{index}]");
                    walk(item, path, may_hold, found);
                }
            }
            _ if value.expose_str().is_some_and(may_hold) => found.push((path, value)),
            _ => {}
        }
    }
    fn walk_map<'a>(
        map: &'a mut Map,
        parent: &str,
        may_hold: fn(&str) -> bool,
        found: &mut Vec<(String, &'a mut Value)>,
    ) {
        for (key, value) in map {
            // Only messages use the path, and a long one would be copied for each value below it.
            let mut path = parent[..parent.floor_char_boundary(300)].to_owned();
            push_key(&mut path, key);
            walk(
                value,
                path[..path.floor_char_boundary(300)].to_owned(),
                may_hold,
                found,
            );
        }
    }
    let mut found = Vec::new();
    walk_map(values, "", may_hold, &mut found);
    found
}
