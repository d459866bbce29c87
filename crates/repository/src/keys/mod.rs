//! A user's keys: those given with `--key`, or those where sops looks.

mod deferred;
mod gnupg;
mod load;
mod reach;
pub(crate) mod recipients;

pub use load::{KeyOptions, Keys, warn_of_leases};
pub use reach::Reach;
