//! Golden outputs of one small node. `INSTA_UPDATE=always` rewrites them.

use pipe_core::analysis::report::report;
use pipe_core::fixtures::{small_node, snapshot};
use pipe_core::model::filter::Filter;
use pipe_core::model::report::Report;

use crate::cli::trial;
use crate::{json, table};
use pipe_core::analysis::actions::advise;
use pipe_core::analysis::what_if::try_out;
use pipe_core::model::stall::DEFAULT_BUDGET;

fn printed(write: fn(&Report, &mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    let nodes = [snapshot(small_node(), &[0.2, 0.5])];
    let mut report = report(&nodes, &Filter::default(), DEFAULT_BUDGET);
    advise(&mut report, &nodes);
    let trials = ["0.2", "0.5", "0.4+burst=40ms"].map(|text| trial::parse(text).unwrap());
    try_out(&mut report, &nodes, &trials);
    write(&report, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn golden_table() {
    let text = printed(table::write);
    assert!(
        text.lines()
            .all(|line| line.chars().count() <= 100 || line.contains("kubectl"))
    );
    insta::assert_snapshot!(text);
}

#[test]
fn golden_json() {
    let write = |report: &Report, out: &mut dyn std::io::Write| {
        json::write(report, &|finding| finding.row.culprits.clone(), out)
    };
    insta::assert_snapshot!(printed(write));
}
