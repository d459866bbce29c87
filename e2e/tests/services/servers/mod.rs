//! What the scenarios talk to. Everything listens on loopback.

pub mod argo_cd;
pub mod delinea;
pub mod google;
pub mod microsoft;
pub mod moto;
pub mod openstack;
pub mod postgres;
pub mod stand_in;
pub mod tokens;
pub mod tunnel;
pub mod vault;
