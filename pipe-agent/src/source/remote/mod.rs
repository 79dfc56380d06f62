//! The streams of several nodes' agents, merged into one recording.

mod agent;
pub mod target;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Context, bail};
use http_body_util::BodyExt;
use kube::Client;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::recording::{Decoder, Entry, NodeIndex};
use agent::Agent;

/// An agent sends something every second.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Span {
    Last(Duration),
    Next(Duration),
    /// That much of the past, and then every new second.
    Follow(Duration),
}

impl Span {
    fn query(self) -> String {
        match self {
            Self::Last(past) => format!("since={}ms", past.as_millis()),
            Self::Next(duration) => format!("duration={}ms", duration.as_millis()),
            Self::Follow(past) => format!("since={}ms&follow=true", past.as_millis()),
        }
    }
}

pub struct Remote {
    /// Each entry comes with the position of its node among those asked.
    entries: mpsc::Receiver<(usize, Entry)>,
    indexes: HashMap<usize, NodeIndex>,
    _readers: JoinSet<()>,
}

impl Remote {
    pub async fn open(
        client: &Client,
        agent_namespace: Option<&str>,
        nodes: &BTreeSet<String>,
        span: Span,
    ) -> anyhow::Result<Self> {
        let mut agents = agent::find(client, agent_namespace, nodes).await?;
        if let Some(node) = nodes.first()
            && !nodes.iter().any(|node| agents.contains_key(node))
        {
            bail!(agent::missing(node));
        }

        let (sender, entries) = mpsc::channel(16);
        let mut readers = JoinSet::new();
        for (position, node) in nodes.iter().cloned().enumerate() {
            let (agent, client, sender) = (agents.remove(&node), client.clone(), sender.clone());
            readers.spawn(async move {
                let send = async |entry| drop(sender.send((position, entry)).await);
                let Some(agent) = agent else {
                    return send(Entry::Note(agent::missing(&node))).await;
                };
                let mut answered = false;
                let Err(error) =
                    read(&agent, client, span, (position, &sender), &mut answered).await
                else {
                    return;
                };
                let failed = if answered {
                    "stopped answering"
                } else {
                    "did not answer"
                };
                send(Entry::Note(format!("node {node} {failed}: {error:#}"))).await;
            });
        }
        Ok(Self {
            entries,
            indexes: HashMap::new(),
            _readers: readers,
        })
    }

    /// Nodes are numbered as they answer, and one that fails becomes a note. Cancelling it loses
    /// nothing.
    pub async fn next(&mut self) -> Option<Entry> {
        let (position, mut entry) = self.entries.recv().await?;
        if let Entry::Node(index, _) | Entry::Sample(index, _) = &mut entry {
            let unused = NodeIndex(self.indexes.len() as u16);
            *index = *self.indexes.entry(position).or_insert(unused);
        }
        Some(entry)
    }
}

async fn read(
    agent: &Agent,
    client: Client,
    span: Span,
    (position, sender): (usize, &mpsc::Sender<(usize, Entry)>),
    answered: &mut bool,
) -> anyhow::Result<()> {
    let silent = || format!("nothing came for {} s", SILENCE.as_secs());
    let opening = timeout(SILENCE, agent.stream(client, &span.query())).await;
    let mut body = opening.ok().with_context(silent)??;

    let mut decoder = Decoder::default();
    while let Some(frame) = (timeout(SILENCE, body.frame()).await.ok()).with_context(silent)? {
        decoder.push(&frame?.into_data().unwrap_or_default());
        while let Some(entry) = decoder.next().context("cannot read its stream")? {
            match entry {
                Entry::Node(NodeIndex(1..), _) => bail!("its stream holds more than one node"),
                Entry::Focus(_) => continue,
                Entry::Sample(..) => *answered = true,
                _ => {}
            }
            sender.send((position, entry)).await?;
        }
    }
    let damage = decoder.finish().context("cannot read its stream")?;
    match damage.warnings().first() {
        Some(warning) => bail!("its stream {warning}"),
        None => Ok(()),
    }
}
