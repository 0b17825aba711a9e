//! Tables for the terminal and for spreadsheets, from the same rows.

use std::fmt;
use std::io::Write;

use comfy_table::{CellAlignment, presets};

use crate::plumbing::text;

const LONGEST_CELL: usize = 70;
const BAR_WIDTH: u64 = 36;

pub enum Cell {
    Text(String),
    Number(u64),
    /// Already formatted, and aligned like a number.
    Figure(String),
}

pub struct Table {
    header: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&String> for Cell {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl Cell {
    fn shown(&self) -> String {
        match self {
            Self::Text(text) | Self::Figure(text) => text.clone(),
            Self::Number(number) => text::grouped(*number),
        }
    }
}

/// Outside text, with nothing that Markdown or the HTML in it would act on.
pub fn markdown_text(text: &str) -> String {
    let escaped =
        |it: char| if r"\`*_[]<>|#&~!".contains(it) { format!("\\{it}") } else { it.to_string() };
    text::printable(text).chars().map(escaped).collect()
}

impl Table {
    fn holds_figures(&self, column: usize) -> bool {
        self.rows.first().is_some_and(|row| !matches!(row[column], Cell::Text(_)))
    }

    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule: String = (0..self.header.len())
            .map(|column| if self.holds_figures(column) { "--:|" } else { "---|" })
            .collect();
        let rows: String = self
            .rows
            .iter()
            .map(|row| line(row.iter().map(|cell| markdown_text(&cell.shown())).collect()))
            .collect();
        format!("{}|{rule}\n{rows}", line(self.header.clone()))
    }

    pub fn html(&self) -> String {
        let line = |tag: &str, cells: Vec<String>| {
            let class = |column: usize| match () {
                () if self.holds_figures(column) => " class=\"figure\"",
                () if self.header[column].is_empty() => " class=\"bar\" aria-hidden=\"true\"",
                () => "",
            };
            let cells = cells.iter().enumerate().map(|(column, cell)| {
                format!("<{tag}{}>{}</{tag}>", class(column), text::html(cell))
            });
            format!("<tr>{}</tr>", cells.collect::<String>())
        };
        let rows: String =
            self.rows.iter().map(|row| line("td", row.iter().map(Cell::shown).collect())).collect();
        format!("<table>{}{rows}</table>", line("th", self.header.clone()))
    }

    pub fn new<const N: usize>(
        header: [&'static str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        Self {
            header: header.map(str::to_owned).into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        }
    }

    /// With more columns. `cells` is given each row's place.
    #[must_use]
    pub fn with<const N: usize>(
        mut self,
        header: [&'static str; N],
        cells: impl Fn(usize) -> [Cell; N],
    ) -> Self {
        self.header.extend(header.map(str::to_owned));
        self.rows.iter_mut().enumerate().for_each(|(place, row)| row.extend(cells(place)));
        self
    }

    /// Without the rows after so many.
    #[must_use]
    pub fn first(mut self, most: usize) -> Self {
        self.rows.truncate(most);
        self
    }

    /// With one more column, whose name is known only now.
    #[must_use]
    pub fn with_column(mut self, name: String, cell: impl Fn(usize) -> Cell) -> Self {
        self.header.push(name);
        self.rows.iter_mut().enumerate().for_each(|(place, row)| row.push(cell(place)));
        self
    }

    pub fn write_csv(&self, out: impl Write) -> csv::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(self.header.iter().map(|name| name.replace(' ', "_")))?;
        for row in &self.rows {
            writer.write_record(row.iter().map(|cell| match cell {
                Cell::Number(number) => number.to_string(),
                Cell::Figure(figure) => figure.clone(),
                // A spreadsheet would run such text as a formula.
                Cell::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
                    format!("'{}", text::printable(text))
                }
                Cell::Text(text) => text::printable(text),
            }))?;
        }
        Ok(writer.flush()?)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(&self.header);
        table.add_rows(self.rows.iter().map(|row| {
            row.iter().map(|cell| text::clip(&text::printable(&cell.shown()), LONGEST_CELL))
        }));
        for (column, cell) in table.column_iter_mut().zip(self.rows.first().into_iter().flatten()) {
            if !matches!(cell, Cell::Text(_)) {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        writeln!(formatter, "{}", table.trim_fmt())
    }
}

/// A stacked bar, in which `whole` fills the width.
pub fn bar(parts: &[(char, u64)], whole: u64) -> Cell {
    let (mut bar, mut sum, mut drawn) = (String::new(), 0, 0);
    for &(symbol, amount) in parts {
        sum += amount;
        let end = (sum * BAR_WIDTH).div_ceil(whole.max(1));
        bar.extend((drawn..end).map(|_| symbol));
        drawn = end;
    }
    Cell::Text(bar)
}
