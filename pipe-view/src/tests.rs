//! Golden outputs of one small node. `INSTA_UPDATE=always` rewrites them.

use pipe_core::analysis::actions::advise;
use pipe_core::analysis::baseline::{Run, compare};
use pipe_core::analysis::report::report;
use pipe_core::analysis::what_if::try_out;
use pipe_core::fixtures::{named, ran, second, small_node, snapshot, spinning};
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
fn workloads_that_are_throttled_without_harm_get_one_line_each() {
    let pods = [
        ("cart-0", 0.1, 90),
        ("cart-1", 0.98, 2),
        ("web-0", 0.97, 3),
        ("web-1", 0.99, 1),
    ];
    let mut sample = second();
    for (id, (pod, cores, frozen)) in (1..).zip(pods) {
        let activity = ran(id, (cores * 1000.0) as u32).frozen(frozen, 1, 1);
        sample = (sample.describing(id, named(pod, 1).limited_to(cores)))
            .threads(id, spinning(1, &[id as u16 - 1]))
            .with(activity);
    }
    let nodes = [snapshot(sample.lasting(6), &[])];
    let (mut bytes, selection) = (Vec::new(), Selection::default());
    let mut report = report(&nodes, &selection.filter, DEFAULT_BUDGET);
    advise(&mut report, &nodes);
    let contents = Contents::new(&report, &nodes, &selection, None);
    table::write(&contents, true, &mut bytes).unwrap();
    let text = String::from_utf8(bytes).unwrap();
    let section = text.split("\n\n").find(|it| it.starts_with("HEALTHY, BUT"));
    insta::assert_snapshot!(section.expect(&text));
}
