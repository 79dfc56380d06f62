//! Round trips, damage and the version-1 fixture, and the made-up run that they share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::columns::{Column, Sink};
use super::decoder::Damage;
use super::frame::{self, Kind, Label};
use super::*;
use crate::model::focus::{Focus, Subject};
use crate::model::histogram::Histogram;
use crate::model::identity::*;
use crate::model::node::{HookMode, Node};
use crate::model::sample::*;

/// Never rewrite this file: every later version of Pipe has to read it.
const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/version-1.pipe");

pub fn node(name: &str) -> Node {
    Node {
        name: name.into(),
        kernel: "6.12.0".into(),
        hooks: HookMode::Kprobe,
        cgroup_version: 2,
        cpus: 8,
        agent_version: "0.1.0".into(),
    }
}

fn description(id: u64, second: u64) -> (CgroupId, Description) {
    let path = format!("/group-{id}");
    let owner = match id % 4 {
        0 => Owner::Host,
        1 => Owner::Standalone(Standalone {
            root: path.clone(),
            runtime: "docker".into(),
            container_id: format!("{id:064x}"),
            process: Some("nginx".into()),
        }),
        _ => Owner::Pod(Box::new(Pod {
            root: path.clone(),
            uid: format!("uid-{id}"),
            qos: [Qos::Guaranteed, Qos::Burstable, Qos::BestEffort][id as usize % 3],
            container_id: Some(format!("{id:064x}")),
            name: (id < 100).then(|| PodName {
                namespace: "shop".into(),
                pod: format!("cart-{id}"),
                container: Some("app".into()),
                workload: Some(Workload {
                    name: "cart".into(),
                    kind: "statefulset".into(),
                }),
            }),
            request_millicores: Some(250),
        })),
    };
    let limit = (id == 2).then(|| Limit {
        quota: Duration::from_millis(30 + second),
        period: Duration::from_millis(100),
        set_on: path.clone(),
    });
    (CgroupId(id), Description { path, owner, limit })
}

fn activity(id: u64, holder: u64, noise: u64) -> Activity {
    let micros = |base: u64| Duration::from_nanos(base * 1000 + noise * 7919 % 1000);
    let mut activity = Activity::none(CgroupId(id));
    activity.cpu_slices = (0..10).map(|i| (i * noise % 7 * 9000) as u32).collect();
    activity.cpu = Duration::from_micros(activity.cpu_slices.iter().sum::<u32>().into());
    activity.waits.record(micros(1500));
    activity.waits.record_kernel_bucket(30, 200 + noise as u32);
    activity.waited.wakeup = micros(2600);
    activity.waited.holders = vec![(CgroupId(3), micros(1000)), (CgroupId(holder), micros(500))];
    if id == 2 {
        let mut episodes = Histogram::default();
        for _ in 0..10 {
            episodes.record(micros(70_000));
            activity.waits.record(micros(70_000));
        }
        activity.episodes = episodes;
        activity.throttled = micros(700_001);
        activity.throttled_wall = micros(700_000);
        activity.waited.throttle = micros(699_000);
    }
    activity
}

/// A node where a limit changes, and one cgroup replaces another, every ten seconds.
/// The fixture was written from this, so its values cannot change either.
pub fn run(node: u64, seconds: u64) -> Vec<Sample> {
    let sample = |second: u64| {
        let passing = 4_000_000_000 + second / 10;
        let described = match (second, second % 10) {
            (0, _) => vec![1, 2, 3, 4, passing],
            (_, 0) => vec![2, passing],
            _ => vec![],
        };
        let wait = LongWait {
            cgroup: CgroupId(2),
            thread_id: 4242,
            thread_name: "wörker".into(),
            cpu: 300,
            ended_ago: Duration::from_millis(250),
            duration: Duration::from_millis(71),
            waited: WaitedFor {
                throttle: Duration::from_millis(70),
                wakeup: Duration::from_nanos(1),
                holders: vec![(CgroupId(4), Duration::from_micros(999))],
            },
        };
        Sample {
            ended_at: UNIX_EPOCH + Duration::new(1_798_167_601 + second, 123_456_789),
            duration: Duration::from_secs(1),
            slices: 10,
            described: (described.iter().map(|&id| description(id, second))).collect(),
            removed: Vec::from_iter((second % 10 == 9).then_some(CgroupId(passing))),
            activity: ([0, 1, 2, 3, passing].iter())
                .map(|&id| activity(id, passing, second + node + id % 5))
                .collect(),
            unfinished_waits: Vec::from_iter((second % 4 == 1).then(|| wait.clone())),
            worst_waits: vec![wait],
            node_cpu: NodeCpu {
                busy: Duration::from_secs(5),
                idle: Duration::from_millis(2990),
                steal: Duration::from_millis(10),
            },
            losses: (Loss::ALL.into_iter().zip(1..).take(second as usize % 7)).collect(),
        }
    };
    (0..seconds).map(sample).collect()
}

