use crate::fixtures::*;

#[test]
fn a_long_run_keeps_a_bounded_excerpt_with_its_worst_seconds() {
    let crowd = |waited| {
        let row = |id| ran(id, 10).behind(1, waited);
        let named = (1..=200).fold(second(), |it, id| {
            it.describing(id, host(&format!("/{id}")))
        });
        (1..=200).fold(named, |sample, id| sample.with(row(id)))
    };
    let samples = [
        crowd(1).lasting(50),
        crowd(90).lasting(10),
        crowd(1).lasting(400),
    ];
    let excerpt = snapshot(samples.concat(), &[]).excerpt;
    let kept: usize = excerpt.rows.values().map(|row| row.seconds.len()).sum();
    assert!((30_000..=40_000).contains(&kept), "{kept}");
    let is_kept = |number| excerpt.seconds.iter().any(|second| second.number == number);
    assert!((50..60).all(is_kept) && is_kept(459));
}

#[test]
fn a_name_that_comes_late_keeps_the_seconds_before_it() {
    let with = |description| second().describing(1, description).with(ran(1, 100));
    let samples = [
        with(unnamed("cart-0", 1)).lasting(3),
        with(named("cart-0", 1)).lasting(2),
    ];
    let node = snapshot(samples.concat(), &[]);
    assert_eq!(node.seconds_under_present_settings(&node.rows[0]).len(), 5);
}
