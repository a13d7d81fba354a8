// SPDX-License-Identifier: GPL-2.0

//! Tables, JSON, and text that is safe for a terminal.

use anyhow::{Context, Result};
use comfy_table::{presets, CellAlignment};
use serde::Serialize;
use std::{
    error::Error,
    fmt::{self, Display},
    io::{self, Write},
};

/// Whoever read the output has closed the pipe, as `head` does. It is not worth a message.
#[derive(Debug)]
pub struct ReaderLeft;

impl ReaderLeft {
    /// What a shell reports of a program that `SIGPIPE` ends.
    pub const STATUS: u8 = 141;
}

impl Display for ReaderLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl Error for ReaderLeft {}

pub fn print(text: impl AsRef<str>) -> Result<()> {
    let mut output = io::stdout().lock();
    match output
        .write_all(text.as_ref().as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderLeft.into()),
        result => result.context("cannot write the output"),
    }
}

pub fn print_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    print(
        lines
            .into_iter()
            .map(|line| line + "\n")
            .collect::<String>(),
    )
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_lines([json(value)?])
}

/// serde_json escapes only the ASCII controls, and JSON reaches terminals too.
fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string(value)?;
    Ok(escaped(&text, |c| format!("\\u{:04x}", u32::from(c))))
}

/// Spells out the characters that could move the cursor or reorder the line.
pub fn printable(text: &str) -> String {
    escaped(text, |c| c.escape_default().to_string())
}

fn escaped(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        let rearranges = matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || rearranges {
            result.push_str(&spell(c));
        } else {
            result.push(c);
        }
    }
    result
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// A line for the headings, and then exactly one for each row.
pub fn table(
    columns: impl AsRef<[Column]>,
    rows: impl IntoIterator<Item = impl AsRef<[String]>>,
) -> Vec<String> {
    let columns = columns.as_ref();
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::NOTHING);
    table.add_row(
        columns
            .iter()
            .map(|(Column::Text(name) | Column::Number(name))| name),
    );
    for row in rows {
        table.add_row(row.as_ref().iter().map(|cell| printable(cell)));
    }
    for (column, kind) in table.column_iter_mut().zip(columns) {
        column.set_padding((0, 2));
        if let Column::Number(_) = kind {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\n\u{9b}\u{202e}";

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [["日本", "7"], ["a\nb", "12345"]].map(|row| row.map(String::from));
        let lines = table([Column::Text("Name"), Column::Number("N")], rows);
        assert_eq!(lines, ["Name      N", "日本      7", "a\\nb  12345"]);
    }

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(printable(HOSTILE), r"é\u{1b}[2J\n\u{9b}\u{202e}");
    }

    #[test]
    fn json_is_printable_and_loses_nothing() {
        let text = json(&HOSTILE).unwrap();
        assert_eq!(printable(&text), text);
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
    }
}
