//! Runs helm 3 or 4, with the values on standard input and its messages masked.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use document::{Map, SecretBytes, SecretText, emit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::Command;
use values::mask::Mask;
use values::{Error, Stage};

/// The first release with `--take-ownership`.
const OLDEST_VERSION: (u32, u32) = (3, 17);
const OUTPUT_BYTES: u64 = 256 << 20;
const MESSAGE_BYTES: u64 = 64 << 10;
/// helm's exit code for any error of its own. Go's runtime exits with 2 when memory runs out.
const HELM_ERROR: i32 = 1;

#[derive(Clone, Debug)]
pub struct Helm {
    program: PathBuf,
    pub major_version: u32,
    /// Replaces the process's environment when set.
    environment: Option<Vec<(OsString, OsString)>>,
    more_variables: Vec<(OsString, OsString)>,
    /// In MiB.
    memory_limit: Option<u32>,
}

/// One run. Users' text goes into `operands`, or into a flag as `--name=text`, so it is never taken
/// for a flag.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub command: &'static str,
    pub flags: Vec<String>,
    pub operands: Vec<OsString>,
    /// After this long helm is killed.
    pub deadline: Duration,
}

/// Values as helm reads them, which takes far less memory than their tree.
pub struct ValuesInput(SecretText);

impl ValuesInput {
    pub fn of(values: &Map) -> Self {
        Self(emit::flow_yaml(values))
    }
}

impl Invocation {
    pub fn new(command: &'static str, release: &str, namespace: &str, deadline: Duration) -> Self {
        Self {
            command,
            flags: vec![format!("--namespace={namespace}")],
            operands: vec![release.into()],
            deadline,
        }
    }

    pub fn flag(&mut self, name: &str, value: impl std::fmt::Display) -> &mut Self {
        self.flags.push(format!("--{name}={value}"));
        self
    }

    pub fn switch(&mut self, name: &str, is_on: bool) -> &mut Self {
        self.flags.extend(is_on.then(|| format!("--{name}")));
        self
    }
}

impl Helm {
    /// Checks that `program` runs and is recent enough. With an `environment`, helm gets no other.
    pub async fn find(
        program: &Path,
        environment: Option<Vec<(OsString, OsString)>>,
    ) -> Result<Self, Error> {
        let mut helm = Self {
            program: program.to_owned(),
            major_version: 0,
            environment,
            more_variables: Vec::new(),
            memory_limit: None,
        };
        let flags = vec!["--template={{.Version}}".to_owned()];
        let ask = Invocation {
            command: "version",
            flags,
            operands: Vec::new(),
            deadline: Duration::from_secs(60),
        };
        let answer = helm.run(&ask, None, &Mask::default()).await?;
        let answer = String::from_utf8_lossy(answer.expose());
        let mut numbers = answer
            .trim()
            .trim_start_matches('v')
            .split('.')
            .map(|number| number.parse().unwrap_or(0));
        let version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if version < OLDEST_VERSION {
            return Err(Stage::Helm.error(format!(
                "helm {} is too old; install 3.17 or later",
                answer.trim()
            )));
        }
        helm.major_version = version.0;
        Ok(helm)
    }

    /// The same program, with more in its environment.
    pub fn with_variables(&self, more_variables: Vec<(OsString, OsString)>) -> Self {
        Self {
            more_variables,
            ..self.clone()
        }
    }

    /// The same program, which fails when it needs more than `mebibytes`. Only Linux enforces that.
    pub fn with_memory_limit(self, mebibytes: u32) -> Self {
        Self {
            memory_limit: Some(mebibytes),
            ..self
        }
    }

    /// Returns standard output, which can hold secrets.
    pub async fn run(
        &self,
        invocation: &Invocation,
        values: Option<&Map>,
        mask: &Mask,
    ) -> Result<SecretBytes, Error> {
        self.run_after(
            async {},
            invocation,
            values.map(ValuesInput::of).as_ref(),
            mask,
        )
        .await
    }

