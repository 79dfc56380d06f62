//! The one path from samples to output, whether they are live, replayed or remote.

use std::collections::BTreeMap;

use pipe_core::analysis::actions::advise;
use pipe_core::analysis::report::report;
use pipe_core::analysis::what_if::try_out;
use pipe_core::engine::{Past, Timeline, Window};
use pipe_core::model::focus::Selection;
use pipe_core::model::report::Finding;
use pipe_core::model::sample::Sample;
use pipe_core::model::trial::Trial;
use pipe_core::recording::{Message, NodeIndex};

use super::view::{Format, View};
use crate::text::print_warnings;
use crate::{html, json, table};

const MAX_NOTES: usize = 256;

pub struct Digest<'a> {
    view: &'a View,
    selection: Selection,
    nodes: BTreeMap<NodeIndex, (Window, Timeline)>,
    notes: Vec<String>,
    has_samples: bool,
}

impl<'a> Digest<'a> {
    pub fn new(view: &'a View) -> Self {
        Self {
            view,
            selection: Selection::new(view.filter.clone().into()),
            nodes: BTreeMap::new(),
            notes: Vec::new(),
            has_samples: false,
        }
    }

    pub fn take(&mut self, message: &Message) {
        match message {
            Message::Node(index, node) => {
                let limits = self.view.what_if.iter().filter_map(Trial::plain_limit);
                let mut window = Window::new(node.clone(), &limits.collect::<Vec<_>>());
                if self.view.output == Format::Json {
                    window.keep_every_culprit();
                }
                (self.nodes).insert(*index, (window, Timeline::new(Past::Merged)));
            }
            Message::Sample(index, sample) => self.add(*index, sample),
            Message::Focus(focus) => self.selection.focus_on(focus),
            Message::Note(note) => {
                // The last word, which says whether the recording is whole, is always kept.
                self.notes.truncate(MAX_NOTES - 1);
                self.notes.push(note.clone());
            }
        }
    }

    fn add(&mut self, index: NodeIndex, sample: &Sample) {
        if let Some((window, timeline)) = self.nodes.get_mut(&index) {
            self.has_samples = true;
            window.add(sample);
            if self.view.output == Format::Html {
                timeline.add(sample, &self.selection);
            }
        }
    }

    /// Prints the report and then the notes, where they are seen. Without a single sample it fails
    /// with `if_empty`.
    pub fn print(mut self, if_empty: &str) -> anyhow::Result<()> {
        let printed = match self.has_samples {
            true => self.print_report(),
            false => Err(anyhow::anyhow!("{if_empty}")),
        };
        print_warnings(&self.notes);
        printed
    }

    fn print_report(&mut self) -> anyhow::Result<()> {
        // A window is large, and only the JSON has any use for it after its snapshot.
        let is_json = self.view.output == Format::Json;
        let mut nodes: Vec<_> = (std::mem::take(&mut self.nodes).into_values())
            .map(|(window, timeline)| (window.snapshot(), (timeline, is_json.then_some(window))))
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

        let mut report = report(&snapshots, &self.selection.filter, self.view.budget.into());
        (report.findings).retain(|finding| self.selection.matches(&finding.row.container));
        advise(&mut report, &snapshots);
        try_out(&mut report, &snapshots, &self.view.what_if);
        self.view.write_with(|out| match self.view.output {
            Format::Table => table::write(&report, out),
            Format::Json => json::write(&report, &culprits_of, out),
            Format::Html => html::write(
                &report,
                &Vec::from_iter(&timelines),
                self.selection.title(),
                &self.notes,
                out,
            ),
        })
    }
}
