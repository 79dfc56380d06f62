//! The dashboards against Grafana's own types. `scraping` runs their queries.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use pipe_tests::cluster::{chart, deploy, stdout};
use serde_json::Value;

/// As JSON, an enum is its value. In a panel's options, Grafana fills in what is left out.
const PRELUDE: &str = r#"
import type { Dashboard } from "@grafana/schema";
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Some<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]?: Some<T[K]> } : T;
"#;

pub fn read(file: &Path) -> Result<Value> {
    Ok(serde_json::from_str(&fs::read_to_string(file)?)?)
}

pub fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn type_check(dashboards: &[Value]) -> Result<()> {
    let mut source = PRELUDE.to_owned();
    for dashboard in dashboards {
        source += &format!("{{ const dashboard: Json<Dashboard> = {dashboard:#}; }}\n");
        for panel in each(&dashboard["panels"]) {
            let plugin = panel["type"].as_str().context("a panel has no type")?;
            let module = format!("@grafana/schema/dist/types/raw/composable/{plugin}/panelcfg/x");
            let custom = &panel["fieldConfig"]["defaults"]["custom"];
            for (name, value) in [("Options", &panel["options"]), ("FieldConfig", custom)] {
                if !value.is_null() {
                    let of_plugin = format!("import('{module}/types.gen').{name}");
                    source += &format!("{{ const part: Some<{of_plugin}> = {value:#}; }}\n");
                }
            }
        }
    }
    let dir = tempfile::tempdir()?;
    let modules = env::var_os("PIPE_TEST_NODE_MODULES").context("run `cargo xtask cluster`")?;
    std::os::unix::fs::symlink(modules, dir.path().join("node_modules"))?;
    fs::write(dir.path().join("dashboards.ts"), source)?;
    let flags = "--noEmit --strict --skipLibCheck --lib es2020 dashboards.ts";
    stdout(Command::new("tsc").current_dir(&dir).args(flags.split(' '))).map(drop)
}

#[test]
fn they_pass_grafanas_schema() -> Result<()> {
    let files = chart::files("dashboards")?;
    type_check(
        &files
            .iter()
            .map(|file| read(file))
            .collect::<Result<Vec<_>>>()?,
    )
}

#[test]
fn the_schema_catches_a_wrong_heatmap_option() -> Result<()> {
    let right = fs::read_to_string(deploy("chart/dashboards/node.json"))?;
    let wrong = serde_json::from_str(&right.replace("exponential", "logarithmic"))?;
    let error = type_check(&[wrong]).expect_err("it passed").to_string();
    assert!(error.contains("logarithmic"), "{error}");
    Ok(())
}

/// A native histogram's zero bucket reaches below zero, which Grafana's logarithmic axis cannot draw.
#[test]
fn every_heatmap_drops_the_zero_bucket_of_its_native_query() -> Result<()> {
    let mut heatmaps = 0;
    for file in chart::files("dashboards")? {
        for panel in each(&read(&file)?["panels"]).filter(|it| it["type"] == "heatmap") {
            let native = each(&panel["targets"]).find(|it| !it.to_string().contains("_bucket"));
            let step = &panel["transformations"][0];
            assert_eq!(
                step["filter"]["options"],
                native.context("no query")?["refId"]
            );
            assert_eq!(step["options"]["type"], "exclude");
            assert_eq!(step["options"]["filters"][0]["fieldName"], "yMin");
            heatmaps += 1;
        }
    }
    assert!(heatmaps > 0);
    Ok(())
}

#[test]
fn their_links_lead_to_dashboards_and_variables_that_exist() -> Result<()> {
    let mut followed = 0;
    for file in chart::files("dashboards")? {
        let dashboard = read(&file)?;
        let panels = each(&dashboard["panels"]);
        for link in panels.flat_map(|panel| each(&panel["fieldConfig"]["defaults"]["links"])) {
            let url = link["url"].as_str().context("no URL")?;
            let (page, query) = url.split_once('?').context("no variables")?;
            let uid = page.split('/').nth(2).context("no dashboard")?;
            let name = uid.trim_start_matches("pipe-");
            let target = read(&deploy(&format!("chart/dashboards/{name}.json")))?;
            assert_eq!(target["uid"], uid);
            for pair in query
                .split('&')
                .filter_map(|pair| pair.strip_prefix("var-"))
            {
                let (name, _) = pair.split_once('=').context("no value")?;
                let mut variables = each(&target["templating"]["list"]);
                assert!(variables.any(|variable| variable["name"] == name), "{url}");
                followed += 1;
            }
        }
    }
    assert!(followed > 0);
    Ok(())
}
