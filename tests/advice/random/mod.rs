//! Seeded random scenes.

mod fixed;
mod scene;
mod score;

use std::env;
use std::ops::RangeInclusive;
use std::time::Duration;

use self::score::{Kind, Score, play};

/// The seeds whose result the manual reports. Tune on others.
const REPORTED: RangeInclusive<u64> = 451..=500;
/// That of `pipe-agent profile`, by default.
const RUN_TIME: Duration = Duration::from_secs(10);

/// `PIPE_TEST_SEEDS` is a list of seeds and ranges, as in `1000-1019,1042`.
fn seeds() -> Vec<u64> {
    let Ok(list) = env::var("PIPE_TEST_SEEDS") else {
        return REPORTED.collect();
    };
    let number = |text: &str| {
        (text.parse()).unwrap_or_else(|_| panic!("PIPE_TEST_SEEDS: {text:?} is not a seed"))
    };
    let range = |text| {
        let (first, last) = str::split_once(text, '-').unwrap_or((text, text));
        number(first)..=number(last)
    };
    list.split(',').flat_map(range).collect()
}

#[test]
fn the_first_action_works_in_nine_scenes_of_ten() {
    let scores: Vec<Score> = (seeds().into_iter().map(|seed| play(seed, RUN_TIME))).collect();
    let [(fixed, fixable), (left_alone, healthy)] = [Kind::Fixable, Kind::Healthy].map(|kind| {
        let of_kind = || scores.iter().filter(move |score| score.kind == kind);
        let passed = of_kind().filter(|score| score.faults.is_empty());
        (passed.count(), of_kind().count())
    });
    let refused = scores.iter().filter(|score| score.was_refused).count();
    println!(
        "measured: of {} scenes, {fixed} of {fixable} with a known fix were fixed as promised, \
         {left_alone} of {healthy} healthy ones got no action, and {refused} had a write refused",
        scores.len()
    );
    assert!(
        (fixable + healthy) * 2 > scores.len(),
        "most scenes could not be scored"
    );
    assert!(fixed * 10 >= fixable * 9 && left_alone == healthy && refused == 0);
}
