//! Results go to standard output and messages to standard error, in colour only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{PoisonError, RwLock};

use anyhow::Context;
use values::mask::Mask;

use crate::escape;

#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
}

impl Colour {
    pub fn paint(self, stream: &impl IsTerminal, text: impl Display) -> String {
        let is_off = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
        if stream.is_terminal() && !is_off {
            format!("\x1b[{}m{text}\x1b[0m", self as u8)
        } else {
            text.to_string()
        }
    }
}

/// A reader that has stopped reading, such as `head`, is no failure.
pub fn print(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// The secrets that a command has met so far, and that its messages may quote.
static SECRETS: RwLock<Option<Mask>> = RwLock::new(None);

pub fn without_secrets(message: impl Display) -> String {
    let message = message.to_string();
    match &*SECRETS.read().unwrap_or_else(PoisonError::into_inner) {
        Some(secrets) => secrets.apply(&message),
        None => message,
    }
}

/// Hides no secret, since a short one would also hide the numbers of a summary.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape::lines(&message.to_string()));
}

pub fn warning(message: impl Display) {
    labelled(Colour::Yellow, "warning", message);
}

pub fn error(message: impl Display) {
    labelled(Colour::Red, "error", message);
}

fn labelled(colour: Colour, label: &str, message: impl Display) {
    let label = colour.paint(&io::stderr(), label);
    let _ = writeln!(
        io::stderr(),
        "{label}: {}",
        escape::lines(&without_secrets(message))
    );
}

pub struct Terminal;

impl repository::Console for Terminal {
    fn note(&self, message: &str) {
        note(without_secrets(message));
    }

    fn warning(&self, message: &str) {
        warning(message);
    }

    fn progress(&self, doing: &str) {
        if io::stderr().is_terminal() {
            note(format_args!("{doing}..."));
        }
    }

    fn hide(&self, secrets: Mask) {
        let mut known = SECRETS.write().unwrap_or_else(PoisonError::into_inner);
        known.get_or_insert_default().extend(secrets);
    }
}
