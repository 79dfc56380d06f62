//! Schedules written by hand, for the limits and the rare cases that random ones seldom reach.

use super::figures::Cause::{self, HeldBy, Idle, Throttled};
use super::figures::{Causes, causes_of};
use super::memory::Sizes;
use super::node::{Kernel, Node, Thread};
use super::structures::{Cgroup, State};
use crate::state::Loss;

const MS: u64 = 1_000_000;
const VICTIM: Cgroup = 1;

/// Two CPUs, and a thread for each of `cgroups` cgroups. Thread `n` is in cgroup `n + 1`.
fn node_with(kernel: Kernel, cgroups: usize) -> Node {
    let mut node = Node::new(kernel, Sizes::ample(2));
    (1..=cgroups).for_each(|cgroup| _ = node.spawn(cgroup as u32, cgroup));
    node
}

fn in_ms<const N: usize>(causes: [(Cause, u64); N]) -> Causes {
    causes.map(|(cause, ms)| (cause, ms * MS)).into()
}

/// Lets the victim, thread 0, have CPU 0. Returns the measured and the true causes of its wait.
fn end_wait(node: &mut Node) -> (Causes, Causes) {
    node.switch(0, Some(0), State::Asleep);
    let wait = *node.memory.waits.borrow().last().unwrap();
    let (duration, truth) = node.finished_waits[&(node.now, 1)].clone();
    assert_eq!((wait.thread_id, wait.duration), (1, duration));
    let measured = causes_of(&wait, &node.memory);
    assert_eq!(measured.values().sum::<u64>(), truth.values().sum());
    (measured, truth)
}

fn take_turns(node: &mut Node, turns: impl IntoIterator<Item = (Thread, u64)>) {
    for (thread, time) in turns {
        node.run(thread, 0);
        node.pass(time);
    }
}

#[track_caller]
fn assert_near(measured: &Causes, truth: &Causes, share_of_wait: f64) {
    let most = (truth.values().sum::<u64>() as f64 * share_of_wait) as u64;
    for (cause, time) in truth {
        let error = measured.get(cause).unwrap_or(&0).abs_diff(*time);
        assert!(error <= most, "{measured:?} against {truth:?}");
    }
}

/// The example in docs/design.md.
#[test]
fn one_wait_with_every_cause() {
    for kernel in Kernel::ALL {
        let mut node = node_with(kernel, 2);
        let (batch, sibling) = (1, node.spawn(9, VICTIM));
        node.run(batch, 0);
        node.wake(0, 0);
        node.pass(3 * MS);
        node.run(sibling, 0);
        node.pass(2 * MS);
        node.throttle(VICTIM, 0);
        node.wake(batch, 0);
        node.switch(0, Some(batch), State::Waiting);
        node.pass(40 * MS);
        node.unthrottle(VICTIM, 0);
        node.pass(4 * MS);
        node.switch(0, None, State::Asleep);
        node.pass(MS);

        let causes = [
            (Throttled, 40),
            (HeldBy(2), 7),
            (HeldBy(VICTIM), 2),
            (Idle, 1),
        ];
        assert_eq!(end_wait(&mut node).0, in_ms(causes));
    }
}

#[test]
fn blame_is_exact_up_to_64_changes_and_drawn_past_them() {
    for (changes, is_exact) in [
        (31, true),
        (32, true),
        (33, true),
        (64, true),
        (65, false),
        (900, false),
    ] {
        let mut node = node_with(Kernel::ALL[0], 3);
        node.wake(0, 0);
        take_turns(
            &mut node,
            (0..changes).map(|turn| (1 + turn % 2, 1001 + turn as u64)),
        );
        let (measured, truth) = end_wait(&mut node);
        assert_eq!(measured == truth, is_exact, "{changes} changes");
    }
}

#[test]
fn draws_are_spread_over_the_whole_wait() {
    let mut node = node_with(Kernel::ALL[0], 5);
    node.wake(0, 0);
    for (thread, time) in [(1, 3000), (2, 2000), (3, 1000)] {
        take_turns(&mut node, (0..100).flat_map(|_| [(thread, time), (4, 1)]));
    }
    let (measured, truth) = end_wait(&mut node);
    assert_near(&measured, &truth, 1.0 / 16.0);
}

#[test]
fn a_wait_longer_than_the_history_is_blamed_on_all_who_ran() {
    let mut node = node_with(Kernel::ALL[0], 3);
    for round in 0..20 {
        node.wake(0, 0);
        take_turns(
            &mut node,
            (0..2000).flat_map(|_| [(1, 3000 + round), (2, 1000)]),
        );
        end_wait(&mut node);
        node.switch(0, None, State::Asleep);
    }
    let measured = node.finish();
    measured.assert_totals_are(&node.truth);
    assert!(
        measured.misblamed(&node.truth) < 0.05,
        "{:?}",
        measured.waited
    );
}

