//! Fits text into the table's width.

use comfy_table::{ColumnConstraint, Table, Width, presets};
use pipe_core::model::report::Finding;

use crate::contents::Contents;
use crate::text::{printable, shorten};

const WIDTH: u16 = 100;
const NAME_WIDTH: usize = 29;

pub fn short_name(contents: &Contents, finding: &Finding) -> String {
    shorten(&contents.brief_name(finding), NAME_WIDTH)
}

pub fn headings(words: &str) -> Vec<String> {
    words.split(' ').map(String::from).collect()
}

pub fn wrapped(text: &str) -> String {
    wrapped_after("", text)
}

/// Indented, with its topic in the margin.
pub fn paragraph(topic: &str, text: &str) -> String {
    wrapped_after(&format!("  {topic:10}"), text)
}

fn wrapped_after(margin: &str, text: &str) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_row([printable(text)]);
    let width = WIDTH - 2 - margin.len() as u16;
    table.set_constraints([ColumnConstraint::UpperBoundary(Width::Fixed(width))]);
    for column in table.column_iter_mut() {
        column.set_padding((0, 0));
    }
    let indent = format!("\n{:1$}", "", margin.len());
    format!("{margin}{}", table.trim_fmt().replace('\n', &indent))
}
