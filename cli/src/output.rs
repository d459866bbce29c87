//! Results go to standard output and messages to standard error, in colour only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Context;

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
        if stream.is_terminal() && !is_off { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_string() }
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

pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn warning(message: impl Display) {
    note(format_args!("{}: {message}", Colour::Yellow.paint(&io::stderr(), "warning")));
}

pub fn error(message: impl Display) {
    note(format_args!("{}: {message}", Colour::Red.paint(&io::stderr(), "error")));
}

pub struct Terminal;

impl repository::Console for Terminal {
    fn note(&self, message: &str) {
        note(message);
    }

    fn warning(&self, message: &str) {
        warning(message);
    }

    fn progress(&self, doing: &str) {
        if io::stderr().is_terminal() {
            note(format_args!("{doing}..."));
        }
    }
}
