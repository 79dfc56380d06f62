//! The streams of several nodes' agents, merged into one recording.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail};
use http_body_util::BodyExt;
use kube::Client;
use pipe_core::recording::{Decoder, Message, NodeIndex};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::agent::{self, Agent};

/// An agent sends something every second.
const SILENCE: Duration = Duration::from_secs(15);
/// Stacks are asked for on nodes in trouble, where the agent is slow to load what samples them.
const SILENCE_WITH_STACKS: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Span {
    Last(Duration),
    Next(Duration),
    NextWithStacks(Duration),
    /// That much of the past, and then every new second.
    Follow(Duration),
}

impl Span {
    fn query(self) -> String {
        match self {
            Self::Last(past) => format!("since={}ms", past.as_millis()),
            Self::Next(duration) => format!("duration={}ms", duration.as_millis()),
            Self::NextWithStacks(duration) => Self::Next(duration).query() + "&stacks=true",
            Self::Follow(past) => format!("since={}ms&follow=true", past.as_millis()),
        }
    }
}

/// A message of the node at this position among those asked, or the note that ends its stream.
type Delivery = (usize, Result<Message, Failure>);

enum Failure {
    NoAgent(String),
    Unreadable(anyhow::Error),
}

struct Asked {
    name: String,
    index: Option<NodeIndex>,
    answered: bool,
    failed: bool,
}

pub struct Remote {
    span: Span,
    messages: mpsc::Receiver<Delivery>,
    nodes: Vec<Asked>,
    readers: JoinSet<()>,
}

impl Remote {
    /// `flags` are repeated in the commands that it suggests.
    pub async fn open(
        client: &Client,
        flags: &[String],
        agent_namespace: Option<&str>,
        nodes: &BTreeSet<String>,
        span: Span,
    ) -> anyhow::Result<Self> {
        let mut agents = agent::find(client, agent_namespace, nodes).await?;
        if let Some(node) = nodes.first()
            && !nodes.iter().any(|node| agents.contains_key(node))
        {
            bail!(agent::missing(node, flags));
        }

        let (mut remote, sender) = Self::of(nodes, span);
        for (position, node) in nodes.iter().enumerate() {
            let agent = agents
                .remove(node)
                .ok_or_else(|| agent::missing(node, flags));
            let (client, sender) = (client.clone(), sender.clone());
            remote.readers.spawn(async move {
                let outcome = match agent {
                    Ok(agent) => (read(&agent, client, span, position, &sender).await)
                        .map_err(Failure::Unreadable),
                    Err(advice) => Err(Failure::NoAgent(advice)),
                };
                if let Err(failure) = outcome {
                    sender.send((position, Err(failure))).await.ok();
                }
            });
        }
        Ok(remote)
    }

    fn of(nodes: &BTreeSet<String>, span: Span) -> (Self, mpsc::Sender<Delivery>) {
        let (sender, messages) = mpsc::channel(16);
        let nodes = nodes.iter().map(|name| Asked {
            name: name.clone(),
            index: None,
            answered: false,
            failed: false,
        });
        let remote = Self {
            span,
            messages,
            nodes: nodes.collect(),
            readers: JoinSet::new(),
        };
        (remote, sender)
    }

    /// Nodes are numbered as they answer, and one that fails becomes a note. Cancelling it loses
    /// nothing.
    pub async fn next(&mut self) -> Option<Message> {
        let (position, message) = self.messages.recv().await?;
        let unused = NodeIndex(self.nodes.iter().filter_map(|node| node.index).count() as u16);
        let node = &mut self.nodes[position];
        node.failed |= message.is_err();
        Some(match message {
            Ok(Message::Node(_, about)) => Message::Node(*node.index.get_or_insert(unused), about),
            Ok(Message::Sample(_, sample)) => {
                node.answered = true;
                Message::Sample(*node.index.get_or_insert(unused), sample)
            }
            Ok(other) => other,
            Err(Failure::NoAgent(advice)) => Message::Note(advice),
            Err(Failure::Unreadable(error)) => {
                let failed = match node.answered {
                    true => "stopped answering",
                    false => "did not answer",
                };
                Message::Note(format!("node {} {failed}: {error:#}", node.name))
            }
        })
    }

    /// Notes on what is missing if the reading ends now.
    pub fn interrupt(&self) -> Vec<Message> {
        let silent = (self.nodes.iter()).filter(|node| !node.answered && !node.failed);
        let silent = silent.map(|node| format!("node {} had not answered yet", node.name));
        let partial = matches!(self.span, Span::Last(_))
            .then(|| "the look-back was interrupted, and lacks its latest seconds".to_owned());
        silent.chain(partial).map(Message::Note).collect()
    }
}

async fn read(
    agent: &Agent,
    client: Client,
    span: Span,
    position: usize,
    sender: &mpsc::Sender<Delivery>,
) -> anyhow::Result<()> {
    let has_stacks = matches!(span, Span::NextWithStacks(_));
    let silence = if has_stacks {
        SILENCE_WITH_STACKS
    } else {
        SILENCE
    };
    let silent = || format!("nothing came for {} s", silence.as_secs());
    let opening = timeout(silence, agent.stream(client, &span.query())).await;
    let mut body = opening.ok().with_context(silent)??;

    let mut decoder = Decoder::default();
    while let Some(frame) = (timeout(silence, body.frame()).await.ok()).with_context(silent)? {
        decoder.push(&frame?.into_data().unwrap_or_default());
        while let Some(message) = decoder.next_message().context("cannot read its stream")? {
            match message {
                Message::Node(NodeIndex(1..), _) => bail!("its stream holds more than one node"),
                Message::Focus(_) => {}
                // It says that the look-back is short, which a live view did not ask about.
                Message::Note(note)
                    if matches!(span, Span::Follow(_)) && note.starts_with("the look-back") => {}
                // Every reader gets the stacks that any has asked for.
                Message::Sample(node, mut sample) if !has_stacks => {
                    sample.detail.iter_mut().for_each(|it| it.stacks = None);
                    sender
                        .send((position, Ok(Message::Sample(node, sample))))
                        .await?;
                }
                message => sender.send((position, Ok(message))).await?,
            }
        }
    }
    let damage = decoder.finish().context("cannot read its stream")?;
    match damage.warnings().first() {
        Some(warning) => bail!("its stream {warning}"),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;
    use pipe_core::recording::fixtures::{node, run};

    #[tokio::test]
    async fn nodes_are_kept_apart_and_those_that_fail_or_stay_silent_are_named() {
        let names = ["a", "b", "c", "d"].map(String::from).into();
        let (mut remote, sender) = Remote::of(&names, Span::Last(SILENCE));
        let about = |index, name| Message::Node(NodeIndex(index), node(name));
        let sample = |index| Message::Sample(NodeIndex(index), run(0, 1).remove(0));
        let failure = || Err(Failure::Unreadable(anyhow!("reset")));
        let note = |text: &str| Message::Note(text.into());

        for (position, message, merged) in [
            (1, Ok(about(0, "b")), about(0, "b")),
            (0, Ok(about(0, "a")), about(1, "a")),
            (0, Ok(sample(0)), sample(1)),
            (1, Ok(sample(0)), sample(0)),
            (0, failure(), note("node a stopped answering: reset")),
            (2, failure(), note("node c did not answer: reset")),
        ] {
            assert!(sender.send((position, message)).await.is_ok());
            assert_eq!(remote.next().await, Some(merged));
        }
        let partial = "the look-back was interrupted, and lacks its latest seconds";
        assert_eq!(
            remote.interrupt(),
            ["node d had not answered yet", partial].map(note)
        );
    }
}
