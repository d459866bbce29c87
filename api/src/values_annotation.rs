//! Our fields as YAML in an annotation, where no schema of the API server checks them.

use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Decryption, FilesSourceRef, ValuesReferences};

pub(crate) struct Fields {
    pub values_files_plain: Option<Vec<String>>,
    pub values_files_encrypted: Option<Vec<String>>,
    pub values_files_source_ref: Option<FilesSourceRef>,
    pub decryption: Option<Decryption>,
    pub values_references: Option<ValuesReferences>,
}

static SCHEMAS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    let mut schemas = crate::crd::spec_fields();
    schemas.remove("valuesBinding");
    schemas
});

/// What the annotation holds, not yet checked against our fields. The error says what is wrong.
pub fn annotation_content(yaml: &str) -> Result<Map<String, Value>, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    match serde_saphyr::from_str_with_options(yaml, options) {
        Ok(Value::Object(written)) => Ok(written),
        Ok(Value::Null) => Ok(Map::new()),
        Ok(_) => Err("it must be a map of our fields".into()),
        Err(error) => Err(format!("it is not valid YAML: {error}")),
    }
}

/// The error says what is wrong.
pub(crate) fn parse(yaml: &str) -> Result<Fields, String> {
    let written = annotation_content(yaml)?;
    if let Some(path) = unknown_field(&written, &SCHEMAS) {
        return Err(format!("unknown field {path}"));
    }
    let fields = Fields {
        values_files_plain: field(&written, "valuesFilesPlain")?,
        values_files_encrypted: field(&written, "valuesFilesEncrypted")?,
        values_files_source_ref: field(&written, "valuesFilesSourceRef")?,
        decryption: field(&written, "decryption")?,
        values_references: field(&written, "valuesReferences")?,
    };
    let lists_files =
        fields.values_files_plain.is_some() || fields.values_files_encrypted.is_some();
    if !lists_files && fields.values_references.is_none() {
        return Err(
            "it has neither valuesFilesEncrypted nor valuesFilesPlain nor valuesReferences".into(),
        );
    }
    Ok(fields)
}

fn field<T: DeserializeOwned>(
    written: &Map<String, Value>,
    name: &str,
) -> Result<Option<T>, String> {
    let value = written.get(name).cloned().unwrap_or_default();
    serde_json::from_value(value).map_err(|error| format!("{name}: {error}"))
}

fn unknown_field(written: &Map<String, Value>, schemas: &Map<String, Value>) -> Option<String> {
    written.iter().find_map(|(name, value)| {
        let Some(schema) = schemas.get(name) else {
            return Some(name.clone());
        };
        let inner = unknown_field(value.as_object()?, schema["properties"].as_object()?)?;
        Some(format!("{name}.{inner}"))
    })
}
