//! Tables of text. Their cells are ASCII, since what clients wrote has been escaped.

use std::ops::Range;

/// The heads and then each row, with the columns of `figures` aligned to the right.
pub fn table<const N: usize>(
    heads: [&str; N],
    figures: Range<usize>,
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    // One very long name must not push every row apart.
    let width = |column: usize| rows.iter().map(|row| row[column].len().min(64)).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let cell = |(column, text): (usize, String)| match figures.contains(&column) {
        true => format!("{text:>0$}  ", widths[column]),
        false => format!("{text:0$}  ", widths[column]),
    };
    let line = |row: [String; N]| row.into_iter().enumerate().map(cell).collect::<String>();
    rows.into_iter().map(|row| line(row).trim_end().to_owned()).collect()
}

/// With a comma between the thousands.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}
