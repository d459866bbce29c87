//! Charts and Git sources, fetched by helm and git with the user's own credentials, into a cache.

mod cache;
mod chart;
mod repository;

pub use cache::Cache;
pub use chart::{FetchedChart, RemoteChart, fetch_chart};
pub use repository::fetch_repository;
