//! OpenStack's clouds.yaml, as the `OS_*` settings that it stands for.

use std::path::{Path, PathBuf};

use document::{Dialect, Format, Map, Value};
use services::Settings;

use crate::keys::KeyError;

/// The entry that `OS_CLOUD` names. secure.yaml beside the file is merged over it.
pub(crate) fn read_cloud(environment: &Settings, name: &str) -> Result<Settings, KeyError> {
    let path = find(environment)
        .ok_or_else(|| KeyError::new("OS_CLOUD is set, but there is no clouds.yaml"))?;
    let mut file = read(&path)?;
    let secure = environment
        .get("OS_CLIENT_SECURE_FILE")
        .map_or(path.with_file_name("secure.yaml"), PathBuf::from);
    if secure.exists() {
        Value::merge_maps(&mut file, read(&secure)?);
    }
    let cloud = file
        .get("clouds")
        .and_then(|clouds| clouds.get(name)?.as_map());
    let cloud = cloud.ok_or_else(|| {
        KeyError::new(format!(
            "{} has no cloud {name:?}; check OS_CLOUD",
            path.display()
        ))
    })?;
    let beside_auth = ["region_name", "interface", "cacert"]
        .into_iter()
        .filter_map(|field| cloud.get_key_value(field));
    let mut settings = Settings::default();
    settings.trusted = true;
    for (field, value) in cloud
        .get("auth")
        .and_then(Value::as_map)
        .into_iter()
        .flatten()
        .chain(beside_auth)
    {
        if let Value::Int(_) | Value::Float(_) = value {
            return Err(KeyError::new(format!(
                "{}: {field} is a number; put it in quotes",
                path.display()
            )));
        }
        settings.set(
            &format!("OS_{}", field.to_uppercase()),
            value.expose_str().unwrap_or_default(),
        );
    }
    for overriding in ["OS_REGION_NAME", "OS_INTERFACE", "OS_PASSWORD", "OS_CACERT"] {
        if let Some(value) = environment.get(overriding) {
            settings.set(overriding, value);
        }
    }
    Ok(settings)
}

/// OpenStack's own tools look in the working directory first. Ours is a repository, whose authors
/// could name any address there.
fn find(environment: &Settings) -> Option<PathBuf> {
    if let Some(named) = environment.get("OS_CLIENT_CONFIG_FILE") {
        return Some(named.into());
    }
    let home = environment
        .get("HOME")
        .map(|home| Path::new(home).join(".config"));
    let folders = [
        environment.get("XDG_CONFIG_HOME").map(PathBuf::from),
        home,
        Some("/etc".into()),
    ];
    folders
        .into_iter()
        .flatten()
        .map(|folder| folder.join("openstack/clouds.yaml"))
        .find(|path| path.exists())
}

fn read(path: &Path) -> Result<Map, KeyError> {
    let failed = |cause: &dyn std::fmt::Display| {
        KeyError::new(format!("cannot read {}: {cause}", path.display()))
    };
    let bytes = document::SecretBytes::from(std::fs::read(path).map_err(|error| failed(&error))?);
    let documents = document::parse(bytes.expose(), Format::Yaml, Dialect::Sops)
        .map_err(|error| failed(&error))?;
    documents
        .first()
        .map_or(Ok(Map::new()), |root| root.to_map())
        .map_err(|error| failed(&error))
}
