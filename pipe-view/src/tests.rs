//! Golden outputs of one small node. `INSTA_UPDATE=always` rewrites them.

use pipe_core::analysis::actions::advise;
use pipe_core::analysis::baseline::{Run, compare};
use pipe_core::analysis::report::report;
use pipe_core::analysis::what_if::try_out;
use pipe_core::fixtures::{named, ran, second, small_node, snapshot};
use pipe_core::model::focus::Selection;
use pipe_core::model::stall::DEFAULT_BUDGET;

use crate::cli::trial;
use crate::contents::Contents;
use crate::{json, table};

/// Its baseline is another pod of the same workload, which was not throttled.
fn printed(write: fn(&Contents, &mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let (mut bytes, selection) = (Vec::new(), Selection::default());
    let judged = |nodes| Run::new(report(nodes, &selection.filter, DEFAULT_BUDGET), nodes);
    let earlier = second().describing(1, named("cart-1", 1));
    let earlier = [snapshot(
        earlier.with(ran(1, 300).woken_in(1)).lasting(30),
        &[],
    )];
    let nodes = [snapshot(small_node(), &[0.2, 0.5])];
    let mut run = judged(&nodes);
    advise(&mut run.report, &nodes);
    let trials = ["0.2", "0.5", "0.4+burst=40ms"].map(|text| trial::parse(text).unwrap());
    try_out(&mut run.report, &nodes, &trials);
    let comparison = Some(compare(&judged(&earlier), &run));
    let contents = Contents::new(&run.report, &nodes, &selection, comparison);
    write(&contents, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn golden_table() {
    let text = printed(|contents, out| table::write(contents, false, out));
    assert!(
        text.lines()
            .all(|line| line.chars().count() <= 100 || line.contains("kubectl"))
    );
    insta::assert_snapshot!(text);
}

#[test]
fn golden_json() {
    let write = |contents: &Contents, out: &mut dyn std::io::Write| {
        json::write(contents, &|finding| finding.row.culprits.clone(), out)
    };
    insta::assert_snapshot!(printed(write));
}

#[test]
fn a_row_that_is_throttled_without_harm_gets_one_line_with_its_command() {
    let sample = second().describing(1, named("cart-0", 1).limited_to(0.98));
    let nodes = [snapshot(
        sample.with(ran(1, 980).frozen(2, 1, 1)).lasting(6),
        &[],
    )];
    let (mut bytes, selection) = (Vec::new(), Selection::default());
    let mut report = report(&nodes, &selection.filter, DEFAULT_BUDGET);
    advise(&mut report, &nodes);
    let contents = Contents::new(&report, &nodes, &selection, None);
    table::write(&contents, true, &mut bytes).unwrap();
    insta::assert_snapshot!(String::from_utf8(bytes).unwrap());
}
