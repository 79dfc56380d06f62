//! What a reader does with the page, on a desktop's screen and on a phone's.

use pipe_core::fixtures::{host, ms, ran, second};
use pipe_core::model::sample::Loss;
use pipe_tests::Browser;
use tempfile::NamedTempFile;

use super::page_of;
use crate::made_up::{BACKUP, CART, merged, recording, seconds, sparse, spike};
use crate::recordings::FIXTURE;

const SCREENS: [(u32, u32); 2] = [(1280, 800), (390, 800)];

/// Runs the steps on a fresh load of the page, on each screen.
fn on_each_screen(page: &NamedTempFile, steps: &[fn(&mut Browser)]) {
    let mut browser = Browser::blank();
    for (width, height) in SCREENS {
        browser.resize(width, height);
        for step in steps {
            println!("at {width} px");
            browser.visit_file(page.path());
            step(&mut browser);
            let used = browser.eval("document.documentElement.scrollWidth");
            assert!(used.as_u64().unwrap() <= width.into(), "{used} px wide");
        }
    }
    assert_eq!(browser.console(), [] as [&serde_json::Value; 0]);
}

fn chosen(browser: &mut Browser) -> String {
    browser.texts("#detail h2").concat()
}

fn filter(browser: &mut Browser, text: &str) {
    browser.click("#filter");
    browser.eval("document.querySelector('#filter').select()");
    browser.type_text(text);
}

#[test]
fn a_spike_in_a_look_back_can_be_found_zoomed_shared_and_read() {
    let steps = [
        a_drag_zooms_every_chart,
        an_incident_leads_to_its_single_seconds,
        the_address_holds_the_row_the_filter_and_the_range,
        a_whole_name_comes_first_and_columns_sort,
        a_culprit_shows_whom_it_delayed_and_its_charts_come_into_view,
        the_keys_alone_reach_every_value,
    ];
    on_each_screen(&page_of(merged(&spike()), &[]), &steps);
}

#[test]
fn the_flame_graph_zooms_searches_and_keeps_names_as_text() {
    let step = |browser: &mut Browser| {
        assert!(
            browser
                .texts("#threads td.name")
                .iter()
                .any(|it| it.contains("wörker;<b>"))
        );
        assert!(browser.texts("#flaws p")[0].contains("-fno-omit-frame-pointer"));
        let boxes = browser.texts("#flames button");
        assert_eq!(boxes[..2], ["all", "throttled periods"]);
        assert!(boxes.contains(&"</script>a;b".to_owned()), "{boxes:?}");

        browser.click("#flames [title^='[missing frames]']");
        let zoomed = browser.texts("#flames button");
        assert_eq!(zoomed[3..], ["[missing frames]", "</script>a;b"]);
        let widths = "new Set([...find('#flames').children].map(it => it.offsetWidth)).size";
        assert_eq!(browser.eval(widths), 1);
        browser.click("#flames button");
        assert_eq!(browser.texts("#flames button"), boxes);

        browser.click("#stacks input");
        browser.type_text("SCRIPT");
        assert_eq!(browser.texts("#flames .found"), ["</script>a;b"]);
        assert!(browser.texts("#stacks output")[0].starts_with("Found in 24 samples"));
    };
    let page = page_of(FIXTURE.replace(".pipe", "-detail.pipe"), &["--pod=cart-2"]);
    on_each_screen(&page, &[step]);
}

fn a_drag_zooms_every_chart(browser: &mut Browser) {
    let pictures = "[...document.querySelectorAll('canvas')].map(it => it.toDataURL())";
    browser.eval(&format!("window.before = {pictures}"));
    browser.drag("#cpu", 0.45, 0.65);
    assert_eq!(
        browser.eval(&format!("{pictures}.some((it, at) => it == before[at])")),
        false
    );
    let flags = browser.texts("#zoom code").concat();
    assert!(
        flags.starts_with("--from 03:0") && flags.contains("--to 03:09"),
        "{flags}"
    );
    browser.click("#zoom button");
    assert_eq!(browser.texts("#zoom code"), [""; 0]);

    browser.click("#waits");
    browser.press("Home");
    assert!(browser.texts("#waits + output")[0].contains("from merged samples"));
    assert!(browser.texts("#merging")[0].contains("no bursts, what-if or advised limit"));
}

