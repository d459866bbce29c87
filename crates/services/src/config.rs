//! What the process allows, for all its tenants.

use std::path::PathBuf;
use std::time::Duration;

use crate::{Endpoint, Settings};

/// How much of the process's own identity may be used when a tenant brings no credential.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ambient {
    #[default]
    Off,
    /// Environment variables and the files they name.
    Environment,
    /// Those, and the cloud's instance-metadata service.
    Everything,
}

#[derive(Clone)]
pub struct Config {
    /// Addresses besides the providers' official hosts.
    pub allowed: Vec<Endpoint>,
    /// What a service account may ask for in its tokens, besides those addresses.
    pub allowed_audiences: Vec<String>,
    /// The process's environment. Endpoint overrides in it always apply; credentials only as
    /// `ambient` says.
    pub environment: Settings,
    pub ambient: Ambient,
    /// The process acts for one person, so a file may choose among that person's AWS profiles.
    pub single_user: bool,
    /// Where a process that is started for each job leaves word of a refused login for the next.
    pub refusals_folder: Option<PathBuf>,
    /// For each call, waiting out a throttle included.
    pub deadline: Duration,
    /// How long a data key or a login is reused.
    pub cache_time: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allowed: Vec::new(),
            allowed_audiences: Vec::new(),
            environment: Settings::default(),
            ambient: Ambient::Off,
            single_user: false,
            refusals_folder: None,
            deadline: Duration::from_secs(10),
            cache_time: Duration::from_secs(300),
        }
    }
}
