//! Plain-text tables, aligned for a terminal.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::printable;

/// Text to the left, then numbers to the right, then perhaps a last column of remarks.
pub(super) struct Table {
    /// The headings come first.
    rows: Vec<Vec<String>>,
    numbers: std::ops::Range<usize>,
}

impl Table {
    pub fn new(text: &[&str], numbers: &[&str], remarks: &[&str]) -> Self {
        let headings = [text, numbers, remarks].concat().into_iter().map(String::from).collect();
        Self { rows: vec![headings], numbers: text.len()..text.len() + numbers.len() }
    }

    pub fn row(&mut self, cells: &[&dyn fmt::Display]) {
        self.rows.push(cells.iter().map(|cell| printable(&cell.to_string())).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].len()).map(widest).collect();
        for (index, row) in self.rows.iter().enumerate() {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                let padding = " ".repeat(width - cell.width());
                if self.numbers.contains(&column) { padding + cell } else { format!("{cell}{padding}") }
            });
            let line = cells.collect::<Vec<_>>().join("  ");
            write!(f, "{}{}", if index == 0 { "" } else { "\n" }, line.trim_end())?;
        }
        Ok(())
    }
}
