//! Whether the specs of two sources name one repository.

use api::SourceSpec;
use url::Url;

/// The SSH and the HTTPS address of one repository count as the same.
pub fn has_same_address(one: &SourceSpec, other: &SourceSpec) -> bool {
    address(one) == address(other)
}

pub fn has_same_ref(one: &SourceSpec, other: &SourceSpec) -> bool {
    reference(one) == reference(other)
}

fn address(spec: &SourceSpec) -> String {
    let Some(url) = spec.url.as_deref().and_then(|url| Url::parse(url).ok()) else {
        let parts = [&spec.url, &spec.endpoint, &spec.bucket_name, &spec.prefix];
        return parts
            .map(|part| part.as_deref().unwrap_or_default())
            .join("/");
    };
    let port = if url.scheme() == "ssh" {
        None
    } else {
        url.port()
    };
    let path = url.path().trim_end_matches('/').trim_end_matches(".git");
    format!(
        "{}:{}{path}",
        url.host_str().unwrap_or_default().to_lowercase(),
        port.unwrap_or_default()
    )
}

/// The field of `ref` that counts, with a branch or tag by its full name.
fn reference(spec: &SourceSpec) -> String {
    let field = |name: &str| {
        spec.reference
            .as_ref()?
            .get(name)
            .filter(|text| !text.is_empty())
    };
    let by_precedence = [
        ("commit", ""),
        ("digest", ""),
        ("name", ""),
        ("semver", "semver:"),
        ("tag", "refs/tags/"),
        ("branch", "refs/heads/"),
    ];
    let named = by_precedence
        .iter()
        .find_map(|(name, prefix)| Some(format!("{prefix}{}", field(name)?)));
    named.unwrap_or_else(|| "refs/heads/master".to_owned())
}
