//! Results, on standard output.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::plumbing::table::Table;

pub(super) fn text(text: impl Display) -> Result<()> {
    write(|out| write!(out, "{text}"))
}

pub(super) fn json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out))
    })
}

pub(super) fn csv(table: &Table) -> Result<()> {
    let mut text = Vec::new();
    table.write_csv(&mut text)?;
    write(|out| out.write_all(&text))
}

/// A reader that has had enough, such as `head`, is no error.
fn write(print: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match print(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write the output"),
    }
}
