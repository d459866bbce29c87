//! What each of Flux's sources would serve: from a checkout at hand, or fetched by helm and git
//! with the user's own credentials.

mod artifacts;
mod cache;
mod generator;
mod remote_chart;
mod remote_repository;
mod version_range;

pub use artifacts::{Artifact, Sources};
pub use cache::Cache;
pub use generator::generator_of;
pub use remote_chart::{FetchedChart, RemoteChart, fetch_chart};
pub use remote_repository::fetch_repository;
