//! `pipe-agent profile` around part of a test, and its JSON.

use std::net::Shutdown;
use std::ops::Index;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use serde_json::Value;

use crate::{Background, Cgroup, Finished, agent, binary, wait_for};

pub struct Profile {
    pub process: Background,
    /// The profiled command ends when this closes.
    leash: UnixStream,
}

impl Profile {
    /// Runs `profile -o json ARGS`, and returns once the hooks are attached.
    pub fn start(args: &[&str]) -> Self {
        Self::spawn(agent(&["profile", "-o", "json"]).args(args))
    }

    /// The same for any `profile` command line that has no `-- COMMAND` yet.
    pub fn spawn(command: &mut Command) -> Self {
        let dir = tempfile::tempdir().expect("cannot create a temporary directory");
        let socket = dir.path().join("leash");
        let listener = UnixListener::bind(&socket).expect("cannot listen");
        listener.set_nonblocking(true).expect("cannot poll");
        command
            .arg("--")
            .arg(binary("pipe-load"))
            .arg("hold")
            .arg(socket);
        let mut process = Background::spawn(command);
        let (leash, _) = wait_for("the agent to attach", || {
            process.assert_running();
            listener.accept().ok()
        });
        Self { process, leash }
    }

    /// Ends the measuring, without waiting for the report.
    pub fn stop(&self) {
        (self.leash.shutdown(Shutdown::Both)).expect("cannot close the socket");
    }

    /// Ends the run, whatever its output and status.
    pub fn end(self) -> Finished {
        drop(self.leash);
        self.process.wait()
    }

    #[track_caller]
    pub fn finish(self) -> Report {
        let run = self.end();
        assert!(run.status.success(), "{}: {}", run.status, run.stderr);
        Report::parse(&run.stdout)
    }
}

/// The JSON of `profile` or `report`.
#[derive(Debug)]
pub struct Report {
    pub json: Value,
}

/// One of a report's `cgroups`. Index it for raw JSON.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a>(pub &'a Value);

impl Report {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let json = serde_json::from_str(text);
        Self {
            json: json.unwrap_or_else(|error| panic!("not JSON ({error}): {text}")),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let rows = self.json["cgroups"].as_array();
        rows.expect("the report has no cgroups").iter().map(Row)
    }

    pub fn find(&self, path: &str) -> Option<Row<'_>> {
        self.rows().find(|row| row["cgroup"] == path)
    }

    #[track_caller]
    pub fn row(&self, cgroup: &Cgroup) -> Row<'_> {
        let path = cgroup.path();
        let Some(row) = self.find(&path) else {
            let paths: Vec<_> = self.rows().map(|row| row.text("cgroup")).collect();
            panic!("no row for {path} among {paths:?}");
        };
        row
    }
}

impl<'a> Row<'a> {
    /// The number at a dotted path, such as `wait.by_cause.throttled`.
    #[track_caller]
    pub fn number(self, path: &str) -> f64 {
        let Some(number) = self.at(path).as_f64() else {
            panic!("{path} is not a number in {:#}", self.0);
        };
        number
    }

    #[track_caller]
    pub fn text(self, path: &str) -> &'a str {
        let Some(text) = self.at(path).as_str() else {
            panic!("{path} is not text in {:#}", self.0);
        };
        text
    }

    pub fn culprits(self) -> impl Iterator<Item = Self> {
        self.0["culprits"].as_array().into_iter().flatten().map(Row)
    }

    /// Its groups of threads, the busiest first.
    pub fn threads(self) -> impl Iterator<Item = Self> {
        self.0["threads"].as_array().into_iter().flatten().map(Row)
    }

    /// The seconds of this row's waiting that are blamed on `culprit`.
    pub fn blame(self, culprit: &Cgroup) -> f64 {
        let path = culprit.path();
        let named = self.culprits().filter(|row| row["cgroup"] == *path);
        named.map(|row| row.number("seconds")).sum()
    }

    fn at(self, path: &str) -> &'a Value {
        path.split('.').fold(self.0, |value, key| &value[key])
    }
}

impl Index<&str> for Row<'_> {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.0[key]
    }
}
