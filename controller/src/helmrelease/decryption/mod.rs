//! From the files of a whole commit to their merged values, as both deliveries need them.

pub mod decrypt;
pub mod files;
pub mod vault_leases;
