//! `HTTPS_PROXY` and `NO_PROXY` as Go reads them, so that one setting serves Flux, helm and us.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use reqwest::{ClientBuilder, Proxy};
use url::{Host, Url};

use crate::Settings;

static ENVIRONMENT: LazyLock<Settings> = LazyLock::new(Settings::from_environment);

/// For any HTTP client of the process.
pub fn client_builder() -> ClientBuilder {
    reqwest::Client::builder().proxy(Proxy::custom(proxy_for))
}

/// `None` if the address is called directly.
pub fn proxy_for(url: &Url) -> Option<Url> {
    choose(&ENVIRONMENT, url)
}

fn choose(environment: &Settings, url: &Url) -> Option<Url> {
    let variable = |name: &str| {
        environment
            .get(name)
            .or(environment.get(&name.to_lowercase()))
    };
    let proxy = variable(if url.scheme() == "https" {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    })
    .or(variable("ALL_PROXY"))?;
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    let mut exceptions = exceptions
        .split(',')
        .chain(environment.get("GCE_METADATA_HOST"));
    if is_local(url) || exceptions.any(|entry| is_match(entry.trim(), url)) {
        return None;
    }
    let with_scheme = if proxy.contains("://") {
        proxy.to_owned()
    } else {
        format!("http://{proxy}")
    };
    with_scheme.parse().ok()
}

fn ip_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

/// This machine, or its metadata service. Through a proxy, that would answer with the proxy's own
/// identity.
fn is_local(url: &Url) -> bool {
    const EC2_METADATA_PREFIX: [u16; 2] = [0xfd00, 0xec2];
    match ip_address(url) {
        Some(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Some(IpAddr::V6(address)) => {
            address.is_loopback() || address.segments().starts_with(&EC2_METADATA_PREFIX)
        }
        None => matches!(
            url.host_str(),
            Some("localhost" | "metadata.google.internal")
        ),
    }
}

fn is_match(entry: &str, url: &Url) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry
        .parse::<IpNet>()
        .or_else(|_| entry.parse::<IpAddr>().map(IpNet::from))
    {
        return ip_address(url).is_some_and(|address| network.contains(&address));
    }
    let (name, port) = entry
        .rsplit_once(':')
        .map_or((entry, None), |(name, port)| (name, Some(port)));
    if name.is_empty() || port.is_some_and(|port| port.parse().ok() != url.port_or_known_default())
    {
        return false;
    }
    let host = url.host_str().unwrap_or_default();
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(parent) => is_below(url, parent),
        None => host == name || is_below(url, name),
    }
}

fn is_below(url: &Url, parent: &str) -> bool {
    url.domain()
        .and_then(|domain| domain.strip_suffix(parent))
        .is_some_and(|rest| rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(exceptions: &str, url: &str) -> bool {
        let mut environment = Settings::default();
        environment.set("HTTPS_PROXY", "proxy.example:3128");
        environment.set("http_proxy", "http://proxy.example:3128");
        environment.set("no_proxy", exceptions);
        choose(&environment, &url.parse().unwrap()).is_some()
    }

    #[test]
    fn exceptions_match_as_in_go() {
        for (exceptions, url, is_direct) in [
            ("", "https://vault.corp", false),
            ("other, *", "https://vault.corp", true),
            ("*.corp", "https://vault.corp:8200", true),
            ("*.corp", "https://corp", false),
            (".CORP", "https://a.vault.corp", true),
            ("corp", "https://corp", true),
            ("corp", "https://vault.corp", true),
            ("corp", "https://megacorp", false),
            ("vault.corp:8200", "https://vault.corp:8200", true),
            ("vault.corp:8200", "https://vault.corp", false),
            ("vault.corp:443", "https://vault.corp", true),
            (":443", "https://vault.corp", false),
            (
                ".cluster.local.",
                "http://source-controller.flux-system.svc.cluster.local.",
                true,
            ),
            ("192.0.2.0/24", "https://192.0.2.7:8200", true),
            ("192.0.2.0/24", "https://198.51.100.7", false),
            ("192.0.2.7:8200", "https://192.0.2.7:8200", true),
            ("2.7", "https://192.0.2.7", false),
            ("2001:db8::1", "https://[2001:db8::1]", true),
            ("[2001:db8::1]:8200", "https://[2001:db8::1]:8200", true),
        ] {
            assert_eq!(
                !is_proxied(exceptions, url),
                is_direct,
                "{exceptions:?} and {url}"
            );
        }
    }

    #[test]
    fn loopback_and_metadata_services_are_never_proxied() {
        for host in [
            "localhost",
            "127.0.0.1",
            "169.254.169.254",
            "[fd00:ec2::254]",
            "metadata.google.internal",
        ] {
            assert!(!is_proxied("", &format!("http://{host}")), "{host}");
        }
    }
}
