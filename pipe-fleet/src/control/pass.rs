//! One pass over the enrolled namespaces: read, decide, write.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use pipe_view::text::{counted, printable};

use super::act::Actor;
use super::change::Decision;
use super::command::Args;
use super::decide::{Facts, Settings, decide};
use super::metrics::Metrics;
use super::record::Records;
use super::store::{self, Stored};
use super::waiting::Waiting;
use super::words;
use crate::cluster::error::plainly;
use crate::cluster::model::{Cluster, WorkloadId};
use crate::cluster::reader::Reader;
use crate::prometheus::Prometheus;
use crate::sizing::past::Past;
use crate::sizing::survey::{self, Survey};

/// As a label selector.
pub const ENROLLED: &str = "pipe/requests=auto";
const NAMESPACES_AT_ONCE: usize = 8;

/// What one pass leaves for the next. None of it needs to outlast the process.
pub struct Passes<'a> {
    args: &'a Args,
    reader: Reader<'a>,
    metrics: &'a Metrics,
    /// With when it was read. Its queries are heavy, and days of history change slowly.
    past: Option<(Past, Timestamp)>,
    /// The reasons that the last pass had, which are not repeated.
    reasons: HashSet<String>,
    has_said_no_resize: bool,
}

pub struct Outcome {
    /// The workloads whose pods may be evicted.
    pub movable: HashSet<WorkloadId>,
    /// One namespace's failure does not stop the others.
    pub failures: Vec<anyhow::Error>,
}

/// Losing the reader of the output is no reason to stop.
pub fn say(about: impl std::fmt::Display, text: &str) {
    let _ = writeln!(
        std::io::stdout(),
        "{}",
        printable(&format!("{about}: {text}"))
    );
}

impl<'a> Passes<'a> {
    pub fn new(args: &'a Args, reader: Reader<'a>, metrics: &'a Metrics) -> Self {
        Self {
            args,
            reader,
            metrics,
            past: None,
            reasons: HashSet::new(),
            has_said_no_resize: false,
        }
    }

    pub async fn make(&mut self, prometheus: &Prometheus, now: Timestamp) -> Result<Outcome> {
        let (args, Reader { client, namespace }) = (self.args, self.reader);
        let enrolled = BTreeSet::from_iter(self.reader.namespaces_labelled(ENROLLED).await?);
        let (stored, mut failures) = self.records_of(&enrolled).await?;
        if enrolled.is_empty() {
            self.say_once(vec![(
                "no namespace is enrolled".into(),
                format!("label one {ENROLLED}"),
            )]);
            self.metrics.describe(&[]);
            return Ok(Outcome {
                movable: HashSet::new(),
                failures,
            });
        }
        // Without a history nothing is sized, but a trial that hurts is still undone.
        let unread = self.renew_past(prometheus, now).await.err();
        let waiting = Waiting::read(prometheus, namespace, args.trial()).await?;
        let survey = survey::read(client, namespace).await?;
        let settings = Settings {
            interval: args.interval,
            trial: args.trial(),
            max_changes: args.max_changes,
            can_resize: self.can_resize(client).await?,
            has_webhook: args.webhook.is_some(),
        };
        let none = Past::default();
        let past = self
            .past
            .as_ref()
            .filter(|_| unread.is_none())
            .map_or(&none, |(past, _)| past);
        failures.extend(unread);
        ensure_usable(&survey, past, &waiting)?;

        let facts = Facts {
            inputs: args.sizing.inputs((&survey, past), namespace, now.into()),
            records: &stored
                .iter()
                .map(|(name, it)| (name.as_str(), &it.records))
                .collect(),
            waiting: &waiting,
            now,
        };
        let decisions = decide(&facts, &settings);
        let movable = movable(&survey.cluster, &decisions);
        self.metrics.describe(&decisions);
        self.say_holds(&decisions);
        match args.dry_run {
            true => say_what_would_be_done(&decisions),
            false => failures.extend(self.act(&stored, &decisions, &survey.cluster).await),
        }
        Ok(Outcome { movable, failures })
    }

    /// Those of each enrolled namespace whose records can be read, and what is wrong with the rest.
    async fn records_of(
        &self,
        enrolled: &BTreeSet<String>,
    ) -> Result<(BTreeMap<String, Stored>, Vec<anyhow::Error>)> {
        let mut found = store::read(self.reader).await?;
        let (mut stored, mut failures) = (BTreeMap::new(), Vec::new());
        for name in enrolled {
            match found.remove(name).unwrap_or_else(|| Ok(Stored::default())) {
                Ok(records) => drop(stored.insert(name.clone(), records)),
                Err(error) => failures.push(error),
            }
        }
        for name in found.keys().filter(|_| !self.args.dry_run) {
            failures.extend(store::forget(self.reader.client, name).await.err());
        }
        Ok((stored, failures))
    }

