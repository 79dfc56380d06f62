//! A row's threads and wake-up delays as JSON.

use std::time::Duration;

use pipe_core::model::snapshot::Distribution;
use pipe_core::model::threads::NamedThreads;
use serde::Serialize;

use crate::text::seconds;

#[derive(Serialize)]
pub struct Threads<'a> {
    process: &'a str,
    thread: &'a str,
    count: u64,
    cpu_seconds: f64,
    wait_seconds: f64,
    throttled_period_cpu_seconds: Option<f64>,
}

impl<'a> Threads<'a> {
    pub fn new(threads: &'a NamedThreads) -> Self {
        Self {
            process: &threads.name.process,
            thread: &threads.name.thread,
            count: threads.count,
            cpu_seconds: seconds(threads.cpu),
            wait_seconds: seconds(threads.waited),
            throttled_period_cpu_seconds: threads.throttled_period_cpu.map(seconds),
        }
    }
}

#[derive(Serialize)]
pub struct WakeupDelay {
    count: u64,
    seconds: f64,
    p50_seconds: f64,
    p99_seconds: f64,
}

impl WakeupDelay {
    pub fn new((delays, sum): &(Distribution, Duration)) -> Self {
        Self {
            count: delays.count,
            seconds: seconds(*sum),
            p50_seconds: seconds(delays.p50),
            p99_seconds: seconds(delays.p99),
        }
    }
}