fn an_incident_leads_to_its_single_seconds(browser: &mut Browser) {
    let listed = browser.texts("#incidents tbody tr").concat();
    for words in [CART, "03:07:00 to 03:07:25", "neighbor", BACKUP] {
        assert!(listed.contains(words), "{listed}");
    }
    browser.click("#incidents tbody td");
    assert_eq!(
        browser.texts("#zoom code"),
        ["--from 03:06:55 --to 03:07:30"]
    );
    browser.click("#waits");
    let value = browser.texts("#waits + output").concat();
    assert!(
        value.starts_with("03:07:") && value.ends_with(": 25 waits up to 30ms"),
        "{value}"
    );
    let worst = browser.texts("#worst tbody tr").remove(0);
    assert!(
        worst.contains("before it moved to this CPU 4.0ms"),
        "{worst}"
    );
    assert_eq!(
        browser.eval("BANDS.slice(9, 13).join()"),
        "500µs,1ms,2ms,4ms"
    );
}

fn the_address_holds_the_row_the_filter_and_the_range(browser: &mut Browser) {
    filter(browser, "shop");
    browser.click("#rows tr:nth-child(3) .name");
    browser.drag("#waits", 0.3, 0.6);
    let seen = |browser: &mut Browser| {
        let texts = browser.texts("#detail h2, #zoom code, #count, #rows .name");
        (
            texts,
            browser.eval("document.querySelector('#filter').value"),
        )
    };
    let before = seen(browser);
    assert!(
        before.0.contains(&"Filtered: 3 of 5 containers".to_owned()),
        "{before:?}"
    );
    assert_eq!(chosen(browser), "shop/db-0/app");

    let address = browser.eval("location.href");
    browser.visit("about:blank");
    browser.go_back();
    assert_eq!(seen(browser), before);
    browser.visit(address.as_str().unwrap());
    assert_eq!(seen(browser), before);
}

fn a_whole_name_comes_first_and_columns_sort(browser: &mut Browser) {
    filter(browser, "cart-10");
    filter(browser, "cart-1");
    assert_eq!(chosen(browser), CART);
    filter(browser, "/");
    assert_eq!(browser.texts("#rows .name")[0], "/");
    assert_eq!(chosen(browser), "the root cgroup");

    filter(browser, " ");
    for (column, first) in [("name", "/"), ("name", "shop/db-0/app"), ("cpu", CART)] {
        browser.click(&format!("[data-sort={column}]"));
        assert_eq!(browser.texts("#rows .name")[0], first);
    }
    browser.click("[data-sort=cpu]");
    assert_eq!(browser.texts("#rows .name")[0], BACKUP);
}

fn a_culprit_shows_whom_it_delayed_and_its_charts_come_into_view(browser: &mut Browser) {
    let chart_is_in_view =
        "(box => box.top >= 0 && box.bottom <= innerHeight)(waits.getBoundingClientRect())";
    browser.click("#rows .name");
    assert_eq!(browser.eval(chart_is_in_view), true);
    browser.click("#culprits button");
    assert_eq!(chosen(browser), BACKUP);
    assert_eq!(browser.texts("#victims li > :not(.bar)"), [CART, "15s"]);
    assert_eq!(browser.eval(chart_is_in_view), true);
}

fn the_keys_alone_reach_every_value(browser: &mut Browser) {
    let tab_to = |browser: &mut Browser, selector: &str| {
        let is_there = format!("document.activeElement.matches({selector:?})");
        let mut tab = || {
            browser.press("Tab");
            browser.eval(&is_there) == true
        };
        assert!((0..30).any(|_| tab()), "{selector} is out of reach");
    };
    tab_to(browser, "#rows tr");
    browser.press("ArrowDown");
    browser.press("Enter");
    assert_eq!(chosen(browser), browser.texts("#rows .name")[1]);
    for (chart, says) in [
        ("#waits", "waits up to 60µs"),
        ("#cpu", "0.2 cores"),
        ("#causes", "self 0.005"),
    ] {
        tab_to(browser, chart);
        browser.press("ArrowRight");
        let value = browser.texts(&format!("{chart} + output")).concat();
        assert!(value.contains(says), "{value}");
    }
    browser.press("+");
    assert_eq!(browser.texts("#zoom code").len(), 1);
    browser.press("Escape");
    assert_eq!(browser.texts("#zoom code").len(), 0);

    // Nothing is cut short, or lies beside the screen.
    let cut = "[...document.querySelectorAll('td, .name')].filter(it => it.checkVisibility()
        && (it.scrollWidth > it.clientWidth + 1 || it.getBoundingClientRect().right > innerWidth))";
    assert_eq!(
        browser.eval(&format!("{cut}.map(it => it.innerText).join()")),
        ""
    );
}