    /// As [`Self::run`], but helm gets its values only after `go_ahead`. It starts meanwhile, and
    /// changes nothing without them.
    pub async fn run_after(
        &self,
        go_ahead: impl Future<Output = ()>,
        invocation: &Invocation,
        values: Option<&ValuesInput>,
        mask: &Mask,
    ) -> Result<SecretBytes, Error> {
        let fail =
            |cause: String| Stage::Helm.error(format!("helm {} {cause}", invocation.command));
        let mut command = Command::new(&self.program);
        if let Some(environment) = &self.environment {
            command.env_clear().envs(environment.iter().cloned());
        }
        command.envs(self.more_variables.iter().cloned());
        if let Some(limit) = self.memory_limit {
            // Go's garbage collector then works harder before the limit is reached.
            command.env("GOMEMLIMIT", format!("{}MiB", limit / 2));
        }
        // Debug output prints values.
        command
            .env_remove("HELM_DEBUG")
            .arg(invocation.command)
            .args(&invocation.flags);
        command
            .args(values.map(|_| "--values=-"))
            .arg("--")
            .args(&invocation.operands);
        // Should we die before the values are written, helm must not go on with none, or with half
        // of them. So the opening brace is in the pipe before helm starts, and only the last byte
        // closes it.
        let text = values.map_or("", |values| values.0.expose());
        let (opening, rest) = text.split_at(text.len().min(1));
        let (reader, mut writer) =
            primed_pipe(opening).map_err(|error| fail(format!("has no pipe: {error}")))?;
        command
            .stdin(reader)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| {
            Stage::Helm.error(format!(
                "cannot run {}: {error}; install helm, or name it with --helm",
                self.program.display()
            ))
        })?;
        // helm renders nothing before it has its values, so this comes in time.
        #[cfg(target_os = "linux")]
        if let Some(limit) = self.memory_limit {
            limit_memory(&child, limit)
                .map_err(|error| fail(format!("cannot be given a memory limit: {error}")))?;
        }
        // It holds the reading end, which would keep a write from failing once helm has gone.
        drop(command);
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let feed = async move {
            go_ahead.await;
            // If helm stops reading, its exit status says why.
            _ = writer.write_all(rest.as_bytes()).await;
        };
        let finish = async {
            tokio::join!(
                feed,
                collect(stdout, OUTPUT_BYTES),
                collect(stderr, MESSAGE_BYTES),
                child.wait()
            )
        };
        let outcome = tokio::time::timeout(invocation.deadline, finish).await;
        let ((), output, message, status) =
            outcome.map_err(|_| fail(format!("did not end within {:?}", invocation.deadline)))?;
        match status {
            Ok(_) if output.expose().len() as u64 >= OUTPUT_BYTES => {
                Err(fail("printed more than the limit".into()))
            }
            Ok(status) if status.success() => Ok(output),
            Ok(status)
                if status.code() != Some(HELM_ERROR)
                    && let Some(limit) = self.memory_limit =>
            {
                Err(fail(format!(
                    "crashed ({status}), as it does when a chart needs more than {limit} MiB; look for a template \
                 that builds too much, or raise --helm-memory-limit"
                )))
            }
            Ok(status) => {
                let message = String::from_utf8_lossy(message.expose());
                // Warnings come first, and could push the error past the length that is shown.
                let start = if message.starts_with("Error: ") {
                    0
                } else {
                    message.find("\nError: ").unwrap_or(0)
                };
                let message = message[start..].trim().trim_start_matches("Error: ");
                let shown = if message.is_empty() {
                    status.to_string()
                } else {
                    mask.apply(message)
                };
                Err(fail(format!("failed: {shown}")))
            }
            Err(error) => Err(fail(format!("failed: {error}"))),
        }
    }
}

#[cfg(target_os = "linux")]
fn limit_memory(child: &tokio::process::Child, mebibytes: u32) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let Some(process) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) else {
        return Ok(());
    };
    let bytes = Some(u64::from(mebibytes) << 20);
    // Go reserves far more address space than it uses, so the limit is on writable memory.
    prlimit(
        Some(process),
        Resource::Data,
        Rlimit {
            current: bytes,
            maximum: bytes,
        },
    )?;
    Ok(())
}

fn primed_pipe(opening: &str) -> std::io::Result<(std::io::PipeReader, pipe::Sender)> {
    let (reader, mut writer) = std::io::pipe()?;
    std::io::Write::write_all(&mut writer, opening.as_bytes())?;
    Ok((reader, pipe::Sender::from_owned_fd(writer.into())?))
}

async fn collect(stream: Option<impl AsyncRead + Unpin>, most: u64) -> SecretBytes {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        let _ = (&mut stream).take(most).read_to_end(&mut bytes).await;
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    bytes.into()
}
