//! Plain-text tables, aligned for a terminal.

use std::fmt::{self, Display};

use unicode_width::UnicodeWidthStr;

use super::printable;

/// A heading, when its column is shown, and the value in one row.
pub(super) type Counter = (&'static str, Shown, u64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Always,
    /// The column is left out if every row has 0.
    UnlessZero,
}

/// Columns of text, then columns of numbers, then perhaps a column of remarks.
pub(super) struct Table {
    columns: Vec<Column>,
}

struct Column {
    /// The heading comes first.
    cells: Vec<String>,
    is_numeric: bool,
    shown: Shown,
}

impl Table {
    pub fn new(text: &[&str], numbers: &[&str], remarks: &[&str]) -> Self {
        Self::with(text, numbers.iter().map(|heading| (*heading, Shown::Always)), remarks)
    }

    /// A table with a column of numbers for each counter that `counters` lists.
    pub fn of_counters<S: Default>(
        text: &[&str],
        counters: fn(&S) -> Vec<Counter>,
        remarks: &[&str],
    ) -> Self {
        Self::with(
            text,
            counters(&S::default()).into_iter().map(|(heading, shown, _)| (heading, shown)),
            remarks,
        )
    }

    fn with<'a>(text: &[&str], numbers: impl Iterator<Item = (&'a str, Shown)>, remarks: &[&str]) -> Self {
        let of_text = |heading: &&str| Column {
            cells: vec![heading.to_string()],
            is_numeric: false,
            shown: Shown::Always,
        };
        let numbers =
            numbers.map(|(heading, shown)| Column { cells: vec![heading.into()], is_numeric: true, shown });
        Self { columns: text.iter().map(of_text).chain(numbers).chain(remarks.iter().map(of_text)).collect() }
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            column.cells.push(printable(&cell.to_string()));
        }
    }

    pub fn counter_row(&mut self, text: &[&dyn Display], counters: Vec<Counter>, remarks: &[&dyn Display]) {
        let numbers: Vec<_> = counters.iter().map(|(.., value)| value as &dyn Display).collect();
        self.row(&[text, &numbers, remarks].concat());
    }

    pub fn is_empty(&self) -> bool {
        self.height() == 1
    }

    /// The number of lines, the headings included.
    fn height(&self) -> usize {
        self.columns[0].cells.len()
    }
}

impl Column {
    fn is_shown(&self) -> bool {
        self.shown == Shown::Always || self.cells[1..].iter().any(|cell| cell != "0")
    }

    /// The cells, each padded to the width of the widest.
    fn padded(&self) -> Vec<String> {
        let width = self.cells.iter().map(|cell| cell.width()).max().unwrap_or(0);
        let pad = |cell: &String| {
            let padding = " ".repeat(width - cell.width());
            if self.is_numeric { padding + cell } else { format!("{cell}{padding}") }
        };
        self.cells.iter().map(pad).collect()
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> =
            self.columns.iter().filter(|column| column.is_shown()).map(Column::padded).collect();
        for line in 0..self.height() {
            let cells: Vec<_> = columns.iter().map(|column| column[line].as_str()).collect();
            write!(f, "{}{}", if line == 0 { "" } else { "\n" }, cells.join("  ").trim_end())?;
        }
        Ok(())
    }
}
