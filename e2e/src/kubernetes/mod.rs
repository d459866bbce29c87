//! A real control plane on loopback, and a client for it.

pub mod cluster;
pub mod control_plane;
pub mod proxy;
