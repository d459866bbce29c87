//! A SopsSecret's decrypted templates, as Secrets. Errors name a template by position and quote no
//! value.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use document::Value;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;

use crate::runtime::kubernetes::names::checked_name;

pub(super) fn secrets(spec: &Value) -> Result<Vec<Secret>, String> {
    let templates = spec
        .get("secretTemplates")
        .and_then(Value::as_list)
        .filter(|templates| !templates.is_empty());
    let mut secrets: Vec<Secret> = Vec::new();
    for (index, template) in templates
        .ok_or("spec.secretTemplates is empty; add a template")?
        .iter()
        .enumerate()
    {
        let secret =
            secret(template).map_err(|cause| format!("secretTemplates[{index}]: {cause}"))?;
        if secrets
            .iter()
            .any(|other| other.metadata.name == secret.metadata.name)
        {
            return Err(format!(
                "secretTemplates[{index}]: an earlier template has the same name; rename one"
            ));
        }
        secrets.push(secret);
    }
    Ok(secrets)
}

fn secret(template: &Value) -> Result<Secret, String> {
    let strings = |field: &str| -> Result<BTreeMap<String, String>, String> {
        let entries = template
            .get(field)
            .and_then(Value::as_map)
            .into_iter()
            .flatten();
        let not_text = |key: &str| {
            format!("{field}.{key} is not a string; put it in quotes and encrypt again")
        };
        entries
            .map(|(key, value)| {
                Ok((
                    key.clone(),
                    value.expose_str().ok_or_else(|| not_text(key))?.to_owned(),
                ))
            })
            .collect()
    };
    let text = |field: &str| {
        template
            .get(field)
            .and_then(Value::expose_str)
            .filter(|text| !text.is_empty())
    };
    let name = text("name")
        .and_then(|name| checked_name(name).ok())
        .ok_or("its name is missing, or is not a valid Secret name")?;
    let mut data: BTreeMap<_, _> = strings("stringData")?
        .into_iter()
        .map(|(key, text)| (key, ByteString(text.into_bytes())))
        .collect();
    for (key, encoded) in strings("data")? {
        let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], ""));
        let bytes = bytes.map_err(|_| {
            format!("data.{key} is not base64; encode it, or move it to stringData")
        })?;
        data.insert(key, ByteString(bytes));
    }
    let non_empty = |map: BTreeMap<String, String>| (!map.is_empty()).then_some(map);
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            labels: non_empty(strings("labels")?),
            annotations: non_empty(strings("annotations")?),
            ..Default::default()
        },
        type_: Some(text("type").unwrap_or("Opaque").to_owned()),
        data: (!data.is_empty()).then_some(data),
        ..Default::default()
    })
}
