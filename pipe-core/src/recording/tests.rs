//! Round trips, damage and the version-1 fixture.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::columns::{Column, Sink};
use super::decoder::Damage;
use super::fixtures::*;
use super::frame::{self, Kind, Label};
use super::*;
use crate::model::focus::{Focus, Subject};
use crate::model::identity::CgroupId;
use crate::model::sample::{Loss, Merged, Sample};

/// Never rewrite this file: every later version of Pipe has to read it.
const FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/version-1.pipe");

/// Nor this one, which adds interrupted time and scheduling frames.
const SCHEDULING_FIXTURE: &[u8] =
    include_bytes!("../../../tests/fixtures/version-1-scheduling.pipe");

/// Nor this one, which adds merged samples.
const MERGED_FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/version-1-merged.pipe");

fn messages() -> Vec<Message> {
    let (namespace, name) = (String::from("shop"), String::from("cart"));
    let mut messages = vec![
        Message::Focus(Focus {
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
        Message::Note("node n3 did not answer".into()),
    ];
    for (second, pair) in run(0, 65).into_iter().zip(run(1, 65)).enumerate() {
        for (index, sample) in (0..).zip(<[_; 2]>::from(pair)) {
            if second == 0 {
                let name = format!("n{}", index + 1);
                messages.push(Message::Node(NodeIndex(index), node(&name)));
            }
            messages.push(Message::Sample(NodeIndex(index), sample));
        }
    }
    messages
}

fn messages_with_scheduling() -> Vec<Message> {
    let samples = run_with_scheduling(8).into_iter();
    std::iter::once(Message::Node(NodeIndex(0), node("n1")))
        .chain(samples.map(|sample| Message::Sample(NodeIndex(0), sample)))
        .collect()
}

/// A recording's file header, and then each of its frames.
fn pieces(recording: &[u8]) -> Vec<(Option<Kind>, &[u8])> {
    let (header, mut rest) = recording.split_at(frame::FILE_HEADER_BYTES);
    let (mut pieces, mut input) = (vec![(None, header)], rest.into());
    while let frame::Next::Intact(frame) = frame::next(&mut input) {
        let bytes = rest.split_off(..frame.size()).unwrap();
        pieces.push((Some(frame.label.kind), bytes));
    }
    pieces
}

fn encode(messages: &[Message]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new()).unwrap();
    for message in messages {
        writer.write(message).unwrap();
    }
    writer.finish().unwrap()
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
    let bytes = encode(&messages());
    for piece in [1, 26, 4096, bytes.len()] {
        assert_eq!(read(&bytes, piece), Ok((messages(), Damage::default())));
    }
}

#[test]
fn the_version_1_fixture_still_reads() {
    assert_eq!(read(FIXTURE, 4096), Ok((messages(), Damage::default())));
}

#[test]
fn scheduling_and_interrupted_time_come_back_and_their_fixture_still_reads() {
    let written = messages_with_scheduling();
    for bytes in [&encode(&written), SCHEDULING_FIXTURE] {
        assert_eq!(read(bytes, 100), Ok((written.clone(), Damage::default())));
    }
}

#[test]
fn threads_stacks_and_names_of_containers_come_back_and_their_fixture_still_reads() {
    const DETAIL_FIXTURE: &[u8] = include_bytes!("../../../tests/fixtures/version-1-detail.pipe");
    let samples = run_with_detail(5).into_iter();
    let mut written = vec![Message::Node(NodeIndex(0), node("n1"))];
    written.extend(samples.map(|it| Message::Sample(NodeIndex(0), it)));
    for bytes in [&encode(&written), DETAIL_FIXTURE] {
        assert_eq!(read(bytes, 100), Ok((written.clone(), Damage::default())));
    }
}

fn as_merged(sample: Sample) -> Sample {
    let unlisted = vec![(CgroupId(3), Duration::from_micros(700))];
    let merged = Some(Box::new(Merged { unlisted }));
    Sample { merged, ..sample }
}

#[test]
fn merged_samples_come_back_and_their_fixture_still_reads() {
    let mut written = messages_with_scheduling();
    written.truncate(5);
    if let Message::Sample(_, sample) = &mut written[4] {
        *sample = as_merged(sample.clone());
        sample.slices = 0;
        (sample.activity.iter_mut()).for_each(|it| it.cpu_slices.clear());
    }
    for bytes in [&encode(&written), MERGED_FIXTURE] {
        assert_eq!(read(bytes, 100), Ok((written.clone(), Damage::default())));
    }
}

/// The first release wrote the fixture. Its reader skips unknown kinds of frame, and whatever follows
/// its own values in a column, but it drops a sample that has an unknown kind of loss.
#[test]
fn the_first_release_finds_all_that_it_wrote_unchanged_in_todays_frames() {
    let payloads = |recording: &[u8]| {
        let frames = pieces(recording).into_iter().skip(1);
        let frames = frames.map(|(_, bytes)| match frame::next(&mut bytes.into()) {
            frame::Next::Intact(frame) => frame,
            _ => panic!("a damaged frame"),
        });
        let known = frames.filter(|frame| frame.label.kind.0 <= Kind::END.0);
        Vec::from_iter(known.map(|it| (format!("{:?}", it.label), it.unpack().unwrap())))
    };
    let columns = |payload: &[u8]| {
        let (lengths, mut rest) = postcard::take_from_bytes::<[usize; 6]>(payload).unwrap();
        lengths.map(|length| rest.split_off(..length).unwrap().to_vec())
    };
    let mut today = messages();
    for message in &mut today {
        if let Message::Sample(_, sample) = message {
            *sample = as_merged(sample.clone());
            sample.interrupted = Some(vec![(CgroupId(2), Duration::from_millis(20))]);
            sample.scheduling = Some(Box::default());
            sample.detail = Some(Box::default());
            for (_, description) in &mut sample.described {
                if let crate::model::identity::Owner::Standalone(container) = &mut description.owner
                {
                    container.name = Some("web".into());
                }
            }
        }
    }
    let (then, now) = (payloads(FIXTURE), payloads(&encode(&today)));
    assert_eq!(then.len(), now.len());
    for (then, now) in then.iter().zip(&now) {
        let mut both = columns(&then.1).into_iter().zip(columns(&now.1));
        assert!(
            then.0 == now.0 && both.all(|(then, now)| now.starts_with(&then)),
            "{}",
            then.0
        );
    }
    assert_eq!(
        Loss::ALL.len(),
        6,
        "a new kind of loss needs a list of its own"
    );
}

#[test]
fn scheduling_whose_sample_was_lost_goes_to_no_other() {
    let mut pieces = pieces(SCHEDULING_FIXTURE);
    let mut samples = (0..pieces.len()).filter(|&at| pieces[at].0 == Some(Kind::SAMPLE));
    pieces.remove(samples.nth(2).unwrap());
    let bytes = joined(&pieces);

    let mut rest = run_with_scheduling(8);
    rest.remove(2);
    assert_eq!(decode(&bytes).unwrap().0[0], rest);
}

/// Twelve seconds of one node, with a frame of every kind, and names that change.
fn with_every_kind() -> Vec<Message> {
    let samples = run_with_scheduling(12).into_iter();
    (messages().into_iter().take(3))
        .chain(samples.map(|sample| Message::Sample(NodeIndex(0), sample)))
        .collect()
}

fn joined(pieces: &[(Option<Kind>, &[u8])]) -> Vec<u8> {
    pieces.iter().flat_map(|piece| piece.1).copied().collect()
}

#[test]
fn any_frame_that_is_removed_gives_a_warning() {
    let bytes = encode(&with_every_kind());
    for at in 1..pieces(&bytes).len() {
        let mut rest = pieces(&bytes);
        let (kind, _) = rest.remove(at);
        let (_, damage) = decode(&joined(&rest)).unwrap();
        assert_eq!(damage.warnings().len(), 1, "{kind:?} at {at}: {damage:?}");
    }
}

#[test]
fn any_frame_that_is_doubled_gives_a_warning_and_no_second_counts_twice() {
    let (bytes, truth) = (encode(&with_every_kind()), run_with_scheduling(12));
    let count = pieces(&bytes).len();
    for (at, to) in (1..count).flat_map(|at| (at + 1..=count).map(move |to| (at, to))) {
        let mut more = pieces(&bytes);
        more.insert(to, more[at]);
        let ([samples, _], damage) = decode(&joined(&more)).unwrap();
        assert!(!damage.warnings().is_empty(), "{at} again at {to}");
        assert!(samples.is_sorted_by(|a, b| a.ended_at < b.ended_at));
        if to == at + 1 {
            assert_eq!(samples, truth, "{at} twice");
        }
    }
}

#[test]
fn in_a_file_that_does_not_count_its_frames_the_times_tell() {
    let all = pieces(FIXTURE);
    let mut samples = (0..all.len()).filter(|&at| all[at].0 == Some(Kind::SAMPLE));
    let at = samples.nth(30).unwrap();

    let (_, damage) = decode(&joined(&[&all[..at], &all[at + 1..]].concat())).unwrap();
    assert_eq!(damage.uncovered.as_secs(), 1);
    assert_eq!(damage.warnings().len(), 1);
    let (got, damage) = read(&joined(&[&all[..=at], &all[at..]].concat()), 4096).unwrap();
    assert_eq!((got, damage.doubled_frames), (messages(), 1));
}

#[test]
fn a_clock_that_is_set_loses_no_second_and_gives_no_warning() {
    let mut messages = with_every_kind();
    for (at, message) in messages.iter_mut().enumerate() {
        match message {
            Message::Sample(_, sample) if at >= 10 => sample.ended_at += Duration::from_secs(60),
            Message::Sample(_, sample) if at >= 6 => sample.ended_at -= Duration::from_millis(2100),
            _ => {}
        }
    }
    let read = read(&encode(&messages), 4096);
    assert_eq!(read, Ok((messages, Damage::default())));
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
    assert_eq!(got, messages());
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
    let written = &messages()[..4];
    let bytes = encode(written);
    for at in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        for broken in [&bytes[..at], &flipped] {
            match read(broken, 4096) {
                Ok((got, damage)) => {
                    assert!(
                        got.iter().all(|message| written.contains(message)),
                        "at {at}"
                    );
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
        prop_assert_eq!(&got[..], &messages()[..got.len()]);
        prop_assert!(got.len() + 8 >= messages().len() * at / FIXTURE.len());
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
