//! Recordings of made-up incidents, for what would take minutes to measure. All start at 03:00:00.

use std::time::{Duration, UNIX_EPOCH};

use pipe_core::fixtures::{host, ms, named, node, ran, second};
use pipe_core::model::sample::{Activity, LongWait, Sample, WaitedFor};
use pipe_core::recording::encoder::{NodeEncoder, end_frame};
use pipe_core::recording::frame::{Kind, file_header};
use pipe_core::recording::look_back::LookBack;
use pipe_core::recording::{FrameCounts, Message, NodeIndex, Writer};
use tempfile::NamedTempFile;

pub const CART: &str = "shop/cart-1/app";
pub const BACKUP: &str = "/system.slice/backup.service";

/// `each` gets the number of the second.
pub fn seconds(count: u64, mut each: impl FnMut(u64) -> Sample) -> Vec<Sample> {
    let timed = |now| Sample {
        ended_at: UNIX_EPOCH + Duration::from_secs(1_798_167_601 + now),
        ..each(now)
    };
    (0..count).map(timed).collect()
}

pub fn calm(id: u64) -> Activity {
    ran(id, 200).often_behind(id, 100, ms(1) / 20)
}

/// Fifteen minutes of five containers. From 03:07:00 to 03:07:25, a backup holds up the cart.
pub fn spike() -> Vec<Sample> {
    seconds(900, |now| {
        let mut sample = (3..=5).fold(second(), |sample, id| sample.with(calm(id)));
        if now == 0 {
            sample = (sample.describing(1, named("cart-1", 1).requesting(250)))
                .describing(2, host(BACKUP))
                .describing(3, named("cart-10", 3))
                .describing(4, named("db-0", 4))
                .describing(5, host("/"));
        }
        if !(420..445).contains(&now) {
            return sample.with(calm(1));
        }
        sample.worst_waits.push(LongWait {
            cgroup: calm(1).cgroup,
            thread_id: 4242,
            thread_name: "http-worker".into(),
            cpu: 1,
            ended_ago: ms(100),
            duration: ms(24),
            waited: WaitedFor {
                holders: vec![(calm(2).cgroup, ms(20))],
                ..WaitedFor::default()
            },
        });
        (sample.with(ran(1, 200).often_behind(2, 25, ms(24)))).with(ran(2, 800))
    })
}

/// A container that waits for three quarters of its runnable time, but never for long.
pub fn sparse() -> Vec<Sample> {
    seconds(30, |_| {
        let cart = ran(1, 2).often_behind(2, 60, ms(1) / 10);
        let sample = second().describing(1, named("cart-1", 1));
        (sample.describing(2, host(BACKUP)).with(cart)).with(ran(2, 800))
    })
}

/// The nodes are called `n1`, `n2` and so on.
pub fn recording(nodes: &[Vec<Sample>]) -> NamedTempFile {
    let mut writer = Writer::new(NamedTempFile::new().unwrap()).unwrap();
    for (index, samples) in (0..).zip(nodes) {
        let mut about = node();
        about.name = format!("n{}", index + 1);
        writer
            .write(&Message::Node(NodeIndex(index), about))
            .unwrap();
        for sample in samples {
            let message = Message::Sample(NodeIndex(index), sample.clone());
            writer.write(&message).unwrap();
        }
    }
    writer.finish().unwrap()
}

/// What a look-back with far too little room for its seconds would give.
pub fn merged(samples: &[Sample]) -> NamedTempFile {
    let hour = Duration::from_hours(1);
    let mut encoder = NodeEncoder::new(NodeIndex(0), node());
    let mut look_back = LookBack::new(hour, 32 << 10);
    for sample in samples {
        look_back.push(sample, &encoder.encode(sample).unwrap());
    }
    let (frames, mut counts) = (look_back.last(hour).frames, FrameCounts::default());
    frames.iter().for_each(|frame| counts.add(Kind::of(frame)));
    let all = [
        vec![file_header()],
        frames,
        vec![end_frame(&counts).unwrap()],
    ];
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, all.concat().concat()).unwrap();
    file
}
