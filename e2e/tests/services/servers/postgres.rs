//! A real PostgreSQL, with Vault's database engine making its users.

use std::os::unix::process::CommandExt;
use std::sync::{Arc, Weak};

use e2e::process::{Process, command, free_port, output, run, scratch, unique, write_file};
use e2e::{eventually, json};
use parking_lot::Mutex;
use rustix::process::{Signal, geteuid};

use super::vault::VAULT;

const ADMIN_PASSWORD: &str = "CANARY-postgres";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    port: u16,
    /// Its name in Vault.
    connection: String,
    process: Process,
}

impl Postgres {
    /// One for all the scenarios that run at a time.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let postgres = shared.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *shared = Arc::downgrade(&postgres);
        postgres
    }

    fn start() -> Self {
        let (folder, port) = (scratch("postgres"), free_port());
        write_file(&folder.join("password"), ADMIN_PASSWORD);
        let unprivileged = |program: &str, arguments: &str| {
            let mut command = command(program);
            if geteuid().is_root() {
                for path in [&folder, &folder.join("password")] {
                    std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
                }
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&folder).args(arguments.split(' '));
            command
        };
        run(&mut unprivileged(
            "initdb",
            "-D data --username=admin --pwfile=password --auth=scram-sha-256 --no-sync",
        ));
        let arguments = format!(
            "-D data -h 127.0.0.1 -p {port} -F --unix_socket_directories= --dynamic_shared_memory_type=mmap"
        );
        let process = Process::start(
            &mut unprivileged("postgres", &arguments),
            &folder.join("log"),
        );
        let postgres = Self {
            port,
            connection: unique("postgres"),
            process,
        };
        eventually("PostgreSQL", || {
            postgres.query("admin", ADMIN_PASSWORD, "select 1")
        });
        VAULT.write(&format!("database/config/{}", postgres.connection), &json!({
            "plugin_name": "postgresql-database-plugin",
            "connection_url": format!("postgresql://admin:{ADMIN_PASSWORD}@127.0.0.1:{port}/postgres?sslmode=disable"),
            "allowed_roles": "*",
        }));
        postgres
    }

    fn query(&self, user: &str, password: &str, sql: &str) -> Result<String, String> {
        let mut psql = command("psql");
        psql.args([
            "-XAtw",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-U",
            user,
            "-d",
            "postgres",
            "-c",
            sql,
        ]);
        let output = output(psql.env("PGPASSWORD", password), "");
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    pub fn accepts(&self, user: &str, password: &str) -> bool {
        match self.query(user, password, "select 1") {
            // The other refusals come when the role is dropped during the login.
            Err(error)
                if error.contains("password authentication failed")
                    || error.contains("FATAL:  role ")
                    || error.contains("invalid role OID") =>
            {
                false
            }
            outcome => outcome.unwrap() == "1\n",
        }
    }

    /// A Vault role, and the path that gives its credentials.
    pub fn role(&self, lifetime: &str, longest: &str) -> String {
        let role = unique("shop");
        VAULT.write(&format!("database/roles/{role}"), &json!({
            "db_name": self.connection,
            "creation_statements": r#"CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'"#,
            "default_ttl": lifetime,
            "max_ttl": longest,
        }));
        format!("database/creds/{role}")
    }
}

impl Drop for Postgres {
    /// Killed outright, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        self.process.wait();
    }
}
