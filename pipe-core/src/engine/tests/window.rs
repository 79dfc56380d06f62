use std::time::Duration;

use crate::engine::Window;
use crate::fixtures::*;
use crate::model::cause::Cause;
use crate::model::identity::CgroupId;
use crate::model::sample::{LongWait, Sample, WaitedFor};
use crate::model::snapshot::{Row, Snapshot};

fn row<'a>(snapshot: &'a Snapshot, label: &str) -> &'a Row {
    let found = (snapshot.rows.iter()).find(|row| row.container.label() == label);
    found.unwrap_or_else(|| panic!("no {label} in {snapshot:#?}"))
}

#[test]
fn nested_cgroups_are_their_container_and_not_its_neighbors() {
    let sample = second()
        .describing(1, named("cart-0", 1).limited_to(2.0))
        .describing(2, named("cart-0", 1).nested("worker").limited_to(0.5))
        .describing(3, host("/backup"))
        .with(ran(1, 100).behind(2, 30).behind(3, 7).frozen(60, 1, 1))
        .with(ran(2, 200).behind(1, 10).frozen(50, 1, 1));
    let snapshot = snapshot([sample], &[]);

    let cart = row(&snapshot, "shop/cart-0/app");
    assert_eq!(snapshot.rows.len(), 2);
    assert_eq!(cart.usage.cpu, ms(300));
    assert_eq!(cart.usage.waited[Cause::Own], ms(40));
    assert_eq!(cart.usage.waited[Cause::Neighbor], ms(7));
    assert_eq!((cart.throttled, cart.throttled_wall), (ms(1100), ms(600)));
    assert_eq!(cart.container.limit_cores(), Some(2.0));
    assert_eq!(cart.culprits[0].container.cgroup, "/backup");
    assert_eq!(row(&snapshot, "/backup").caused, ms(7));
}

#[test]
fn a_late_name_covers_the_whole_window_across_a_restart() {
    let mut window = Window::new(node(), &[]);
    let start = second()
        .describing(1, named("cart-0", 1))
        .describing(2, unnamed("cart-0", 2))
        .describing(3, host("/victim"))
        .with(ran(1, 10).behind(2, 5))
        .with(ran(2, 20))
        .with(ran(3, 1).behind(1, 1).behind(2, 2));
    window.add(&start.removing(1));
    (0..30).for_each(|_| window.add(&second().with(ran(2, 20))));
    assert_eq!(
        row(&window.snapshot(), "pod:uid-cart-0/run2").usage.cpu,
        ms(620)
    );

    window.add(&second().describing(2, named("cart-0", 2)));
    let snapshot = window.snapshot();
    let cart = row(&snapshot, "shop/cart-0/app");
    assert_eq!(snapshot.rows.len(), 2);
    assert_eq!(cart.usage.cpu, ms(630));
    assert_eq!(cart.usage.waited[Cause::Own], ms(5));
    assert_eq!(cart.container.container_id(), Some("run2"));
    assert_eq!((cart.caused, cart.culprits.len()), (ms(3), 0));
}

#[test]
fn wall_time_is_never_more_than_elapsed() {
    let sample = second().describing(1, host("/a"));
    let snapshot = snapshot([sample.with(ran(1, 1).frozen(300, 1, 1))], &[]);
    assert_eq!(snapshot.rows[0].throttled_wall, ms(1000));
}

#[test]
fn only_the_last_samples_unfinished_waits_count() {
    let starving = |seconds: u64| Sample {
        unfinished_waits: vec![LongWait {
            cgroup: CgroupId(1),
            thread_id: 7,
            thread_name: "main".to_owned(),
            cpu: 0,
            ended_ago: Duration::ZERO,
            duration: ms(seconds * 1000),
            waited: WaitedFor {
                holders: vec![(CgroupId(2), ms(500))],
                ..WaitedFor::default()
            },
        }],
        ..second()
    };
    let first = starving(1)
        .describing(1, host("/a"))
        .describing(2, host("/hog"));
    let snapshot = snapshot([first, starving(2)], &[]);

    let victim = row(&snapshot, "/a");
    assert_eq!((victim.waits.count, victim.waits.max), (1, ms(2000)));
    assert_eq!(victim.usage.waited[Cause::Neighbor], ms(2000));
    assert_eq!(victim.culprits[0].held, ms(2000));
}

#[test]
fn quantiles_are_within_three_percent_of_the_exact_ones() {
    let mut waits: Vec<_> = (0..5000u64)
        .map(|n| Duration::from_nanos(2000 + (n * 7919 % 5000).pow(2) * 37))
        .collect();
    let samples = waits.chunks(500).map(|waits| {
        let mut activity = ran(1, 1);
        waits.iter().for_each(|&wait| activity.waits.record(wait));
        second().describing(1, host("/a")).with(activity)
    });
    let measured = snapshot(samples, &[]).rows.remove(0).waits;

    waits.sort();
    assert_eq!((measured.count, measured.max), (5000, waits[4999]));
    for (measured, exact) in [(measured.p50, waits[2499]), (measured.p99, waits[4949])] {
        let error = measured.div_duration_f64(exact) - 1.0;
        assert!(error.abs() < 0.03, "{measured:?} against {exact:?}");
    }
}

#[test]
fn what_was_never_described_is_other() {
    let sample = second().with(ran(0, 5)).with(ran(9, 6));
    assert_eq!(row(&snapshot([sample], &[]), "other").usage.cpu, ms(11));
}

#[test]
fn with_too_many_culprits_to_keep_every_total_is_still_exact() {
    // Of 4,096 containers, each keeps 256 culprits.
    let names = (1..=4096).fold(second(), |it, id| {
        it.describing(id, host(&format!("/{id}")))
    });
    let (mut bounded, mut whole) = (Window::new(node(), &[]), Window::new(node(), &[]));
    whole.keep_every_culprit();
    for window in [&mut bounded, &mut whole] {
        window.add(&names);
        for first in (3..1003).step_by(100) {
            let crowd =
                (first..first + 100).fold(ran(1, 100).behind(2, 50), |it, id| it.behind(id, 1));
            window.add(&second().with(crowd));
        }
    }
    let snapshot = bounded.snapshot();
    let victim = row(&snapshot, "/1");
    assert_eq!(victim.usage.waited[Cause::Neighbor], ms(1500));
    assert_eq!(
        (victim.culprits.len(), victim.culprits[0].held),
        (64, ms(500))
    );
    let caused = snapshot.rows.iter().map(|row| row.caused);
    assert_eq!((snapshot.rows.len(), caused.sum()), (1002, ms(1500)));
    assert!(bounded.culprits()(victim.id).len() <= 256);

    let all = whole.culprits()(victim.id);
    assert_eq!(
        (all.len(), all.iter().map(|it| it.held).sum()),
        (1001, ms(1500))
    );
}
