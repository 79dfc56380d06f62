//! How quickly the page of a large node opens and answers, in a real browser.

use std::fs::{self, File};
use std::io::BufWriter;
use std::time::Duration;

use anyhow::Result;
use pipe_tests::Browser;

use crate::busy_node;
use crate::report::{MIB, report};
use crate::targets::Targets;

const CULPRITS_A_SECOND: usize = 5;
const ROUNDS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value_t = 2500)]
    containers: usize,

    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    length: Duration,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    let (containers, dir) = (arguments.containers, tempfile::tempdir()?);
    let (recording, page) = (dir.path().join("large.pipe"), dir.path().join("large.html"));
    let out = BufWriter::new(File::create(&recording)?);
    busy_node::write(
        containers,
        CULPRITS_A_SECOND,
        arguments.length.as_secs(),
        out,
    )?;
    report(&recording, "html", &page)?;
    let size = fs::metadata(&page)?.len() as f64 / MIB;

    // Each round types the name of one of the last workloads.
    let name = format!("shop/service-{}-", containers * 9 / 20);
    let mut browser = Browser::blank();
    let (mut openings, mut keys) = (Vec::new(), vec![Vec::new(); name.len()]);
    for _ in 0..ROUNDS {
        browser.visit_file(&page);
        openings.push(browser.drawn_since("0") / 1000.0);
        browser.click("#filter");
        browser.eval("addEventListener('beforeinput', event => window.typedAt = event.timeStamp)");
        for (key, times) in name.chars().zip(&mut keys) {
            browser.type_text(&key.to_string());
            times.push(browser.drawn_since("typedAt"));
        }
    }
    let opening = median(openings);
    let slowest_key = keys.into_iter().map(median).fold(0.0, f64::max);
    let has_charts = browser.eval("data.charts.every(charts => charts.columns.length > 0)") == true;

    println!("\nThe page of {containers} containers, all harmed; medians of {ROUNDS} rounds");
    println!(
        "{size:.1} MiB, opens in {opening:.2} s, and answers its slowest keystroke in {slowest_key:.0} ms"
    );
    targets.at_most("the size of a large node's page", size, 10.0, " MiB");
    targets.at_most("the time to open a large node's page", opening, 2.0, " s");
    targets.at_most("the time to answer a keystroke", slowest_key, 100.0, " ms");
    targets.holds("every row of a large node's page has charts", has_charts);
    Ok(())
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
