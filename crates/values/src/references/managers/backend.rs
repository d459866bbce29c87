//! What every secret manager implements.

use std::collections::BTreeMap;

use async_trait::async_trait;
use document::{SecretBytes, Value};

use crate::references::{Address, Leases};

/// What a secret manager has under one key.
#[derive(Clone)]
pub(crate) enum Field {
    Value(Value),
    /// A string that need not be UTF-8, such as a file.
    Bytes(SecretBytes),
    /// Bytes that stand for their base64 unless raw ones are asked for, as argocd-vault-plugin
    /// prints AWS's.
    #[cfg(feature = "aws")]
    Binary(SecretBytes),
    /// It counts as missing.
    #[cfg(feature = "azure")]
    Disabled,
}

pub(crate) type Fields = BTreeMap<String, Field>;

#[cfg(any(feature = "aws", feature = "vault", test))]
pub(crate) fn fields_of(values: document::Map) -> Fields {
    values
        .into_iter()
        .map(|(key, value)| (key, Field::Value(value)))
        .collect()
}

impl Field {
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Value(value) => value.memory_size(),
            Self::Bytes(bytes) => bytes.expose().len(),
            #[cfg(feature = "aws")]
            Self::Binary(bytes) => bytes.expose().len(),
            #[cfg(feature = "azure")]
            Self::Disabled => 0,
        }
    }
}

/// A secret manager.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// What one request reads, so that it is read once. By default all keys of a path come
    /// together.
    fn unit(&self, address: &Address) -> Address {
        Address {
            key: String::new(),
            ..address.clone()
        }
    }

    /// The keys of a [`unit`](Self::unit).
    async fn read(&self, unit: &Address, leases: &mut Leases) -> Result<Fields, services::Error>;
}
