//! What `serve` costs on a node full of active containers, with Prometheus scraping it and a pod
//! replaced after each scrape.

use std::io;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use pipe_tests::{Cgroup, Container, Footprint, Kubelet, Load, Profile, Scrape, Server, free_port};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::targets::Targets;

pub const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
pub const CLASSIC: &str = "text/plain;version=0.0.4";
const NATIVE: &str =
    "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited";

#[derive(clap::Args)]
pub struct Arguments {
    /// The sizes of node to measure
    #[arg(long, value_delimiter = ',', default_value = "250,2500")]
    containers: Vec<usize>,
    /// How many scrape intervals of 15 s to measure each for
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..))]
    scrapes: u32,
}

pub fn run(arguments: &Arguments, targets: &mut Targets) -> Result<()> {
    allow_many_loads()?;
    arguments
        .containers
        .iter()
        .try_for_each(|&count| measure(count, arguments.scrapes, targets))
}

/// Each load holds a descriptor.
pub fn allow_many_loads() -> Result<()> {
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    Ok(setrlimit(Resource::Nofile, descriptors)?)
}

fn measure(count: usize, scrapes: u32, targets: &mut Targets) -> Result<()> {
    eprintln!("starting {count} containers");
    let scratch = Cgroup::scratch();
    let kubelet = Kubelet::under(&scratch);
    let mut containers: Vec<_> = (0..count)
        .map(|serial| Member::new(&kubelet, serial))
        .collect();
    let server = Server::start(&[
        &kubelet.log_root(),
        &format!("--stream-port={}", free_port()),
        // What a full look-back adds is measured by the benchmark `look-back`.
        "--history=1s",
        &format!("--max-cgroups={}", (count * 2 + 500).max(4096)),
    ]);
    containers.iter().for_each(Member::start);
    let named = |scrape: &Scrape| {
        scrape
            .select("pipe_container_info", &[("container", "app")])
            .len()
    };
    server.scrape_when("every container's series", |scrape| named(scrape) == count);
    sleep(SCRAPE_INTERVAL);

    let (start, before) = (Instant::now(), server.process.schedstat());
    for scrape in 1..=scrapes {
        fetch(&server, CLASSIC)?;
        let newcomer = Member::new(&kubelet, count + scrape as usize);
        newcomer.start();
        containers[scrape as usize] = newcomer;
        sleep((start + SCRAPE_INTERVAL * scrape).saturating_duration_since(Instant::now()));
    }
    let cpu = (server.process.schedstat() - before)
        .cpu
        .div_duration_f64(start.elapsed());
    let memory = Footprint::of(server.process.pid());

    let scrape = server.scrape_when("the replaced pod to leave", |it| named(it) == count);
    let waits = scrape.schedstat(&[("namespace", "shop")]).count;
    println!("\nserve with {count} active containers, which waited {waits} times");
    println!("  CPU      {:.3}% of one core", cpu * 100.0);
    println!(
        "  memory   {:.1} MiB: {:.1} resident, {:.1} in kernel maps",
        memory.total(),
        memory.resident,
        memory.maps
    );
    // The targets are for 250 containers, and grow in proportion beyond that.
    let scale = (count as f64 / 250.0).max(1.0);
    let of = |figure: &str| format!("{figure} with {count} containers");
    targets.at_most(&of("the agent's CPU"), cpu * 100.0, 0.5 * scale, "%");
    targets.at_most(
        &of("the agent's memory"),
        memory.total(),
        30.0 * scale,
        " MiB",
    );

    // A native histogram is one series, here stood for by its count.
    let of_classic_only = |name: &str| name.ends_with("_bucket") || name.ends_with("_sum");
    for (label, format, series_target) in [("classic", CLASSIC, 95.0), ("native", NATIVE, 25.0)] {
        let mut series = std::collections::HashMap::<_, usize>::new();
        for one in scrape
            .series
            .iter()
            .filter(|one| !one.label("pod").is_empty())
        {
            let counts = format == CLASSIC || !of_classic_only(&one.name);
            let whose = (one.label("pod"), one.label("container"));
            *series.entry(whose).or_default() += usize::from(counts);
        }
        // Apart by more than a sample, so that none is answered from the one before.
        let spaced = |_| fetch(&server, format).inspect(|_| sleep(Duration::from_millis(1200)));
        let mut fetches = (0..7).map(spaced).collect::<Result<Vec<_>>>()?;
        fetches.sort();
        let ((median, bytes), (slowest, _)) = (fetches[3], fetches[6]);
        let most_series = series.values().copied().max().unwrap_or(0);
        println!(
            "  {label:<8} scrape {median:.1?} (slowest of 7: {slowest:.1?}), {} KiB sent, \
             {:.1} series per pod, at most {} per container",
            bytes / 1024,
            series.values().sum::<usize>() as f64 / count as f64,
            most_series
        );
        let (scrape, milliseconds) = (of(&format!("a {label} scrape")), median.as_secs_f64() * 1e3);
        targets.at_most(&scrape, milliseconds, 50.0 * scale, " ms");
        let per_container = of(&format!("a container's count of {label} series"));
        targets.at_most(&per_container, most_series as f64, series_target, "");
    }

    drop(server);
    let cpu = with_stacks(&kubelet)? * 100.0;
    println!("  profile --stacks, with its symbol reader: {cpu:.2}% of one core");
    targets.at_most(&of("the CPU with stacks"), cpu, 3.0 * scale, "%");
    Ok(())
}