#[test]
fn holders_past_16_share_places_in_proportion() {
    let mut node = node_with(Kernel::ALL[0], 21);
    for _ in 0..400 {
        node.wake(0, 0);
        take_turns(
            &mut node,
            (1..=20).map(|thread| (thread, 1000 * thread as u64)),
        );
        end_wait(&mut node);
        node.switch(0, None, State::Asleep);
    }
    assert!(node.finish().misblamed(&node.truth) < 0.01);
}

#[test]
fn episodes_past_8_are_extrapolated() {
    for episodes in [7, 8, 9, 600] {
        let mut node = node_with(Kernel::ALL[0], 2);
        node.run(1, 0);
        node.wake(0, 0);
        for _ in 0..episodes {
            node.throttle(VICTIM, 0);
            node.pass(9 * MS);
            node.unthrottle(VICTIM, 0);
            node.pass(MS);
        }
        let (measured, truth) = end_wait(&mut node);
        assert_near(&measured, &truth, if episodes < 8 { 0.0 } else { 0.001 });
    }
}

#[test]
fn an_episode_that_left_the_log_is_not_mistaken_for_its_successor() {
    let mut node = node_with(Kernel::ALL[0], 2);
    node.wake(0, 0);
    node.wake(1, 0);
    for cgroup in [VICTIM].into_iter().chain([2; 512]) {
        node.throttle(cgroup, 0);
        node.pass(MS);
        node.unthrottle(cgroup, 0);
    }
    assert_eq!(end_wait(&mut node).0, in_ms([(Idle, 513)]));
}

#[test]
fn an_episode_whose_start_nobody_saw_ends_with_the_wait() {
    for has_episode_clock in [true, false] {
        let mut node = node_with(Kernel::new(has_episode_clock, false), 3);
        take_turns(&mut node, [(0, MS), (1, 0)]);
        node.wake(0, 0);
        node.pass(2 * MS);
        node.throttle(VICTIM, 0);
        take_turns(&mut node, [(2, 30 * MS)]);
        node.unthrottle(VICTIM, 0);
        assert_eq!(
            end_wait(&mut node).0,
            in_ms([(HeldBy(2), 2), (Throttled, 30)])
        );
    }
}

#[test]
fn throttling_that_stopped_none_of_a_cgroups_own_threads_is_not_its_episode() {
    // A parent on any kernel, and a cgroup under a parent's quota before the episode clock.
    for (has_episode_clock, has_children) in [(true, true), (false, true), (false, false)] {
        let mut node = node_with(Kernel::new(has_episode_clock, has_children), 2);
        node.queue(VICTIM, 0).has_children = has_children;
        take_turns(&mut node, [(0, MS), (1, MS)]);
        node.throttle(VICTIM, 0);
        node.pass(50 * MS);
        node.wake(0, 0);
        node.pass(5 * MS);
        node.unthrottle(VICTIM, 0);
        assert_eq!(end_wait(&mut node).0, in_ms([(Throttled, 5)]));
        assert_eq!(node.finish().throttled[&VICTIM], 5 * MS);
    }
}

#[test]
fn only_what_follows_the_start_of_the_run_counts() {
    // With neither, nothing shows when an episode that began before the run has ended.
    let can_tell = |it: &Kernel| it.has_episode_clock || it.has_function_hooks;
    for kernel in Kernel::ALL.into_iter().filter(can_tell) {
        let mut node = Node::detached(kernel, Sizes::ample(2));
        let [victim, batch] = [VICTIM, 2].map(|cgroup| node.spawn(cgroup as u32, cgroup));
        node.wake(victim, 0);
        node.run(batch, 0);
        for is_over in [true, false] {
            node.throttle(VICTIM, 0);
            node.pass(20 * MS);
            if is_over {
                node.unthrottle(VICTIM, 0);
            }
        }
        // A queue that has no thread now, and so is not seen until later.
        node.queue(VICTIM, 1).throttled_time = 500 * MS;

        node.attach();
        node.pass(7 * MS);
        node.unthrottle(VICTIM, 0);
        node.pass(2 * MS);
        node.migrate(victim, 1);
        node.pass(MS);
        assert_eq!(node.finish(), node.truth, "{kernel:?}");
    }
}

