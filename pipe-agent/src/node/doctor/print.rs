//! What `doctor` found, for a terminal and as JSON.

use std::io::{self, Write};

use pipe_core::model::node::HookMode;
use pipe_view::text::{columns, printable};
use serde_json::json;

use super::checkup::Checkup;

pub fn write_table(checkup: &Checkup, out: &mut dyn Write) -> io::Result<()> {
    let rows = checkup.checks.iter().map(|check| {
        let remedy = check
            .remedy
            .iter()
            .map(|remedy| format!("\n→ {}", printable(remedy)));
        let text = printable(&check.detail) + &remedy.collect::<String>();
        vec![check.name.to_owned(), check.status.name().to_owned(), text]
    });
    writeln!(out, "{}", columns(rows, 3))?;
    match checkup.hooks.filter(|_| checkup.is_ready()) {
        Some(mode) => writeln!(out, "\nPipe can run here, with {} hooks.", mode.name()),
        None => Ok(()),
    }
}

pub fn write_json(checkup: &Checkup, out: &mut dyn Write) -> io::Result<()> {
    let checks = checkup.checks.iter().map(|check| {
        json!({"name": check.name, "status": check.status.name(), "detail": check.detail, "remedy": check.remedy})
    });
    let document = json!({
        "schema": 1,
        "ready": checkup.is_ready(),
        "hooks": checkup.hooks.map(HookMode::name),
        "checks": checks.collect::<Vec<_>>(),
    });
    writeln!(out, "{document:#}")
}
