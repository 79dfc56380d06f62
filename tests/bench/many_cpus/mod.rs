//! What `serve` costs on nodes larger than this machine. The agent, its maps, the containers and the
//! events are real. The counters of the CPUs that this machine lacks are made up each second.

#[allow(unsafe_code)]
mod maps;
mod pretender;

use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pipe_tests::{
    Cgroup, Footprint, Kubelet, Load, Scrape, Server, agent_seeing_cpus, free_port, pin,
};

use self::maps::Maps;
use self::pretender::Pretender;
use crate::agent::{CLASSIC, Member, SCRAPE_INTERVAL, allow_many_loads, fetch};
use crate::targets::Targets;

#[derive(clap::Args)]
pub struct Arguments {
    /// The nodes to measure, each as CPUS:CONTAINERS or ONLINE/POSSIBLE:CONTAINERS
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "2/240:30,16:50,64:150,192:400,384:800")]
    nodes: Vec<Node>,
    /// On how many CPUs each container runs in a second
    #[arg(long, default_value_t = 8)]
    cpus_per_container: u32,
    /// How many waits each CPU sends as events in a second
    #[arg(long, default_value_t = 50)]
    events_per_cpu: u32,
    /// How many scrape intervals of 15 s to measure each for
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    scrapes: u32,
}

#[derive(Clone, Copy)]
struct Node {
    cpus: u32,
    possible_cpus: u32,
    containers: usize,
}

impl FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (cpus, containers) = text.split_once(':').context("expected CPUS:CONTAINERS")?;
        let (online, possible) = cpus.split_once('/').unwrap_or((cpus, cpus));
        Ok(Self {
            cpus: online.parse()?,
            possible_cpus: possible.parse()?,
            containers: containers.parse()?,
        })
    }
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    allow_many_loads()?;
    for &node in &arguments.nodes {
        let (percent, memory) = measure(node, arguments)?;
        let name = format!(
            "{} of {} CPUs and {} containers",
            node.cpus, node.possible_cpus, node.containers
        );
        println!(
            "{name}: {percent:.2}% of one core, {:.1} MiB ({:.1} resident, {:.1} in kernel maps)",
            memory.total(),
            memory.resident,
            memory.maps
        );
        let memory_with = format!("the agent's memory with {name}");
        match (node.cpus, node.containers) {
            (2, _) => targets.at_most(&memory_with, memory.total(), 40.0, " MiB"),
            (192, 400) => {
                targets.at_most(&memory_with, memory.total(), 96.0, " MiB");
                targets.at_most(&format!("the agent's CPU with {name}"), percent, 1.0, "%");
            }
            _ => {}
        }
    }
    Ok(())
}

/// The agent's percentage of one core, and its memory.
fn measure(node: Node, arguments: &Arguments) -> Result<(f64, Footprint)> {
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let containers = Vec::from_iter((0..node.containers).map(|it| Member::new(&kubelet, it)));
    let flags = [
        "serve",
        &kubelet.log_root(),
        &format!("--stream-port={}", free_port()),
        // The look-back costs the same CPU at any length, and its memory has a bound of its own.
        "--history=1s",
        // Any real wait may be an event. The pretender sets how many are.
        "--event-threshold=1ns",
    ];
    let server = Server::spawn(&mut agent_seeing_cpus(
        node.cpus,
        node.possible_cpus,
        &flags,
    ));
    containers.iter().for_each(Member::start);

    // They make up the events that the containers' own ten waits a second do not. On a large node
    // those are spread over all CPUs. Here they would keep interrupting the agent, so they get one
    // CPU and it gets another.
    pin(server.process.pid(), &[1]);
    let events = node.cpus * arguments.events_per_cpu;
    let nappers = Cgroup::scratch().child("nappers");
    let _nappers = Load::duty_cycle(Duration::ZERO, Duration::from_millis(10))
        .threads(events.div_ceil(100) as usize)
        .on_cpus(&[0])
        .started_in(&nappers);

    let named = |it: &Scrape| {
        it.select("pipe_container_info", &[("container", "app")])
            .len()
    };
    server.scrape_when("every container's series", |it| {
        named(it) == node.containers
    });
    let maps = Maps::of(server.process.pid())?;
    let index_of = |member: &Member| {
        let id = member.cgroup().dir().metadata()?.ino();
        maps.index_of(id).context("a container has no index")
    };
    let indexes: Vec<_> = containers.iter().map(index_of).collect::<Result<_>>()?;
    let mut pretender = Pretender::new(
        &maps,
        &indexes,
        node.cpus,
        arguments.cpus_per_container,
        events,
    )?;
    let waits = || {
        let scrape = server.scrape();
        scrape.schedstat(&[("namespace", "shop")]).count
    };
    let waits_before = waits();
    (0..5).for_each(|_| pretender.fill_next_generation());

    let (start, before) = (Instant::now(), server.process.schedstat());
    for _ in 0..arguments.scrapes {
        fetch(&server, CLASSIC)?;
        (0..SCRAPE_INTERVAL.as_secs()).for_each(|_| pretender.fill_next_generation());
    }
    let used = (server.process.schedstat() - before).cpu;
    let percent = used.div_duration_f64(start.elapsed()) * 100.0;
    let memory = Footprint::of(server.process.pid());

    server.fresh_scrape();
    let (counted, made_up) = (waits() - waits_before, pretender.waits);
    ensure!(
        counted >= made_up,
        "the agent counted only {counted} of {made_up} made-up waits"
    );
    Ok((percent, memory))
}
