//! Which addresses may be called. Files and tenants name addresses, so none is trusted until it is
//! listed.

use std::str::FromStr;

use url::Url;

use crate::Error;

/// An allowed address: a scheme, host and port, and every path below its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint(Url);

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self, Error> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
                // A server may decode an escaped slash or dot, and so leave the allowed path.
                && !url.path().contains(['%', ';'])
        };
        let invalid = || {
            Error::new(
                "the address must look like https://host:port/path, with no user name or query",
            )
        };
        Url::parse(address)
            .ok()
            .filter(is_plain)
            .map(Self)
            .ok_or_else(invalid)
    }
}

impl Endpoint {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn covers(&self, other: &Endpoint) -> bool {
        let below = other
            .0
            .path()
            .strip_prefix(self.0.path().trim_end_matches('/'));
        self.0.origin() == other.0.origin()
            && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether this is HTTPS on one of `hosts`, where a leading dot stands for any one name before
    /// it.
    pub(crate) fn is_official(&self, hosts: &[&str]) -> bool {
        let host = self.0.host_str().unwrap_or_default();
        let matches = |official: &&str| match host.strip_suffix(official) {
            Some(label) if official.starts_with('.') => !label.is_empty() && !label.contains('.'),
            rest => rest == Some(""),
        };
        self.0.scheme() == "https" && self.0.port().is_none() && hosts.iter().any(matches)
    }
}

/// Appends a path as data: each segment is escaped, and none may climb out of `base`.
pub fn join_path(base: &Url, path: &str) -> Result<Url, Error> {
    let segments = path.trim_matches('/').split('/');
    if segments
        .clone()
        .any(|segment| matches!(segment, "" | "." | "..") || segment.contains(char::is_control))
    {
        return Err(Error::new(
            "a path has an empty, `.` or `..` segment, or a control character",
        ));
    }
    let mut url = base.clone();
    url.path_segments_mut()
        .map_err(|()| Error::new("the address has no path"))?
        .pop_if_empty()
        .extend(segments);
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_data() {
        let base = Url::parse("https://vault.example/").unwrap();
        assert_eq!(
            join_path(&base, "v1/a?b#c/%2e%2e").unwrap().path(),
            "/v1/a%3Fb%23c/%252e%252e"
        );
        assert!(join_path(&base, "v1/../sys").is_err() && join_path(&base, "v1/.\t./sys").is_err());
    }
}
