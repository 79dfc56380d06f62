//! The figures on the screen, and what they are made from.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::time::{Duration, Instant};

use pipe_core::analysis::actions::actions;
use pipe_core::analysis::report::report;
use pipe_core::engine::{Past, Recent, Timeline};
use pipe_core::model::filter::Filter;
use pipe_core::model::focus::Selection;
use pipe_core::model::history::{Heat, Series, WorstWait};
use pipe_core::model::report::{Finding, Report};
use pipe_core::model::snapshot::Snapshot;
use pipe_core::recording::{Message, NodeIndex};

/// A node that has been silent for this long leaves the screen, rather than pass for current.
const SILENCE: Duration = Duration::from_secs(10);

/// Names a row from one refresh to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RowKey {
    pub node: String,
    pub label: String,
}

/// What is drawn of a row's past. It is a third of the row's track, and a pause copies it for every row.
#[derive(Clone, Default)]
pub struct History {
    /// Where its node's axis ends.
    pub now: Duration,
    pub waits: Series<Heat>,
    pub worst_waits: Vec<WorstWait>,
}

struct Feed {
    recent: Recent,
    /// Whether `recent` has changed since its last snapshot.
    has_news: bool,
    timeline: Timeline,
    heard_at: Instant,
}

pub struct Board {
    pub selection: Selection,
    pub report: Report,
    pub notes: Vec<String>,
    feeds: BTreeMap<NodeIndex, Feed>,
    /// The feed of each of the report's nodes.
    reported: Vec<NodeIndex>,
    snapshots: Vec<Snapshot>,
    /// Finding actions takes time, so only the row under the cursor gets them.
    advised: RefCell<Option<(RowKey, Finding)>>,
    changed: bool,
    /// While paused, each row's history as it was then.
    frozen: Option<HashMap<RowKey, History>>,
}

impl Board {
    pub fn new(filter: Filter, stall_budget: Duration) -> Self {
        Self {
            report: report(&[], &filter, stall_budget),
            selection: Selection::new(filter),
            notes: Vec::new(),
            feeds: BTreeMap::new(),
            reported: Vec::new(),
            snapshots: Vec::new(),
            advised: RefCell::new(None),
            changed: false,
            frozen: None,
        }
    }

    pub fn take(&mut self, message: Message) {
        self.changed = true;
        match message {
            Message::Node(index, node) => {
                let feed = Feed {
                    recent: Recent::new(node),
                    has_news: true,
                    timeline: Timeline::new(Past::Dropped),
                    heard_at: Instant::now(),
                };
                self.feeds.insert(index, feed);
            }
            Message::Sample(index, sample) => {
                if let Some(feed) = self.feeds.get_mut(&index) {
                    feed.timeline.add(&sample, &self.selection);
                    feed.recent.add(sample);
                    feed.has_news = true;
                    feed.heard_at = Instant::now();
                }
            }
            Message::Focus(focus) => self.selection.focus_on(&focus),
            Message::Note(note) => self.notes.push(note),
        }
    }

    /// Says whether there is anything new to draw.
    pub fn refresh(&mut self) -> bool {
        if self.is_paused() || !take(&mut self.changed) {
            return false;
        }
        // Old rows go before new ones are made, since each copy takes many MiB on a large node.
        self.report.findings = Vec::new();
        let old = take(&mut self.reported)
            .into_iter()
            .zip(take(&mut self.snapshots));
        let mut unchanged = BTreeMap::from_iter(old.filter(|(at, _)| !self.feeds[at].has_news));
        for (&index, feed) in &mut self.feeds {
            if feed.heard_at.elapsed() < SILENCE {
                let snapshot = unchanged.remove(&index);
                self.snapshots
                    .push(snapshot.unwrap_or_else(|| feed.recent.snapshot()));
                self.reported.push(index);
                feed.has_news = false;
            }
        }
        self.report = report(
            &self.snapshots,
            &self.selection.filter,
            self.report.stall_budget,
        );
        self.advised.take();
        (self.report.findings).retain(|finding| self.selection.matches(&finding.row.container));
        true
    }

    /// The finding with its actions.
    pub fn advised(&self, finding: &Finding) -> Finding {
        let (mut advised, key) = (self.advised.borrow_mut(), self.key(finding));
        advised.take_if(|(known, _)| *known != key);
        let with_actions = || {
            let (node, budget) = (&self.snapshots[finding.node], self.report.stall_budget);
            let mut advised = finding.clone();
            let found = || actions(&finding.row, &finding.advice, node, budget);
            advised.advice.actions.get_or_insert_with(found);
            (key, advised)
        };
        advised.get_or_insert_with(with_actions).1.clone()
    }

    pub fn is_paused(&self) -> bool {
        self.frozen.is_some()
    }

    /// Measuring goes on during a pause.
    pub fn toggle_pause(&mut self) {
        if self.frozen.take().is_none() {
            let freeze = |finding| (self.key(finding), self.history(finding));
            self.frozen = Some(self.report.findings.iter().map(freeze).collect());
        }
    }

    pub fn key(&self, finding: &Finding) -> RowKey {
        RowKey {
            node: self.report.nodes[finding.node].node.name.clone(),
            label: finding.row.container.label(),
        }
    }

    pub fn history(&self, finding: &Finding) -> History {
        if let Some(frozen) = &self.frozen {
            return frozen.get(&self.key(finding)).cloned().unwrap_or_default();
        }
        let timeline = &self.feeds[&self.reported[finding.node]].timeline;
        let track = timeline.track(&finding.row.container);
        History {
            now: timeline.axis().span,
            waits: track.columns.map(|column| column.waits.clone()),
            worst_waits: track.worst_waits,
        }
    }
}
