//! `-o html`, in a real browser.

mod exploring;

use std::path::Path;
use std::time::Duration;

use pipe_tests::{Browser, Cgroup, Load, Profile, agent};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::recordings::{FIXTURE, report};

/// A slash ends a cgroup's name, so this is two cgroups.
const MARKUP: &str = "</script><img src=x onerror=alert(1)>";
const THREAD: &str = "</script><img>";

fn page_of(recording: impl AsRef<Path>, args: &[&str]) -> NamedTempFile {
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let run = report(recording, &[args, &["-o=html"]].concat());
    assert!(run.status.success(), "{run:?}");
    std::fs::write(&page, run.stdout).unwrap();
    page
}

#[test]
fn a_real_run_reads_right_and_names_stay_text() {
    let scratch = Cgroup::scratch();
    let web = scratch.child("web").with_limit(0.05);
    let hostile = MARKUP
        .split('/')
        .fold(scratch.clone(), |parent, name| parent.child(name));
    let loads = [
        Load::spin(1).named(THREAD).on_cpus(&[0]).parked_in(&web),
        Load::spin(1).on_cpus(&[0]).parked_in(&hostile),
    ];
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let mut command = agent(&["profile", "-o=html", "--cgroup", &scratch.path()]);
    let profile = Profile::spawn(command.arg("--output-file").arg(page.path()));
    Load::run_all_for(&loads, Duration::from_secs(3));
    assert!(profile.end().status.success());
    let mut browser = Browser::open(page.path());

    let verdicts = browser.texts("article.throttled");
    assert!(verdicts[0].contains("Frozen by its CPU limit") && verdicts[0].contains(&web.path()));
    browser.click("article.throttled");
    assert_eq!(browser.texts("#detail h2"), [web.path()]);
    assert!(browser.texts("#worst tbody tr")[0].contains(THREAD));
    assert!(browser.texts("#flows .name").contains(&hostile.path()));

    for (chart, says) in [
        ("#waits", " wait"),
        ("#episodes", " episode"),
        ("#cpu", " cores"),
        ("#causes", "throttled "),
    ] {
        browser.hover(chart);
        let value = format!("document.querySelector('{chart} + output').value");
        browser.wait_until(&format!("{value}.includes({says:?})"));
    }

    browser.click("#filter");
    browser.type_text("<IMG");
    assert_eq!(browser.texts("#containers td.name"), [hostile.path()]);
    assert_eq!(browser.texts("#detail h2"), [hostile.path()]);
    browser.type_text(" and no such thing");
    assert_eq!(
        browser.texts("#no-match, #detail"),
        ["No container matches."]
    );

    assert_eq!(browser.eval("document.images.length"), 0);
    assert_eq!(browser.console(), [] as [&serde_json::Value; 0]);
    assert_eq!(
        browser.requests(),
        [format!("file://{}", page.path().display())]
    );
}

#[test]
fn several_nodes_are_drawn_in_light_and_dark_with_their_warnings() {
    let page = page_of(FIXTURE, &[]);
    let mut browser = Browser::open(page.path());
    assert_eq!(
        browser.texts("h1"),
        ["2 of 4 containers were slowed by waiting for a CPU"]
    );
    let lost = |node| {
        format!(
            "Warning: on {node}, 54 times, a thread changed CPUs before Pipe knew it, so the \
             waiting may be too low"
        )
    };
    let silent = "Warning: node n3 did not answer".to_owned();
    assert_eq!(browser.texts(".note"), [silent, lost("n1"), lost("n2")]);

    // Every second has ten episodes of 70 ms.
    browser.click("#episodes");
    let value = browser.texts("#episodes + output").concat();
    assert!(value.ends_with(": 10 episodes up to 125ms"), "{value}");

    for (scheme, background) in [("dark", "rgb(15, 18, 24)"), ("light", "rgb(246, 247, 249)")] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.eval("window.before = waits.toDataURL()");
        browser.call("Emulation.setEmulatedMedia", features);
        browser.wait_until("waits.toDataURL() != before");
        assert_eq!(
            browser.eval("getComputedStyle(document.body).backgroundColor"),
            background
        );
    }
    assert_eq!(browser.console(), [] as [&serde_json::Value; 0]);
}

#[test]
fn a_wait_shows_under_the_thread_that_was_woken() {
    let scratch = Cgroup::scratch();
    let [waker, woken] = ["waker", "woken"].map(|name| scratch.child(name));
    woken.set_limit(0.05);
    let pair = Load::ping_pong(&waker, &woken, &[0]);
    let page = tempfile::Builder::new().suffix(".html").tempfile().unwrap();
    let mut command = agent(&["profile", "-o=html", "--cgroup", &woken.path()]);
    let profile = Profile::spawn(command.arg("--output-file").arg(page.path()));
    Load::run_all_for(&pair, Duration::from_secs(2));
    assert!(profile.end().status.success());

    let threads = Browser::open(page.path()).texts("#worst tbody td.name");
    let own = pair[1].threads();
    let is_own = |thread: &String| own.iter().any(|it| *thread == format!("pong {}", it.id));
    assert!(
        !threads.is_empty() && threads.iter().all(is_own),
        "{threads:?}"
    );
}