#[test]
fn function_hooks_that_come_or_go_during_an_episode_count_it_once() {
    for kernel in Kernel::ALL {
        let mut node = node_with(kernel, 1);
        node.run(0, 0);
        for _ in 0..4 {
            node.pass(MS);
            node.throttle(VICTIM, 0);
            node.switch(0, None, State::Waiting);
            node.pass(9 * MS);
            node.kernel.has_function_hooks ^= true;
            node.unthrottle(VICTIM, 0);
            node.pass(MS);
            end_wait(&mut node);
        }
        assert_eq!(node.finish(), node.truth, "{kernel:?}");
    }
}

#[test]
fn a_wait_that_has_not_ended_is_listed_and_not_counted() {
    for kernel in Kernel::ALL {
        let mut node = node_with(kernel, 2);
        node.run(0, 0);
        node.wake(1, 0);
        node.switch(0, Some(1), State::Waiting);
        node.pass(9 * MS);
        assert_eq!(node.unfinished_wait(0).0, None);
        node.pass(2 * MS);
        assert_eq!(node.unfinished_wait(0).0, Some(in_ms([(HeldBy(2), 11)])));
        node.switch(0, Some(0), State::Waiting);
        node.throttle(VICTIM, 0);
        node.switch(0, Some(1), State::Waiting);
        node.pass(30 * MS);
        let (listed, truth) = node.unfinished_wait(0);
        assert_eq!(listed, Some(truth));
        assert_eq!(node.unfinished_wait(1).0, None);
        assert_eq!(node.finish(), node.truth);
    }
}

#[test]
fn a_sleep_on_the_queue_is_no_wait_even_if_the_kernel_counts_it() {
    let mut node = node_with(Kernel::ALL[0], 2);
    take_turns(&mut node, [(0, MS), (1, MS)]);
    node.wake(0, 0);
    node.threads[0].sleeps_on_queue = true;
    for cpu in [1, 0] {
        node.migrate(0, cpu);
        node.pass(50 * MS);
    }
    node.threads[0].sleeps_on_queue = false;
    assert_eq!(node.unfinished_wait(0).0, None);
    assert_eq!(end_wait(&mut node).0, in_ms([]));
    assert!(node.finish().waited.is_empty());
    assert_eq!(node.memory.losses(Loss::WakeTime), 1);
}

#[test]
fn a_thread_takes_a_place_only_from_one_that_is_dormant() {
    let mut node = Node::new(Kernel::ALL[0], Sizes::ample(2));
    let ids = [7, 7 + (1 << 18)];
    let [first, second] = ids.map(|id| node.spawn(id, VICTIM));
    for _ in 0..10 {
        take_turns(&mut node, [(first, 400 * MS), (second, 400 * MS)]);
        assert_eq!(node.memory.displaced_ids(), [ids[1]]);
    }
    node.switch(0, None, State::Asleep);
    node.pass(2000 * MS);
    node.run(second, 0);
    assert_eq!(node.memory.displaced_ids(), [ids[0]]);

    node.run(first, 0);
    node.switch(0, None, State::Dead);
    assert_eq!(node.memory.displaced_ids(), []);
}

#[test]
fn past_the_cap_only_a_clearly_longer_wait_is_sent() {
    let sizes = Sizes {
        event_threshold: MS,
        events_per_second: 2,
        ..Sizes::ample(1)
    };
    let mut node = Node::new(Kernel::ALL[0], sizes);
    let victim = node.spawn(1, VICTIM);
    for length in [MS - 1, MS, 8 * MS, 9 * MS, 10 * MS] {
        node.wake(victim, 0);
        node.pass(length);
        node.switch(0, Some(victim), State::Asleep);
        node.switch(0, None, State::Asleep);
    }
    assert_eq!(node.finish(), node.truth);
    let sent: Vec<_> = node
        .memory
        .waits
        .borrow()
        .iter()
        .map(|it| it.duration / MS)
        .collect();
    assert_eq!(sent, [1, 8, 10]);
}

#[test]
fn amounts_too_large_for_an_entry_stay_exact() {
    let sizes = Sizes {
        event_threshold: u64::MAX,
        ..Sizes::ample(1)
    };
    let mut node = Node::new(Kernel::ALL[0], sizes);
    let [victim, batch] = [VICTIM, 2].map(|cgroup| node.spawn(cgroup as u32, cgroup));
    for time in [20_000 * MS, 20_000 * MS, 2_000_000 * MS]
        .into_iter()
        .chain([5000; 600])
    {
        node.run(batch, 0);
        node.wake(victim, 0);
        node.pass(time);
        node.switch(0, Some(victim), State::Asleep);
    }
    assert_eq!(node.finish(), node.truth);
}