/// The share of a core that `profile` takes with everything on, once it has read the symbols.
fn with_stacks(kubelet: &Kubelet) -> Result<f64> {
    let profile = Profile::start(&["--stacks", &kubelet.log_root()]);
    let used = || -> Result<Duration> {
        let mut used = profile.process.schedstat().cpu;
        for child in profile.process.children() {
            used += Duration::from_nanos(child.schedstat()?.sum_exec_runtime);
        }
        Ok(used)
    };
    sleep(SCRAPE_INTERVAL / 3);
    let (start, before) = (Instant::now(), used()?);
    sleep(SCRAPE_INTERVAL);
    Ok(used()?
        .saturating_sub(before)
        .div_duration_f64(start.elapsed()))
}

/// A pod with one container, and a sandbox that runs only as it starts.
pub struct Member {
    loads: [Load; 2],
    containers: [Container; 2],
}

impl Member {
    /// Each has a limit and wakes about ten times a second. One in 25 also runs into its limit.
    pub fn new(kubelet: &Kubelet, serial: usize) -> Self {
        let pod = kubelet.pod(&format!("service-{}-7d9c6b5f4-{serial:05}", serial / 5));
        let (sandbox, container) = (pod.unnamed_container(), pod.container());
        let (cores, work, gap) = match serial % 25 {
            0 => (0.01, Duration::from_millis(2), Duration::from_secs(2)),
            _ => (0.5, Duration::from_micros(20), Duration::from_millis(100)),
        };
        pod.cgroup.set_limit(cores);
        container.cgroup.set_limit(cores);
        Self {
            loads: [
                Load::sleeper(Duration::from_hours(1)).parked_in(&sandbox.cgroup),
                Load::bursty(serial as u64, work, gap).parked_in(&container.cgroup),
            ],
            containers: [sandbox, container],
        }
    }

    pub fn cgroup(&self) -> &Cgroup {
        &self.containers[1].cgroup
    }

    pub fn start(&self) {
        self.loads.iter().for_each(Load::start);
    }
}

/// Scrapes as Prometheus does, compressed. Returns the time that it took and the bytes sent.
pub fn fetch(server: &Server, format: &str) -> Result<(Duration, u64)> {
    let start = Instant::now();
    let response = ureq::get(format!("http://{}/metrics", server.address))
        .header("Accept", format)
        .header("Accept-Encoding", "gzip")
        .config()
        .proxy(None)
        .build()
        .call()?;
    let bytes = io::copy(&mut response.into_body().into_reader(), &mut io::sink())?;
    Ok((start.elapsed(), bytes))
}