    async fn renew_past(&mut self, prometheus: &Prometheus, now: Timestamp) -> Result<()> {
        let (sizing, peaks) = (&self.args.sizing, self.args.sizing.peaks()?);
        let is_current = |(past, read_at): &(Past, Timestamp)| {
            past.peaks == peaks && (*read_at..*read_at + self.args.trial()).contains(&now)
        };
        self.past.take_if(|it| !is_current(it));
        if self.past.is_none() {
            self.past = Some((
                sizing
                    .read(prometheus, self.reader.namespace, peaks)
                    .await?,
                now,
            ));
        }
        Ok(())
    }

    async fn can_resize(&mut self, client: &Client) -> Result<bool> {
        let served = client.list_core_api_resources("v1").await.map_err(plainly);
        let served = served.context("cannot ask the API server what it serves")?;
        let can_resize = served.resources.iter().any(|it| it.name == "pods/resize");
        if !can_resize && !std::mem::replace(&mut self.has_said_no_resize, true) {
            tracing::warn!("this cluster cannot resize a running pod, so only new pods are set");
        }
        Ok(can_resize)
    }

    async fn act(
        &self,
        stored: &BTreeMap<String, Stored>,
        decisions: &[Decision],
        cluster: &Cluster,
    ) -> Vec<anyhow::Error> {
        let act = async |(namespace, old): (&String, &Stored)| {
            // They are in the order of their workloads' names.
            let start = decisions.partition_point(|it| it.workload.namespace < *namespace);
            let end = decisions.partition_point(|it| it.workload.namespace <= *namespace);
            let decisions = &decisions[start..end];
            let actor = Actor {
                client: self.reader.client,
                namespace,
                metrics: self.metrics,
            };
            (actor.act(
                old,
                &records_after(&old.records, decisions, cluster),
                decisions,
            ))
            .await
        };
        let outcomes = stream::iter(stored)
            .map(act)
            .buffer_unordered(NAMESPACES_AT_ONCE);
        outcomes
            .filter_map(async |outcome| outcome.err())
            .collect()
            .await
    }

    fn say_holds(&mut self, decisions: &[Decision]) {
        let reasons = decisions.iter().flat_map(|decision| {
            let about = || format!("{}: left alone", decision.workload);
            decision
                .holds
                .iter()
                .map(move |hold| (about(), words::hold(hold)))
        });
        self.say_once(reasons.collect());
    }

    fn say_once(&mut self, reasons: Vec<(String, String)>) {
        let said = std::mem::take(&mut self.reasons);
        for (about, text) in reasons {
            let key = format!("{about}{text}");
            if !said.contains(&key) {
                say(about, &text);
            }
            self.reasons.insert(key);
        }
    }
}

fn ensure_usable(survey: &Survey, past: &Past, waiting: &Waiting) -> Result<()> {
    if let Some(why) = survey
        .unread
        .room
        .as_ref()
        .or(survey.unread.safeguards.as_ref())
    {
        bail!("{why}; docs/control.md lists the permissions");
    }
    ensure!(
        !survey.is_elsewhere_than(&past.measured_nodes),
        "Prometheus knows none of the pods' nodes, so its data may be another cluster's"
    );
    ensure!(
        !waiting.is_empty(),
        "Prometheus has no fresh figure of any container's waiting; check that it scrapes the agents"
    );
    Ok(())
}

/// A workload that is scaled to zero has no decision, and keeps its record.
fn records_after(old: &Records, decisions: &[Decision], cluster: &Cluster) -> Records {
    let mut records = old.clone();
    records.retain(|id, _| cluster.controllers.get(id).is_some_and(|it| !it.opted_out));
    for decision in decisions {
        match &decision.record {
            Some(record) => records.insert(decision.workload.clone(), record.clone()),
            None => records.remove(&decision.workload),
        };
    }
    records
}

/// Evicting a replica on trial would end the trial.
fn movable(cluster: &Cluster, decisions: &[Decision]) -> HashSet<WorkloadId> {
    let is_movable = |it: &&Decision| {
        let trial = it.record.as_ref().and_then(|record| record.trial.as_ref());
        trial.is_none_or(|trial| trial.pod_uid.is_none())
            && cluster
                .controllers
                .get(&it.workload)
                .is_some_and(|it| !it.opted_out)
    };
    decisions
        .iter()
        .filter(is_movable)
        .map(|it| it.workload.clone())
        .collect()
}

fn say_what_would_be_done(decisions: &[Decision]) {
    let mut changes = 0;
    for decision in decisions {
        let resizes = decision
            .resizes
            .iter()
            .filter(|it| !it.containers.is_empty());
        for line in decision
            .change
            .iter()
            .map(|it| it.message())
            .chain(resizes.map(words::resize))
        {
            say(&decision.workload, &line);
            changes += 1;
        }
    }
    say(
        "dry run",
        &format!("it would make {}", counted(changes, "change")),
    );
}
