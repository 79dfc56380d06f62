//! How `profile` starts, ends and chooses what to show.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use pipe_tests::{Background, Cgroup, Kubelet, Load, Profile, Report, Signal, agent, wait_until};

#[test]
fn it_measures_for_the_duration_and_writes_to_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "older and longer ".repeat(100_000)).unwrap();
    let mut profile = agent(&["profile", "--duration=500ms", "-o", "json", "--output-file"]);
    let run = Background::spawn(profile.arg(file.path())).wait();

    assert!(run.status.success() && run.stdout.is_empty(), "{run:?}");
    let report = Report::parse(&fs::read_to_string(&file).unwrap());
    assert_eq!(report.json["schema"], 1);
    assert!(report.json["duration_seconds"].as_f64().unwrap() >= 0.5);
    let waits: Vec<_> = report.rows().map(|it| it.number("wait.seconds")).collect();
    assert!(!waits.is_empty() && waits.is_sorted_by(|a, b| a >= b));
}

#[test]
fn ctrl_c_ends_early_and_still_prints() {
    let profile = Background::spawn(&mut agent(&["profile", "--duration=1h"]));
    wait_until("the hooks", || {
        !crate::kernel_objects::held_by(profile.pid(), "link_id").is_empty()
    });
    profile.signal(Signal::INT);
    let run = profile.wait();
    assert!(run.status.success(), "{run:?}");
    assert!(run.stdout.contains(" hooks)"), "{run:?}");
}

#[test]
fn a_commands_output_and_failure_stay_out_of_the_json() {
    let script = "echo from the command; exit 3";
    let mut profile = agent(&["profile", "-o", "json", "--", "sh", "-c", script]);
    let run = Background::spawn(&mut profile).wait();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(Report::parse(&run.stdout).json["schema"], 1);
    assert!(run.stderr.contains("from the command\n") && run.stderr.contains("status: 3"));
}

#[test]
fn a_command_does_not_outlive_its_profile() {
    let script = "echo $$; exec sleep 3600";
    let profile = Background::spawn(&mut agent(&["profile", "--", "sh", "-c", script]));
    wait_until("the command", || profile.stdout().ends_with('\n'));
    let command = format!("/proc/{}", profile.stdout().trim());
    profile.signal(Signal::TERM);
    assert!(profile.wait().stdout.contains(" hooks)"));
    assert!(!Path::new(&command).exists());
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (_, writer) = io::pipe().unwrap();
    let run = agent(&["profile", "--", "true"])
        .stdout(writer)
        .output()
        .unwrap();
    assert!(run.status.success(), "{run:?}");
    assert!(!String::from_utf8_lossy(&run.stderr).contains("panicked"));
}

#[test]
fn filters_choose_the_rows_but_not_the_culprits() {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let pod = kubelet.pod("filtered-0");
    let (container, hog) = (pod.container(), scratch.child("hog"));
    let loads = [&container.cgroup, &hog].map(|it| Load::spin(1).on_cpus(&[0]).parked_in(it));

    let (logs, path) = (kubelet.log_root(), container.cgroup.path());
    let filters = [
        &["-n", "shop", "--pod", &pod.name][..],
        &["--cgroup", &pod.cgroup.path()],
        &["-n", "elsewhere"],
    ];
    let profiles = filters.map(|filter| Profile::start(&[filter, &[&logs]].concat()));
    crate::contend(&loads);
    let [by_name, by_path, by_nothing] = profiles.map(Profile::finish);

    for report in [by_name, by_path] {
        let shown: Vec<_> = report.rows().map(|row| row.text("cgroup")).collect();
        assert_eq!(shown, [&path]);
        assert!(report.row(&container.cgroup).blame(&hog) > 0.0);
    }
    assert_eq!(by_nothing.rows().count(), 0);
}

#[test]
fn twenty_threads_under_a_small_limit_are_told_what_fewer_threads_would_do() {
    let jvm = Cgroup::scratch().with_weight(10_000).with_limit(0.4);
    let load = Load::spin(20).parked_in(&jvm);
    let profile = Profile::start(&[]);
    load.run_for(Duration::from_secs(3));
    let report = profile.finish();
    let row = report.row(&jvm);
    for words in [
        "fewer threads (1 instead of about",
        "only more CPU adds throughput",
    ] {
        assert!(row.text("advice").contains(words), "{row:?}");
    }
}
