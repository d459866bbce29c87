//! Programs and folders that end with the test run, however it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Runs `script` when its standard input closes, which happens when we exit, even by SIGKILL.
fn watchdog(script: &str, argument: &OsStr) -> Child {
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!("read -r _; {script}"))
        .arg("sh")
        .arg(argument)
        .process_group(0);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

static SCRATCH: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let folder = tempfile::Builder::new()
        .prefix("flux-sops-e2e-")
        .tempdir()
        .unwrap()
        .keep();
    let remove = if std::env::var_os("FLUX_SOPS_KEEP").is_some() {
        "true"
    } else {
        r#"sleep 1; rm -rf "$1""#
    };
    let watchdog = watchdog(remove, folder.as_os_str());
    (folder, watchdog)
});

/// Starts this program again in a network namespace that has only loopback, unless it is in one
/// already. It is for programs that cannot be told where to listen, and needs Linux.
pub fn enter_own_network() {
    const MARK: &str = "FLUX_SOPS_IN_OWN_NETWORK";
    if std::env::var_os(MARK).is_some() {
        return;
    }
    let error = Command::new("bwrap")
        .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
        .arg(std::env::current_exe().unwrap())
        .args(std::env::args_os().skip(1))
        .env(MARK, "1")
        .exec();
    panic!("cannot run bwrap: {error}; `make test` installs it");
}

/// A name that no other run on this cluster has.
pub fn unique(prefix: &str) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    static RUN: LazyLock<u16> = LazyLock::new(rand::random);
    format!(
        "{prefix}-{:04x}-{}",
        *RUN,
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

/// A new empty folder.
pub fn scratch(prefix: &str) -> PathBuf {
    let folder = SCRATCH.0.join(unique(prefix));
    std::fs::create_dir(&folder).unwrap();
    folder
}

pub fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Every file under a folder, by its relative name.
pub fn files_under(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name() != ".git")
    {
        let name = entry.file_name().to_string_lossy().into_owned();
        match std::fs::read(entry.path()) {
            Ok(content) => files.push((name, content)),
            Err(_) => files.extend(
                files_under(&entry.path())
                    .into_iter()
                    .map(|(inner, content)| (format!("{name}/{inner}"), content)),
            ),
        }
    }
    files.sort();
    files
}

pub fn copy_folder(from: &Path, to: &Path) {
    files_under(from)
        .into_iter()
        .for_each(|(name, content)| write_file(&to.join(name), content));
}

/// A port below the range that the system hands to clients, so none of them takes it first.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| AtomicU32::new(rand::random::<u32>() % 20_000));
    let mut ports =
        std::iter::repeat_with(|| (10_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// The binary under test.
pub fn flux_sops() -> PathBuf {
    let beside_us = || {
        std::env::current_exe()
            .unwrap()
            .parent()
            .unwrap()
            .with_file_name("flux-sops")
    };
    let binary = std::env::var_os("FLUX_SOPS_BINARY").map_or_else(beside_us, PathBuf::from);
    assert!(
        binary.exists(),
        "{} is not built; run `make test`",
        binary.display()
    );
    binary
}

/// A command that inherits no credential and no kube context, and cannot find a metadata service or
/// check for updates.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    static HOME: LazyLock<PathBuf> = LazyLock::new(|| scratch("home"));
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("HOME", &*HOME);
    command.envs([
        ("SOPS_DISABLE_VERSION_CHECK", "1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        (
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS",
            "http://127.0.0.1:1",
        ),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_STS", "http://127.0.0.1:1"),
        (
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS",
            "http://127.0.0.1:1",
        ),
        (
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER",
            "http://127.0.0.1:1",
        ),
        ("AZURE_AUTHORITY_HOST", "http://127.0.0.1:1"),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://127.0.0.1:1"),
    ]);
    command
}

pub fn output(command: &mut Command, input: &str) -> Output {
    let child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = child.unwrap_or_else(|error| {
        panic!(
            "cannot run {:?}: {error}; `make test` installs it",
            command.get_program()
        )
    });
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    })
}

/// Standard output of a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    run_with_input(command, "")
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: &str) -> String {
    let output = output(command, input);
    assert!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Standard error of a command that must exit with 1 and print no result.
#[track_caller]
pub fn run_failing(command: &mut Command) -> String {
    let output = output(command, "");
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(
        (
            output.status.code(),
            &*String::from_utf8_lossy(&output.stdout)
        ),
        (Some(1), ""),
        "{message}"
    );
    message
}

/// In MiB, so far. It needs Linux.
pub fn peak_memory_of(process: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

/// A background program. It and its children are killed when this is dropped.
pub struct Process {
    child: Child,
    watchdog: Child,
    log: PathBuf,
}

impl Process {
    /// Output is appended to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0)
            .spawn();
        let child = child.unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}: {error}; `make test` installs it",
                command.get_program()
            )
        });
        Self {
            watchdog: watchdog(r#"kill -KILL "-$1""#, child.id().to_string().as_ref()),
            child,
            log: log.to_owned(),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> std::process::ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = (
            self.watchdog.kill(),
            self.watchdog.wait(),
            self.child.wait(),
        );
    }
}
