//! Golden outputs of one small node. `INSTA_UPDATE=always` rewrites them.

use pipe_core::analysis::report::report;
use pipe_core::fixtures::{small_node, snapshot};
use pipe_core::model::filter::Filter;
use pipe_core::model::report::Report;

use crate::{json, table};

fn printed(write: fn(&Report, &mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    let report = report(&[snapshot(small_node(), &[0.2, 0.5])], &Filter::default());
    write(&report, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn golden_table() {
    let text = printed(table::write);
    assert!(text.lines().all(|line| line.chars().count() <= 100));
    insta::assert_snapshot!(text);
}

#[test]
fn golden_json() {
    insta::assert_snapshot!(printed(json::write));
}