fn entries() -> Vec<Entry> {
    let (namespace, name) = (String::from("shop"), String::from("cart"));
    let mut entries = vec![
        Entry::Focus(Focus {
            title: "statefulset shop/cart".into(),
            any_of: vec![
                Subject::Pod {
                    namespace: namespace.clone(),
                    name: "cart-2".into(),
                },
                Subject::Workload {
                    namespace,
                    kind: "statefulset".into(),
                    name,
                },
            ],
        }),
        Entry::Note("node n3 did not answer".into()),
    ];
    for (second, pair) in run(0, 65).into_iter().zip(run(1, 65)).enumerate() {
        for (index, sample) in (0..).zip(<[_; 2]>::from(pair)) {
            if second == 0 {
                let name = format!("n{}", index + 1);
                entries.push(Entry::Node(NodeIndex(index), node(&name)));
            }
            entries.push(Entry::Sample(NodeIndex(index), sample));
        }
    }
    entries
}

fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for entry in entries {
        writer.write(entry).unwrap();
    }
    writer.finish().unwrap()
}

fn read(bytes: &[u8], piece: usize) -> Result<(Vec<Entry>, Damage), Error> {
    let mut decoder = Decoder::default();
    let mut entries = Vec::new();
    for piece in bytes.chunks(piece) {
        decoder.push(piece);
        while let Some(entry) = decoder.next()? {
            entries.push(entry);
        }
    }
    Ok((entries, decoder.finish()?))
}

/// The samples of the first two nodes.
pub fn decode(bytes: &[u8]) -> Result<([Vec<Sample>; 2], Damage), Error> {
    let (entries, damage) = read(bytes, 1000)?;
    let mut nodes = [Vec::new(), Vec::new()];
    for entry in entries {
        if let Entry::Sample(node, sample) = entry {
            nodes[usize::from(node.0)].push(sample);
        }
    }
    Ok((nodes, damage))
}

/// Each second's figures, with the names that a reader would put on them.
pub fn seconds_of(samples: &[Sample]) -> Vec<(Sample, Vec<Option<Description>>)> {
    let mut names = BTreeMap::new();
    let named = |sample: &Sample| {
        let mut figures = sample.clone();
        names.extend(figures.described.drain(..));
        let name = |activity: &Activity| names.get(&activity.cgroup).cloned();
        let used = figures.activity.iter().map(name).collect();
        figures
            .removed
            .drain(..)
            .for_each(|id| drop(names.remove(&id)));
        (figures, used)
    };
    samples.iter().map(named).collect()
}

fn left_at_the_end(samples: &[Sample]) -> BTreeSet<CgroupId> {
    let mut live = BTreeSet::new();
    for sample in samples {
        live.extend(sample.described.iter().map(|&(id, _)| id));
        live.retain(|id| !sample.removed.contains(id));
    }
    live
}

#[test]
fn everything_comes_back_as_it_was_written_in_pieces_of_any_size() {
    let bytes = encode(&entries());
    for piece in [1, 26, 4096, bytes.len()] {
        assert_eq!(read(&bytes, piece), Ok((entries(), Damage::default())));
    }
}

#[test]
fn the_version_1_fixture_still_reads() {
    assert_eq!(read(FIXTURE, 4096), Ok((entries(), Damage::default())));
}

