//! Threads against their `schedstat`, with their wake-ups and stacks.

use std::thread::sleep;

use pipe_tests::{Load, StackProfile, assert_within, wait_until};

use crate::scene::{RUN, ms, stage};

#[test]
fn each_group_agrees_with_the_kernel_and_all_add_up_to_their_row() {
    let stage = stage();
    let app = stage.child("app").with_limit(0.6);
    let plans = [
        Load::spin(3).named("GC Thread#12"),
        Load::duty_cycle(ms(2), ms(20)).named("probe"),
        Load::short_lived(ms(5)).threads(2).named("job"),
    ];
    let loads = plans.map(|plan| plan.parked_in(&app));
    let profile = StackProfile::start();
    loads.iter().for_each(Load::start);
    sleep(RUN);
    wait_until("twenty jobs to end", || loads[2].ended_threads() >= 20);
    Load::park_all(&loads);
    app.settle();
    let stacks = profile.finish();

    let row = stacks.report.row(&app);
    assert_eq!(row.threads().count(), 3, "{:#}", row["threads"]);
    let named = |name: &str| row.threads().find(|it| it["thread"] == name).expect(name);
    for (name, load) in ["GC Thread#", "probe", "job"].into_iter().zip(&loads) {
        let (group, kernel) = (named(name), load.schedstat());
        for (figure, time) in [("cpu_seconds", kernel.cpu), ("wait_seconds", kernel.wait)] {
            let what = format!("{name}, {figure}");
            assert_within(0.03, &what, group.number(figure), time.as_secs_f64());
        }
    }
    assert_eq!(
        [&named("GC Thread#")["count"], &named("probe")["count"]],
        [3, 1]
    );
    assert!(named("job").number("count") > loads[2].ended_threads() as f64);
    for (of_group, of_row) in [
        ("cpu_seconds", "cpu_seconds"),
        ("wait_seconds", "wait.seconds"),
    ] {
        let sum = row.threads().map(|it| it.number(of_group)).sum();
        assert_within(
            0.03,
            &format!("all groups, {of_group}"),
            sum,
            row.number(of_row),
        );
    }

    assert!(row.number("wakeup_delay.count") >= 10.0 && row.number("wakeup_delay.seconds") > 0.0);
    let of_spinners = |holds: fn(&pipe_tests::FoldedLine) -> bool| {
        stacks.count(&app, |it| it.process == "GC Thread#12" && holds(it))
    };
    let is_named = |it: &pipe_tests::FoldedLine| it.has(&["::"]) || it.has(&["[pipe-load]"]);
    assert!(
        of_spinners(is_named) > of_spinners(|_| true) / 2.0,
        "{:?}",
        stacks.lines
    );
    assert!(of_spinners(|it| it.is_throttled) > of_spinners(|it| !it.is_throttled));
}
