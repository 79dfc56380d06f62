use std::time::{Duration, UNIX_EPOCH};

use crate::engine::Window;
use crate::fixtures::*;
use crate::model::cause::Cause;
use crate::model::identity::CgroupId;
use crate::model::incident::Incidents;
use crate::model::sample::{Activity, Sample};
use crate::model::stall::DEFAULT_BUDGET;

/// Of the cgroup 1, which does this in each second, beside the cgroups 2 and 3.
fn incidents(seconds: u64, at: impl Fn(u64) -> Sample) -> Incidents {
    let mut window = Window::new(node(), &[]);
    window.find_incidents(DEFAULT_BUDGET);
    for now in 0..seconds {
        let mut sample = at(now);
        sample.ended_at = UNIX_EPOCH + Duration::from_secs(now + 1);
        if now == 0 {
            sample = (sample.describing(1, host("/web")))
                .describing(2, host("/hog"))
                .describing(3, unnamed("job-0", 3));
        }
        window.add(&sample);
    }
    window.snapshot().rows.remove(0).incidents
}

fn doing(activity: Activity) -> Sample {
    second().with(activity)
}

fn calm() -> Sample {
    doing(ran(1, 100).often_behind(2, 100, ms(1) / 10))
}

fn told(incidents: &Incidents) -> Vec<(u64, u64, Option<Cause>, Option<String>)> {
    let seconds = |it: std::time::SystemTime| it.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let told = incidents.listed.iter().map(|it| {
        let (start, end) = (seconds(it.during.start), seconds(it.during.end));
        (
            start,
            end,
            it.cause,
            it.culprit.as_ref().map(|by| by.label()),
        )
    });
    told.collect()
}

#[test]
fn each_stretch_of_harm_has_its_time_cause_and_culprit() {
    let found = incidents(300, |now| match now {
        20..45 => doing(ran(1, 100).often_behind(2, 20, ms(15))),
        100..130 if now % 4 == 0 => doing(ran(1, 300).frozen_in(1, 60, 1, 1)),
        200..205 => doing(ran(1, 100).often_behind(3, 20, ms(15))),
        250 => calm().describing(3, named("job-0", 3)),
        260..270 => Sample {
            interrupted: Some(vec![(CgroupId(1), ms(500))]),
            ..doing(ran(1, 1000))
        },
        _ => calm(),
    });
    let by = |name: &str| Some(name.to_owned());
    let expected = [
        (20, 45, Some(Cause::Neighbor), by("/hog")),
        (100, 129, Some(Cause::Throttled), None),
        (200, 205, Some(Cause::Neighbor), by("shop/job-0/app")),
        (260, 270, None, None),
    ];
    assert_eq!(told(&found), expected);
    assert_eq!(found.listed[0].lost, ms(25 * 300));
}

#[test]
fn a_hiccup_is_none_and_a_long_wait_starts_when_it_began() {
    let found = incidents(100, |now| match now {
        10 => doing(ran(1, 100).behind(2, 30)),
        40..60 => second(),
        60 => doing(ran(1, 1).behind(2, 21_000)),
        _ => calm(),
    });
    let starved = (40, 61, Some(Cause::Neighbor), Some("/hog".to_owned()));
    assert_eq!(told(&found), [starved]);
}

#[test]
fn of_many_the_worst_are_listed_and_the_rest_counted() {
    let found = incidents(1000, |now| match now % 10 {
        0 if now == 500 => doing(ran(1, 100).frozen(90, 1, 1)),
        0 => doing(ran(1, 100).frozen(20, 1, 1)),
        _ => calm(),
    });
    assert_eq!((found.listed.len(), found.unlisted), (16, 84));
    assert!(told(&found).iter().any(|it| it.0 == 500));
}
