//! Formats figures, and puts them into the docs.

use super::Result;
use std::fs;
use std::path::{Path, PathBuf};

/// Three significant digits, with commas between thousands.
pub fn amount(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let excess = value.abs().log10().floor() as i32 - 2;
    match usize::try_from(-excess) {
        Ok(decimals) => format!("{value:.decimals$}"),
        Err(_) => count(((value / 10f64.powi(excess)).round() * 10f64.powi(excess)) as u64),
    }
}

pub fn count(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", count(value / 1000), value % 1000) }
}

pub fn time(seconds: f64) -> String {
    if seconds < 1e-3 { amount(seconds * 1e6) + " µs" } else { amount(seconds * 1e3) + " ms" }
}

pub fn bytes(bytes: f64) -> String {
    match bytes {
        ..1e3 => format!("{bytes:.0} B"),
        ..1e6 => amount(bytes / 1e3) + " kB",
        _ => amount(bytes / 1e6) + " MB",
    }
}

/// A Markdown table whose columns line up.
pub fn table(columns: &[&str], lines: &[Vec<String>]) -> String {
    let head: Vec<_> = columns.iter().map(|column| column.to_string()).collect();
    let width =
        |column: usize| lines.iter().chain([&head]).map(|line| line[column].chars().count()).fold(3, usize::max);
    let widths: Vec<_> = (0..columns.len()).map(width).collect();
    let rule: Vec<_> = widths.iter().map(|width| "-".repeat(*width)).collect();
    let line = |cells: &Vec<String>| {
        cells.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    [&head, &rule].into_iter().chain(lines).map(line).collect()
}

pub fn docs_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)
}

/// Replaces what stands between `<!-- BLOCK -->` and `<!-- /BLOCK -->` in a page under docs/.
pub fn rewrite(page: &str, block: &str, text: &str) -> Result<()> {
    let path = docs_path(page);
    let old = fs::read_to_string(&path)?;
    let (open, close) = (format!("<!-- {block} -->"), format!("<!-- /{block} -->"));
    let parts = old.split_once(&open).and_then(|(before, rest)| Some((before, rest.split_once(&close)?.1)));
    let (before, after) = parts.ok_or_else(|| format!("{page} lacks {open} or {close}"))?;
    Ok(fs::write(path, format!("{before}{open}\n\n{}\n\n{close}{after}", text.trim()))?)
}