#[test]
fn other_files_and_newer_versions_are_named_as_such() {
    assert_eq!(read(b"{\"schema\": 1}", 9), Err(Error::NotARecording));
    assert_eq!(read(b"", 9), Err(Error::NoHeader));
    assert_eq!(
        read(b"\x89PipeRec\x02\0\0\0", 9),
        Err(Error::NewerVersion(2))
    );
}

#[test]
fn a_second_recording_appended_to_the_first_is_not_mixed_in() {
    let (got, damage) = read(&FIXTURE.repeat(2), 4096).unwrap();
    assert_eq!(got, entries());
    assert_eq!(damage.trailing_bytes, FIXTURE.len() as u64);
}

/// A recording that ends with `payload`, under good checksums.
fn forged(kind: Kind, payload: &[Vec<u8>]) -> Vec<u8> {
    let mut encoder = encoder::NodeEncoder::new(NodeIndex(0), node("n1"));
    let checkpoint = encoder.encode(&run(0, 1)[0]).unwrap().checkpoint.unwrap();
    let label = Label {
        generation: u32::from(kind == Kind::NAMES),
        ..Label::global(kind)
    };
    let frame = frame::pack(label, payload).unwrap();
    [frame::file_header(), checkpoint, frame].concat()
}

#[test]
fn a_length_that_no_memory_could_hold_is_damage() {
    for length in [1 << 30, 1 << 50, u64::MAX] {
        let mut payload = Sink::default();
        payload.put(Column::General, length);
        let (_, damage) = decode(&forged(Kind::NAMES, &payload.into_parts())).unwrap();
        assert!(damage.bytes > 0);
    }
}

#[test]
fn a_frame_of_an_unknown_kind_is_skipped() {
    let (_, damage) = decode(&forged(Kind(200), &[vec![1, 2, 3]])).unwrap();
    assert_eq!(damage.bytes, 0);
}

#[test]
fn a_short_recording_survives_a_cut_or_a_flip_at_every_byte() {
    let written = &entries()[..4];
    let bytes = encode(written);
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        for broken in [&bytes[..at], &flipped] {
            match read(broken, 4096) {
                Ok((got, damage)) => {
                    assert!(got.iter().all(|entry| written.contains(entry)), "at {at}");
                    assert!(!damage.warnings().is_empty(), "at {at}");
                }
                Err(_) => assert!(at < frame::FILE_HEADER_BYTES),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_cut_keeps_every_whole_frame_before_it(at in 12..FIXTURE.len()) {
        let (got, damage) = read(&FIXTURE[..at], 4096).unwrap();
        prop_assert_eq!(damage, Damage { cut_short: true, ..Damage::default() });
        prop_assert_eq!(&got[..], &entries()[..got.len()]);
        prop_assert!(got.len() + 8 >= entries().len() * at / FIXTURE.len());
    }

    #[test]
    fn a_flip_never_gives_a_wrong_figure_or_name(at in 12..FIXTURE.len(), mask in 1u8..) {
        let mut bytes = FIXTURE.to_vec();
        bytes[at] ^= mask;
        let (nodes, damage) = decode(&bytes).unwrap();
        prop_assert!(damage.bytes > 0);
        for (node, samples) in (0..).zip(&nodes) {
            let truth = seconds_of(&run(node, 65));
            prop_assert!(seconds_of(samples).iter().all(|second| truth.contains(second)));
            if samples.last().map(|it| it.ended_at) == truth.last().map(|it| it.0.ended_at) {
                prop_assert_eq!(left_at_the_end(samples), left_at_the_end(&run(node, 65)));
            }
        }
        let accounted = nodes[0].len() + nodes[1].len() + damage.nameless_samples as usize;
        prop_assert!(accounted >= 129 && damage.nameless_samples <= 60);
    }

    #[test]
    fn nonsense_under_good_checksums_does_not_panic(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut payload = super::sample::encode(&run(0, 2)[1]).into_parts().concat();
        for (at, byte) in edits {
            *at.get_mut(&mut payload) = byte;
        }
        let (nodes, damage) = decode(&forged(Kind::SAMPLE, &[payload])).unwrap();
        prop_assert_eq!(nodes[0].is_empty(), damage.bytes > 0);
    }
}