/// On each of two nodes, 150 containers are each delayed by the next twelve, 100 ms a second each.
#[test]
fn on_crowded_nodes_totals_are_true_namesakes_are_apart_and_every_row_has_charts() {
    let node = seconds(3, |_| {
        (1..=150).fold(second(), |sample, id| {
            let mut culprits = Vec::from_iter((id..id + 12).map(|it| it % 150 + 1));
            culprits.sort_unstable();
            let wait = |it: pipe_core::model::sample::Activity, by| it.often_behind(by, 5, ms(20));
            let activity = culprits.into_iter().fold(ran(id, 100), wait);
            sample
                .describing(id, host(&format!("/job/{id}")))
                .with(activity)
        })
    });
    let page = page_of(recording(&[node.clone(), node]), &["--cgroup=/job"]);
    let steps: [fn(&mut Browser); 1] = [|browser| {
        assert_eq!(
            browser.texts("#selection"),
            ["Showing only cgroup /job: 300 of 300 containers."]
        );
        assert!(browser.texts("#more-harmed")[0].contains("These 3 waited longest"));
        let totals = browser.texts("#flows b");
        assert!(
            totals.len() > 2 && totals.iter().all(|it| it == "3.6s"),
            "{totals:?}"
        );
        browser.click("#rows tr:nth-child(20) .name");
        assert_eq!(browser.texts("#flows b"), totals);
        assert_eq!(browser.texts("#neighbors h3 b"), ["3.6s in all"; 2]);
        assert_eq!(
            browser.texts("#victims li:last-child > :not(.bar)"),
            ["all others", "1.8s"]
        );

        filter(browser, "/job/15");
        assert_eq!(
            browser.texts("#rows .name")[..3],
            ["/job/15", "/job/15", "/job/150"]
        );
        let names = browser.texts("#flows .name");
        assert!(
            ["on n1", "on n2"].iter().any(|it| names[0].ends_with(it)),
            "{names:?}"
        );
        filter(browser, "/job/150 on n2");
        assert_eq!(chosen(browser), "/job/150 on n2");
        assert_eq!(
            browser
                .texts("#flows .culprit .name")
                .iter()
                .find(|it| it.ends_with("n1")),
            None
        );
        browser.click("#waits");
        assert!(browser.texts("#waits + output")[0].ends_with("60 waits up to 30ms"));
    }];
    on_each_screen(&page, &steps);
}

#[test]
fn a_baseline_stands_beside_the_run() {
    let file = recording(&[spike()]);
    let path = file.path().to_str().unwrap();
    let ranges = [
        "--baseline",
        path,
        "--baseline-from=7m",
        "--baseline-to=445s",
        "--from=8m",
    ];
    let steps: [fn(&mut Browser); 1] = [|browser| {
        assert_eq!(browser.texts(".outcome")[0], format!("Better: {CART}."));
        let row = browser.texts("#baseline tbody tr").remove(0);
        assert!(
            row.contains("neighbor → healthy") && row.contains("600ms → 5.0ms better"),
            "{row}"
        );
        let warning = browser.texts(".note").concat();
        assert!(
            warning.contains("the rest of its node used 1.40 cores before"),
            "{warning}"
        );
    }];
    on_each_screen(&page_of(&file, &ranges), &steps);
}

#[test]
fn the_page_of_a_culprit_alone_draws_whom_it_delayed() {
    let steps: [fn(&mut Browser); 1] = [|browser| {
        assert_eq!(browser.texts("#flows .name"), [BACKUP, CART]);
        assert_eq!(browser.texts("#flows b"), ["15s"; 2]);
    }];
    let page = page_of(recording(&[spike()]), &["--cgroup", BACKUP]);
    on_each_screen(&page, &steps);
}

#[test]
fn a_high_ratio_and_a_loss_are_put_in_plain_words() {
    let mut samples = sparse();
    samples[3].losses.push((Loss::ThreadState, 2));
    let steps: [fn(&mut Browser); 1] = [|browser| {
        filter(browser, CART);
        let (detail, notes) = (browser.texts("#detail"), browser.texts(".note"));
        assert!(detail[0].contains("75% of its runnable time, but it seldom"));
        assert!(notes[0].contains("a thread changed CPUs"), "{notes:?}");
    }];
    on_each_screen(&page_of(recording(&[samples]), &[]), &steps);
}
