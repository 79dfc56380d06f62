//! A row's advice in words.

#[cfg(test)]
mod tests;

use pipe_core::model::advice::{
    Conduct, FewerThreads, MainCulprit, RaiseLimit, RaiseShare, Remedy,
};
use pipe_core::model::container::Container;
use pipe_core::model::report::Finding;

use crate::text::{cores, duration, percent};

/// One sentence. It quotes names, so it is not yet safe for a terminal or a page.
pub fn sentence(finding: &Finding) -> String {
    let words = words(&finding.advice.remedy, &finding.row.container);
    match finding.advice.spike_ended_at {
        None => format!("{words}."),
        Some(end) => {
            let end = humantime::format_rfc3339_seconds(end);
            format!("{words} (in a spike, at its worst just before {end}).")
        }
    }
}

fn words(remedy: &Remedy, container: &Container) -> String {
    match remedy {
        Remedy::ProfileLonger => "It hardly ran; profile for longer, or while it has work".into(),
        Remedy::LookElsewhere => {
            "It waited too little for a CPU to be slowed by it; look elsewhere".into()
        }
        Remedy::RaiseMaxCgroups => "These cgroups were past the limit on their number or gone \
            before they could be identified; raise --max-cgroups if the node has more than that"
            .into(),
        Remedy::SeparateTheLoad => "Kernel threads and processes in no other cgroup queued behind \
            one another; put a load in a cgroup of its own to see it apart"
            .into(),
        Remedy::LoosenLimit {
            longest_freeze,
            raise,
            fewer_threads,
        } => format!(
            "{} froze it for up to {} at a time; {}{}",
            limit_of(container),
            duration(*longest_freeze),
            fewer_threads.map(about_threads).unwrap_or_default(),
            raise_limit(*raise),
        ),
        Remedy::SpreadThreads { threads_per_cpu } => {
            let crowd = match *threads_per_cpu {
                1.05.. => format!(", {threads_per_cpu:.1} to a CPU"),
                _ => String::new(),
            };
            format!(
                "Its own threads queued behind one another{crowd}; run fewer threads, or let it \
                 use more CPUs"
            )
        }
        Remedy::ClaimMoreCpu { culprit, raise } => match culprit {
            Some(culprit) => about_culprit(culprit, &raise_share(*raise)),
            None => format!("Neighbors held its CPUs; {}", raise_share(*raise)),
        },
        Remedy::CheckIdleStates => "It waited for idle CPUs to wake up; check the node for deep \
            idle states and, in a virtual machine, for steal time"
            .into(),
    }
}

fn limit_of(container: &Container) -> String {
    let Some(limit) = &container.limit else {
        return "A limit that is now gone, or set on a cgroup inside it,".to_owned();
    };
    let size = in_cores(limit.cores());
    match limit.set_on == container.cgroup {
        true => format!("Its limit of {size}"),
        false => format!("The limit of {size} on {}", limit.set_on),
    }
}

fn about_threads(FewerThreads { present, advised }: FewerThreads) -> String {
    format!(
        "fewer threads ({advised} instead of about {present}) would shorten the freezes, but only \
         more CPU adds throughput, so "
    )
}

fn raise_limit(raise: Option<RaiseLimit>) -> String {
    match raise {
        None => "raise or remove that limit if it is still there".into(),
        Some(RaiseLimit::To(enough)) => format!("raise the limit to {}", in_cores(enough)),
        Some(RaiseLimit::AsHighAs(demand)) => format!(
            "raise the limit: it hid the demand, which may be as high as {}",
            in_cores(demand)
        ),
        Some(RaiseLimit::ByUnknownAmount) => {
            "raise or remove the limit, which hid the demand".into()
        }
    }
}

fn about_culprit(culprit: &MainCulprit, raise: &str) -> String {
    let name = match culprit.container.cgroup.as_str() {
        "/" => "The root cgroup (kernel threads and processes in no other)".to_owned(),
        Container::OTHER => "Unidentified cgroups".to_owned(),
        _ => culprit.container.label(),
    };
    let share = percent(culprit.share);
    let blame = format!("{name} caused {share} of its waiting for neighbors");
    match culprit.conduct {
        Conduct::WithinRequest { request } => format!(
            "{blame} but stayed within its own request of {}, so it is not at fault; {raise}",
            in_cores(request)
        ),
        Conduct::OverRequest { request, used } => format!(
            "{blame}, using {} on a request of {}; make that request match its use, or limit or \
             move it",
            in_cores(used),
            cores(request)
        ),
        Conduct::NoRequest => format!("{blame}; limit or move that load, or {raise}"),
    }
}

fn raise_share(raise: RaiseShare) -> String {
    let (what, to) = match raise {
        RaiseShare::Weight => return "raise this cgroup's CPU weight".to_owned(),
        RaiseShare::Request(to) => ("request", to),
        RaiseShare::RequestAndLimit(to) => ("request and limit", to),
    };
    format!("raise this container's {what} to {}", in_cores(to))
}

fn in_cores(amount: f64) -> String {
    match cores(amount).as_str() {
        "1" => "1 core".to_owned(),
        amount => format!("{amount} cores"),
    }
}
