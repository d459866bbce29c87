//! AWS, through its SDK: who calls, and the two calls that we make.

mod calls;
mod chain;
mod identity;
mod profile;
mod region;
mod sdk;
mod transport;

pub use calls::{StoredSecret, decrypt, get_secret_value};
pub use identity::Identity;
pub use region::Region;
