//! AWS, through its SDK: who calls, and the two calls that we make.

mod calls;
mod identity;
mod region;
mod sdk;
mod transport;

pub use calls::{StoredSecret, decrypt, get_secret_value};
pub use identity::Identity;
pub use region::Region;
