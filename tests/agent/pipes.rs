//! Output to a named pipe, whose reader may be absent or stop.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use pipe_tests::{Background, Finished, Profile, Report, Signal, agent, wait_until};
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

fn fifo() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("fifo");
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    (dir, path)
}

fn record_to(fifo: &Path) -> Profile {
    Profile::spawn(agent(&["profile", "-o=json", "--record"]).arg(fifo))
}

#[track_caller]
fn assert_prints_and_says_what_was_lost(run: &Finished) {
    assert_eq!(run.status.code(), Some(1), "{run:?}");
    assert!(Report::parse(&run.stdout).rows().count() > 0);
    for words in ["fifo was cut short", "bytes were not written"] {
        assert!(run.stderr.contains(words), "{}", run.stderr);
    }
}

#[test]
fn a_reader_gets_the_whole_recording() {
    let (_dir, fifo) = fifo();
    let mut reader = agent(&["report", "-o=json"]);
    let reader = Background::spawn(reader.arg(&fifo));
    let live = record_to(&fifo).end();
    assert!(live.status.success(), "{live:?}");
    let replayed = reader.wait();
    assert_eq!((replayed.stdout, replayed.stderr), (live.stdout, "".into()));
}

#[test]
fn a_recording_that_nobody_opens_ends_with_the_duration() {
    let (_dir, fifo) = fifo();
    let mut profile = agent(&["profile", "-o=json", "--duration=2s", "--record"]);
    assert_prints_and_says_what_was_lost(&Background::spawn(profile.arg(fifo)).wait());
}

#[test]
fn a_recording_whose_reader_has_stopped_obeys_signals() {
    for signal in [Signal::TERM, Signal::INT] {
        let (_dir, fifo) = fifo();
        let mut reader = File::options().read(true).write(true).open(&fifo).unwrap();
        let capacity = rustix::pipe::fcntl_getpipe_size(&reader).unwrap();
        reader.write_all(&vec![0; capacity]).unwrap();

        let mut profile = agent(&["profile", "-o=json", "--duration=1h", "--record"]);
        let profile = Background::spawn(profile.arg(&fifo));
        wait_until("the recording to begin", || {
            let open = fs::read_dir(format!("/proc/{}/fd", profile.pid())).unwrap();
            open.flatten()
                .any(|it| fs::read_link(it.path()).is_ok_and(|target| target == fifo))
        });
        profile.signal(signal);
        assert_prints_and_says_what_was_lost(&profile.wait());
    }
}

#[test]
fn a_report_that_nobody_reads_obeys_signals() {
    let (_dir, fifo) = fifo();
    let profile = Profile::spawn(agent(&["profile", "--output-file"]).arg(fifo));
    // The first ends the measuring, and one of the next the wait for a reader.
    wait_until("the agent to end", || {
        profile.process.signal(Signal::TERM);
        let stat = procfs::process::Process::new(profile.process.pid().cast_signed());
        stat.unwrap().stat().unwrap().state == 'Z'
    });
    assert!(!profile.end().status.success());
}
