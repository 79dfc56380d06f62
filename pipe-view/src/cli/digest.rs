//! The one path from samples to output, whether they are live, replayed or remote.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Context;
use pipe_core::analysis::actions::advise;
use pipe_core::analysis::baseline::{Run, compare};
use pipe_core::analysis::report::report;
use pipe_core::analysis::what_if::try_out;
use pipe_core::engine::{Past, Timeline, Window};
use pipe_core::model::focus::Selection;
use pipe_core::model::report::Finding;
use pipe_core::model::snapshot::Snapshot;
use pipe_core::model::trial::Trial;
use pipe_core::recording::Message;

use super::record::refuse_to_overwrite;
use super::replay::replay;
use super::sums::{NodeSums, Sums};
use super::view::{Format, View};
use crate::contents::Contents;
use crate::stacks::{folded, pprof};
use crate::text::print_warnings;
use crate::{html, json, table, threads, words};

const MAX_NOTES: usize = 256;

pub struct Digest<'a> {
    view: &'a View,
    selection: Selection,
    sums: Sums,
    notes: Vec<String>,
    baseline: Option<Run>,
}

impl<'a> Digest<'a> {
    /// Reads the baseline now, so that no measuring is wasted on one that cannot be read.
    pub fn new(view: &'a View) -> anyhow::Result<Self> {
        let mut digest = Self {
            view,
            selection: Selection::new(view.filter.clone().into()),
            sums: Sums::new(view.range()),
            notes: Vec::new(),
            baseline: None,
        };
        if let Some(path) = &view.baseline {
            refuse_to_overwrite(path, view)?;
            let failure = || format!("cannot use {} as the baseline", path.display());
            digest.baseline = Some(digest.read_baseline(path).with_context(failure)?);
        }
        Ok(digest)
    }

    pub fn take(&mut self, message: &Message) {
        match message {
            Message::Node(index, node) => {
                let limits = self.view.what_if.iter().filter_map(Trial::plain_limit);
                let mut window = Window::new(node.clone(), &limits.collect::<Vec<_>>());
                window.find_incidents(self.view.budget.into());
                if self.view.output == Format::Json {
                    window.keep_every_culprit();
                }
                let has_charts = self.view.output == Format::Html;
                let timeline = has_charts.then(|| Timeline::new(Past::Merged));
                self.sums.add_node(*index, NodeSums { window, timeline });
            }
            Message::Sample(index, sample) => self.sums.add(*index, sample, &self.selection),
            Message::Focus(focus) => self.selection.focus_on(focus),
            Message::Note(note) => self.note(note.clone()),
        }
    }

    /// Prints the report and then the notes, where they are seen. Without a single sample it fails
    /// with `if_empty`.
    pub fn print(mut self, if_empty: &str) -> anyhow::Result<()> {
        let printed = self.print_report(if_empty);
        print_warnings(&self.notes);
        printed
    }

    fn note(&mut self, note: String) {
        // The last word, which says whether the recording is whole, is always kept.
        self.notes.truncate(MAX_NOTES - 1);
        self.notes.push(note);
    }

    fn read_baseline(&mut self, path: &Path) -> anyhow::Result<Run> {
        let (mut sums, mut notes) = (Sums::new(self.view.baseline_range()), Vec::new());
        replay(path, |message| match message {
            Message::Node(index, node) => {
                let (mut window, timeline) = (Window::new(node, &[]), None);
                window.find_incidents(self.view.budget.into());
                sums.add_node(index, NodeSums { window, timeline });
            }
            Message::Sample(index, sample) => sums.add(index, &sample, &self.selection),
            // The rows to compare are those that the later run shows.
            Message::Focus(_) => {}
            Message::Note(note) => notes.extend((notes.len() < MAX_NOTES).then_some(note)),
        })?;
        let (nodes, warnings) = sums.finish(&self.selection, "it holds no intact second")?;
        for note in notes.iter().chain(&warnings) {
            self.note(format!("in the baseline, {note}"));
        }
        let snapshots = Vec::from_iter(nodes.into_iter().map(|node| node.window.snapshot()));
        // Which of its rows matter is known only after the later run.
        let mut run = self.judge(&snapshots, &Selection::default());
        (run.report.findings.iter_mut()).for_each(|it| it.row.culprits = Vec::new());
        Ok(run)
    }

    fn judge(&self, snapshots: &[Snapshot], selection: &Selection) -> Run {
        let mut report = report(snapshots, &selection.filter, self.view.budget.into());
        (report.findings).retain(|finding| selection.matches(&finding.row.container));
        Run::new(report, snapshots)
    }

    fn print_report(&mut self, if_empty: &str) -> anyhow::Result<()> {
        let origin = self.sums.origin;
        let (nodes, warnings) = std::mem::take(&mut self.sums).finish(&self.selection, if_empty)?;
        self.notes.extend(warnings);
        // A window is large, and only the JSON has any use for it after its snapshot.
        let is_json = self.view.output == Format::Json;
        let mut nodes: Vec<_> = (nodes.into_iter())
            .map(|it| {
                (
                    it.window.snapshot(),
                    (it.timeline, is_json.then_some(it.window)),
                )
            })
            .collect();
        nodes.sort_by(|a, b| a.0.node.name.cmp(&b.0.node.name));
        let (snapshots, (timelines, windows)): (Vec<_>, (Vec<_>, Vec<_>)) =
            nodes.into_iter().unzip();
        let culprits = Vec::from_iter(windows.iter().flatten().map(Window::culprits));
        let culprits_of = |finding: &Finding| {
            let mut culprits = culprits[finding.node](finding.row.id);
            culprits.truncate(self.view.max_culprits.unwrap_or(usize::MAX));
            culprits
        };

        let mut run = self.judge(&snapshots, &self.selection);
        if self.view.output.is_of_stacks() {
            let has_stacks = snapshots.iter().any(|it| !it.coverage.stacks.is_zero());
            anyhow::ensure!(has_stacks, threads::WITHOUT_STACKS);
            let flaws = (run.report.findings.iter()).flat_map(|it| threads::about_flaws(&it.row));
            self.notes.extend(flaws.take(MAX_NOTES));
        } else {
            advise(&mut run.report, &snapshots);
        }
        (self.notes).extend(snapshots.iter().flat_map(threads::about_coverage));
        try_out(&mut run.report, &snapshots, &self.view.what_if);
        let comparison = self.baseline.take().map(|mut before| {
            before.narrow(&self.selection, &run, &snapshots);
            compare(&before, &run)
        });
        let mut contents = Contents::new(&run.report, &snapshots, &self.selection, comparison);
        contents.origin = origin.unwrap_or(contents.origin);
        self.notes.extend(words::about_load(&contents));
        self.notes.extend(words::about_diluted_incident(&contents));

        let is_terminal = self.view.output_file.is_none() && io::stdout().is_terminal();
        self.view.write_with(|out| match self.view.output {
            Format::Table => table::write(&contents, is_terminal && !self.view.all, out),
            Format::Json => json::write(&contents, &culprits_of, out),
            Format::Folded => folded::write(&contents, out),
            Format::Pprof => pprof::write(&contents, out),
            Format::Html => {
                let timelines = Vec::from_iter(timelines.iter().flatten());
                html::write(&contents, &timelines, &self.notes, out)
            }
        })
    }
}
