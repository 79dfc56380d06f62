//! `top`, in a real terminal.

use pipe_tests::{Background, Cgroup, Load, Signal, Terminal, agent, binary, wait_for};
use rustix::process::{Pid, kill_process};

/// Runs `top`, and then says how it ended and whether the terminal's modes are as they were.
fn top(environment: &str, cgroup: &Cgroup) -> Terminal {
    Terminal::run(&format!(
        r#"before=$(stty -g)
        {environment} '{}' top --cgroup '{}'
        echo "status $?"
        [ "$(stty -g)" = "$before" ] && echo restored
        echo done"#,
        binary("pipe-agent").display(),
        cgroup.path()
    ))
}

#[track_caller]
fn assert_restored(terminal: &Terminal) {
    let screen = terminal.screen_with("done");
    assert!(screen.trim().ends_with("status 0\nrestored\ndone"));
    assert_eq!(terminal.state("alternate_on"), "0");
    assert_eq!(terminal.state("cursor_flag"), "1");
}

fn has_line(screen: &str, words: &[&str]) -> bool {
    (screen.lines()).any(|line| words.iter().all(|word| line.contains(word)))
}

fn has_color(terminal: &Terminal) -> bool {
    let screen = terminal.styled_screen();
    ["[31m", "[38;"]
        .iter()
        .any(|code| screen.contains(&format!("\x1b{code}")))
}

#[test]
fn it_shows_a_throttled_cgroup_and_opens_it() {
    let scratch = Cgroup::scratch();
    let web = scratch.child("web").with_limit(0.05);
    let odd = scratch.child("\x1b[2Jodd").with_limit(0.3);
    let _loads = [(&web, "\x1b]2;title\x07"), (&odd, "hog")]
        .map(|(cgroup, name)| Load::spin(1).named(name).on_cpus(&[0]).started_in(cgroup));
    let terminal = top("", &scratch);

    terminal.screen_when("both rows", |screen| {
        has_line(screen, &["/web", "throttled", "█████"]) && screen.contains(r"\u{1b}[2Jodd")
    });
    assert!(has_color(&terminal));

    terminal.press(&["/", "web", "Enter"]);
    terminal.screen_when("one row", |screen| {
        screen.contains("/web") && !screen.contains("odd")
    });
    terminal.press(&["Enter"]);
    terminal.screen_when("its heatmap and worst waits", |screen| {
        has_line(screen, &["≤", "│", "█"]) && has_line(screen, &[r"\u{1b}]2;title", "its limit"])
    });
    assert_ne!(terminal.state("pane_title"), "title");

    terminal.press(&["p"]);
    terminal.screen_with("PAUSED");
    terminal.resize(140, 40);
    terminal.screen_when("the new size", |screen| {
        let last_line = screen.lines().nth(39).unwrap_or_default();
        last_line.contains("quit") && screen.contains(&"─".repeat(120))
    });
    terminal.press(&["q"]);
    assert_restored(&terminal);
}

#[test]
fn it_honours_no_color_and_restores_the_terminal_on_ctrl_c() {
    let web = Cgroup::scratch().with_limit(0.05);
    let _load = Load::spin(1).started_in(&web);
    let terminal = top("NO_COLOR=1", &web);
    terminal.screen_when("its row", |screen| {
        has_line(screen, &["pipe-test", "throttled"])
    });
    assert!(!has_color(&terminal));
    terminal.press(&["C-c"]);
    assert_restored(&terminal);
}

#[test]
fn it_restores_the_terminal_on_a_signal() {
    let idle = Cgroup::scratch();
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let terminal = top("", &idle);
        terminal.screen_with("CONTAINER");
        let shell: i32 = terminal.state("pane_pid").parse().unwrap();
        let processes = procfs::process::all_processes().unwrap().flatten();
        let mut stats = processes.filter_map(|process| process.stat().ok());
        let top = stats.find(|stat| stat.ppid == shell).unwrap();
        kill_process(Pid::from_raw(top.pid).unwrap(), signal).unwrap();
        assert_restored(&terminal);
    }
}

#[test]
fn it_ends_without_a_crash_when_its_terminal_is_closed() {
    let status = tempfile::NamedTempFile::new().unwrap();
    let terminal = Terminal::run(&format!(
        "trap : HUP; '{}' top; echo $? >'{}'; exit",
        binary("pipe-agent").display(),
        status.path().display()
    ));
    terminal.screen_with("CONTAINER");
    drop(terminal);
    let ended = || std::fs::read_to_string(&status).ok()?.trim().parse().ok();
    assert!(matches!(wait_for("top to end", ended), 0 | 1));
}

#[test]
fn without_a_terminal_it_points_to_profile() {
    let run = Background::spawn(&mut agent(&["top"])).wait();
    assert_eq!((run.status.code(), &*run.stdout), (Some(1), ""));
    assert!(run.stderr.contains("use `profile`"), "{run:?}");
}
