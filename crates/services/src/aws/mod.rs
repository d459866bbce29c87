//! AWS: who calls, and signed requests. The SDK finds credentials and signs; its clients for KMS
//! and Secrets Manager would add minutes to the build for one call each.

mod call;
mod identity;
mod transport;

pub use call::{Action, Region, Service};
pub use identity::Identity;
