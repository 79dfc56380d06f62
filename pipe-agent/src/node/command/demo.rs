//! `pipe-agent demo`

use std::time::Duration;

use anyhow::{Context, Result};
use pipe_core::analysis::report::report;
use pipe_core::engine::Window;
use pipe_core::model::cause::{Cause, ratio};
use pipe_core::model::filter::Filter;
use pipe_core::model::report::Finding;
use pipe_core::model::snapshot::Row;
use pipe_core::model::stall::DEFAULT_BUDGET;
use pipe_view::cli::progress::{Progress, parse_length};
use pipe_view::cli::stop::Stop;
use pipe_view::cli::view::to_stdout;
use pipe_view::text::{columns, duration, percent, printable};
use tokio::signal::unix::SignalKind;

use super::attach::Attach;
use super::profile::measure;
use crate::node::cgroup::Hierarchy;
use crate::node::demo::cgroup::Cgroup;
use crate::node::demo::experiments::{Experiment, experiments};
use crate::node::demo::service::{self, Latency, Service};
use crate::node::live::{Live, Settings};

/// Past this share of the waiting, other work blurs an experiment.
const NOTICEABLE: f64 = 0.1;

#[derive(clap::Args)]
pub struct Args {
    /// How long each of the three experiments runs
    #[arg(short, long, default_value = "4s", value_parser = parse_length)]
    duration: Duration,

    #[command(flatten)]
    attach: Attach,
}

pub async fn run(args: Args) -> Result<()> {
    // Whatever can be caught must not skip the removal of the cgroups.
    let stop = Stop::listen()?
        .also_on(SignalKind::hangup())?
        .also_on(SignalKind::quit())?;
    let settings = args.attach.settings();
    let hierarchy = Hierarchy::find(&settings.cgroup_root)?;
    let mut demo = Demo {
        parent: Cgroup::for_this_run(&hierarchy)?,
        hierarchy,
        settings,
        length: args.duration,
        stop,
        is_stopped: false,
    };

    let cpus = service::cpus()?.len();
    let mut preface = format!(
        "Each service runs a thread on each of {cpus} CPUs and times its requests, which take {} \
         of CPU.\nBeside its own latency is what Pipe saw from the kernel.\n",
        duration(service::WORK)
    );
    for (number, experiment) in (1..).zip(experiments(cpus)) {
        let table = demo.conduct(&experiment).await?;
        let Experiment { title, lesson, .. } = experiment;
        let preface = std::mem::take(&mut preface);
        to_stdout(|out| writeln!(out, "{preface}\n{number}. {title}\n\n{table}\n\n{lesson}"))?;
        if demo.is_stopped {
            break;
        }
    }
    Ok(())
}

struct Demo {
    parent: Cgroup,
    hierarchy: Hierarchy,
    settings: Settings,
    length: Duration,
    stop: Stop,
    is_stopped: bool,
}

impl Demo {
    async fn conduct(&mut self, experiment: &Experiment) -> Result<String> {
        let parked = |role| Service::parked_in(self.parent.child(role)?);
        let services = experiment.services.iter().map(parked);
        let mut services = services.collect::<Result<Vec<_>>>()?;
        let live = Live::attach(&self.settings).await?;
        let mut window = Window::new(live.node().clone(), &[]);
        services.iter_mut().try_for_each(Service::start)?;

        let _progress = Progress::start(self.length);
        let end = async {
            let stopped = tokio::time::timeout(self.length, self.stop.requested());
            self.is_stopped = stopped.await.is_ok();
        };
        let add = |sample: &_| {
            window.add(sample);
            Ok(())
        };
        measure(live, end, add).await?;

        let findings = report(&[window.snapshot()], &Filter::default(), DEFAULT_BUDGET).findings;
        let mut foreign_share: f64 = 0.0;
        let header =
            "SERVICE,VERDICT,CULPRIT,LATENCY P50,LATENCY P99,STALL P99,WAIT RATIO,THROTTLED";
        let mut rows = vec![header.split(',').map(String::from).collect()];
        for (role, service) in experiment.services.iter().zip(&mut services) {
            let path = self.hierarchy.path_of(&service.cgroup.dir);
            let finding = findings.iter().find(|it| it.row.container.cgroup == path);
            match finding {
                None if self.is_stopped => {}
                _ => {
                    let finding = finding.with_context(|| format!("{path} was not seen to run"))?;
                    rows.push(row(role.name, &service.stop()?, finding));
                    foreign_share = foreign_share.max(self.foreign_share(&finding.row));
                }
            }
        }
        let mut table = columns(rows, 3);
        if foreign_share > NOTICEABLE {
            let share = percent(foreign_share);
            table +=
                &format!("\n(Other work on this machine caused up to {share} of the waiting.)");
        }
        Ok(table)
    }

    fn foreign_share(&self, row: &Row) -> f64 {
        let ours = format!("{}/", self.hierarchy.path_of(&self.parent.dir));
        let foreign = (row.culprits.iter()).filter(|it| !it.container.cgroup.starts_with(&ours));
        ratio(foreign.map(|it| it.held).sum(), row.usage.waited.total())
    }
}

fn row(name: &str, latency: &Latency, Finding { row, verdict, .. }: &Finding) -> Vec<String> {
    let culprit = (row.culprits.first())
        .filter(|_| row.usage.waited.largest() == Cause::Neighbor)
        .map_or("-".to_owned(), |culprit| culprit.container.label());
    let culprit = culprit.rsplit('/').find(|part| !part.is_empty());
    vec![
        name.to_owned(),
        verdict.name().to_owned(),
        printable(culprit.unwrap_or("/")),
        duration(latency.p50),
        duration(latency.p99),
        duration(row.stall.p99),
        percent(row.usage.wait_ratio()),
        duration(row.throttled_wall),
    ]
}
