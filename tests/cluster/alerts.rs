//! The alerts fire on harm and clear after it, by `promtool test rules`.

use std::process::Command;

use anyhow::Result;
use pipe_tests::cluster::{deploy, stdout};

#[test]
fn each_alert_fires_and_clears() -> Result<()> {
    let scenarios = concat!(env!("CARGO_MANIFEST_DIR"), "/cluster/alerts.yaml");
    stdout(Command::new("promtool").args(["test", "rules", scenarios])).map(drop)
}

#[test]
fn each_alert_has_its_runbook() -> Result<()> {
    let rules = std::fs::read_to_string(deploy("chart/rules/alerts.yaml"))?;
    let runbooks = std::fs::read_to_string(deploy("../docs/runbooks.md"))?;
    let alerts = rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "));
    let headings = runbooks
        .lines()
        .filter_map(|line| line.strip_prefix("## Pipe"));
    let headings: Vec<_> = headings.map(|rest| format!("Pipe{rest}")).collect();
    assert_eq!(alerts.collect::<Vec<_>>(), headings);
    Ok(())
}
