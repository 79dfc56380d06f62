//! `profile --record`, and `report` of what it wrote.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use pipe_tests::{
    Background, Cgroup, Finished, Load, Profile, Report, Signal, agent, binary, wait_until,
};

pub const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/version-1.pipe");

pub fn report(file: impl AsRef<Path>, args: &[&str]) -> Finished {
    Background::spawn(agent(&["report"]).arg(file.as_ref()).args(args)).wait()
}

/// The seconds in a recording, which must say that it was cut short.
#[track_caller]
fn seconds_before_the_cut(file: &Path) -> f64 {
    let run = report(file, &["-o=json"]);
    assert!(
        run.status.success() && run.stderr.contains("cut short"),
        "{run:?}"
    );
    let seconds = Report::parse(&run.stdout).json["duration_seconds"].as_f64();
    seconds.unwrap()
}

#[test]
fn a_report_prints_exactly_what_the_live_run_printed() {
    let (scratch, dir) = (Cgroup::scratch(), tempfile::tempdir().unwrap());
    let cgroups = [scratch.child("web").with_limit(0.2), scratch.child("hog")];
    let loads = (cgroups.each_ref()).map(|it| Load::spin(2).on_cpus(&[0]).parked_in(it));
    let runs = ["table", "json", "html"].map(|format| {
        let (file, view) = (dir.path().join(format), ["-o", format, "--what-if=0.1,1"]);
        let live = Profile::spawn(agent(&["profile", "--record"]).arg(&file).args(view));
        (live, file, view)
    });
    loads.iter().for_each(Load::start);
    std::thread::sleep(Duration::from_millis(2500));

    for (live, file, view) in runs {
        let live = live.end();
        assert!(
            live.status.success() && live.stdout.contains("/web"),
            "{live:?}"
        );
        let mut plugin = Command::new(binary("kubectl-pipe"));
        plugin.arg("report").arg(&file).args(view);
        for replayed in [report(&file, &view), Background::spawn(&mut plugin).wait()] {
            assert_eq!(replayed.stdout, live.stdout);
            assert_eq!(replayed.stderr, "");
        }
    }
}

#[test]
fn a_sigkill_costs_at_most_two_seconds() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let profile = Profile::spawn(agent(&["profile", "--record"]).arg(file.path()));
    let started = Instant::now();
    std::thread::sleep(Duration::from_millis(4500));
    profile.process.signal(Signal::KILL);
    let lived = started.elapsed().as_secs_f64();
    profile.end();

    let kept = seconds_before_the_cut(file.path());
    assert!(kept >= lived - 2.0, "{kept} s of {lived} s");
}

#[test]
fn a_full_disk_costs_at_most_two_seconds_and_not_the_live_report() {
    let dir = tempfile::tempdir().unwrap();
    let on_a_small_disk = r#"mount -t tmpfs -o size=1m small "$0" && exec "$@""#;
    let mut command = Command::new("unshare");
    command
        .args(["--mount", "sh", "-c", on_a_small_disk])
        .arg(dir.path());
    command
        .arg(binary("pipe-agent"))
        .args(["profile", "-o=json", "--record"]);
    let profile = Profile::spawn(command.arg(dir.path().join("run.pipe")));
    let started = Instant::now();
    let disk = format!(
        "/proc/{}/root{}",
        profile.process.pid(),
        dir.path().display()
    );

    std::thread::sleep(Duration::from_secs(3));
    fs::write(format!("{disk}/filler"), vec![0; 2 << 20]).unwrap_err();
    wait_until("the disk to be full", || {
        profile.process.stderr().contains("No space left")
    });
    let lived = started.elapsed().as_secs_f64();
    let copy = dir.path().join("copy.pipe");
    fs::copy(format!("{disk}/run.pipe"), &copy).unwrap();

    let live = profile.end();
    assert_eq!(live.status.code(), Some(1));
    assert!(live.stderr.contains("run.pipe was cut short"), "{live:?}");
    assert!(Report::parse(&live.stdout).rows().count() > 0);
    let kept = seconds_before_the_cut(&copy);
    assert!(kept >= lived - 2.0, "{kept} s of {lived} s");
}

#[test]
fn the_version_1_fixture_is_reported_without_privileges() {
    use std::os::fd::AsRawFd;

    // By descriptor, since the build may be in a folder that only its owner can enter.
    let program = fs::File::open(binary("pipe-agent")).unwrap();
    let run = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
        .args(["report", "-", "-o=json"])
        .stdin(fs::File::open(FIXTURE).unwrap())
        .uid(65534)
        .output()
        .unwrap();
    assert_eq!(run.stderr, b"warning: node n3 did not answer\n");
    let report = Report::parse(str::from_utf8(&run.stdout).unwrap());
    assert_eq!(report.json["duration_seconds"], 65.0);
    let rows = report
        .rows()
        .map(|row| ["node", "pod", "verdict"].map(|key| row.text(key)));
    let mut rows: Vec<_> = rows.collect();
    rows.sort_unstable();
    let expected = [
        ["n1", "cart-2", "throttled"],
        ["n1", "cart-3", "healthy"],
        ["n2", "cart-2", "throttled"],
        ["n2", "cart-3", "healthy"],
    ];
    assert_eq!(rows, expected);
}

#[test]
fn a_filter_reaches_the_rows_outside_the_recordings_target() {
    let run = report(FIXTURE, &["-o=json", "--cgroup=/group-1"]);
    assert!(Report::parse(&run.stdout).find("/group-1").is_some());
}

#[test]
fn what_cannot_be_reported_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let fixture = fs::read(FIXTURE).unwrap();
    for (bytes, complaint) in [
        (&b"{\"schema\": 1}"[..], "not a Pipe recording"),
        (b"", "empty"),
        (b"\x89PipeRec\x07\0\0\0", "format version 7, newer"),
        (&fixture[..200], "no intact second"),
    ] {
        fs::write(&file, bytes).unwrap();
        let run = report(&file, &[]);
        assert_eq!((run.status.code(), &*run.stdout), (Some(1), ""), "{run:?}");
        assert!(run.stderr.contains(complaint), "{run:?}");
    }
}

#[test]
fn a_recording_is_not_overwritten_by_its_report_or_by_a_run_that_fails() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    fs::copy(FIXTURE, path).unwrap();
    for args in [
        ["report", path, "--output-file", path],
        ["profile", "--record", path, "--btf=/nowhere"],
    ] {
        assert_eq!(
            Background::spawn(&mut agent(&args)).wait().status.code(),
            Some(1)
        );
        assert!(fs::read(path).unwrap() == fs::read(FIXTURE).unwrap());
    }
}

#[test]
fn max_culprits_shortens_the_lists_and_changes_nothing_else() {
    let json = |args: &[&str]| Report::parse(&report(FIXTURE, args).stdout).json;
    let mut expected = json(&["-o=json"]);
    let mut dropped = 0;
    for row in expected["cgroups"].as_array_mut().unwrap() {
        let culprits = row["culprits"].as_array_mut().unwrap();
        dropped += culprits.len().saturating_sub(2);
        culprits.truncate(2);
    }
    assert!(dropped > 0);
    assert_eq!(json(&["-o=json", "--max-culprits=2"]), expected);
}
