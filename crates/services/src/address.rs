//! Which addresses may be called. Files and tenants name addresses, so none is trusted until it is listed.

use std::str::FromStr;

use url::Url;

use super::Scope;
use crate::keys::KeyError;

/// An allowed address: a scheme, host and port, and every path below its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl FromStr for Endpoint {
    type Err = KeyError;

    fn from_str(address: &str) -> Result<Self, KeyError> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
                // A server may decode an escaped slash or dot, and so leave the allowed path.
                && !url.path().contains(['%', ';'])
        };
        let invalid = || KeyError::new("the address must look like https://host:port/path, with no user name or query");
        Url::parse(address).ok().filter(is_plain).map(Self).ok_or_else(invalid)
    }
}

impl Endpoint {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn covers(&self, other: &Endpoint) -> bool {
        let below = other.0.path().strip_prefix(self.0.path().trim_end_matches('/'));
        self.0.origin() == other.0.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether this is HTTPS on one of `hosts`, where a leading dot stands for any one name before it.
    fn is_official(&self, hosts: &[&str]) -> bool {
        let host = self.0.host_str().unwrap_or_default();
        let matches = |official: &&str| match host.strip_suffix(official) {
            Some(label) if official.starts_with('.') => !label.is_empty() && !label.contains('.'),
            rest => rest == Some(""),
        };
        self.0.scheme() == "https" && self.0.port().is_none() && hosts.iter().any(matches)
    }
}

impl Scope {
    /// Passes an address that is on one of a provider's `official` hosts, or that the administrator has listed.
    pub fn admit(&self, address: &str, official: &[&str]) -> Result<Url, KeyError> {
        let endpoint: Endpoint = address.parse()?;
        if endpoint.is_official(official) || self.config().allowed.iter().any(|allowed| allowed.covers(&endpoint)) {
            return Ok(endpoint.0);
        }
        let who = if self.config().single_user { "if you trust it, pass it" } else { "an administrator can list it" };
        let origin = endpoint.0.origin().ascii_serialization();
        Err(KeyError::new(format!(
            "the address {origin} is not allowed and was not called; {who} with --allow-endpoint"
        )))
    }

    /// As [`admit`](Self::admit), but an address from the process's own settings needs no listing.
    pub fn admit_unless(&self, trusted: bool, address: &str, official: &[&str]) -> Result<Url, KeyError> {
        if trusted { address.parse().map(|endpoint: Endpoint| endpoint.0) } else { self.admit(address, official) }
    }

    /// A provider's address, unless the process's environment overrides it.
    pub fn endpoint(&self, variable: &str, default: &str) -> Result<Url, KeyError> {
        self.admit_unless(true, self.config().environment.get(variable).unwrap_or(default), &[])
    }
}

/// Appends a path as data: each segment is escaped, and none may climb out of `base`.
pub fn join_path(base: &Url, path: &str) -> Result<Url, KeyError> {
    let segments = path.trim_matches('/').split('/');
    if segments.clone().any(|segment| matches!(segment, "" | "." | "..") || segment.contains(char::is_control)) {
        return Err(KeyError::new("a path has an empty, `.` or `..` segment, or a control character"));
    }
    let mut url = base.clone();
    url.path_segments_mut().map_err(|()| KeyError::new("the address has no path"))?.pop_if_empty().extend(segments);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::super::{Config, Remote};
    use super::*;

    #[test]
    fn only_listed_and_official_addresses_pass() {
        let allowed =
            vec!["https://vault.example:8200".parse().unwrap(), "https://cloud.example/keys".parse().unwrap()];
        let scope = Remote::new(Config { allowed, ..Config::default() }).scope("a", None);
        for (address, passes) in [
            ("https://VAULT.example:8200/", true),
            ("https://cloud.example/keys/v1", true),
            ("https://mine.vault.azure.net", true),
            ("http://vault.example:8200", false),
            ("https://vault.example", false),
            ("https://vault.example:8200@other.example", false),
            ("https://vault.example.other.example:8200", false),
            ("https://cloud.example/keystone", false),
            ("https://cloud.example/keys/../admin", false),
            ("https://cloud.example/keys/..%2fadmin", false),
            ("http://mine.vault.azure.net", false),
            ("https://mine.vault.azure.net:444", false),
            ("https://minevault.azure.net", false),
            ("https://other.example/#.vault.azure.net", false),
        ] {
            assert_eq!(scope.admit(address, &[".vault.azure.net"]).is_ok(), passes, "{address}");
        }
    }

    #[test]
    fn a_path_stays_data() {
        let base = Url::parse("https://vault.example/").unwrap();
        assert_eq!(join_path(&base, "v1/a?b#c/%2e%2e").unwrap().path(), "/v1/a%3Fb%23c/%252e%252e");
        assert!(join_path(&base, "v1/../sys").is_err() && join_path(&base, "v1/.\t./sys").is_err());
    }
}
