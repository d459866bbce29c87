//! How a request reaches a service, and what happens when it fails.

pub(crate) mod backoff;
pub(crate) mod fault;
pub(crate) mod http;
pub(crate) mod proxy;
pub(crate) mod tls;
