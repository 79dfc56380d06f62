//! The limit shown is the one that the kernel enforces now.

use pipe_tests::{Load, Scrape, Server};

use crate::scene::{ms, stage};

#[test]
fn the_limit_is_quota_over_period_and_follows_changes() {
    let stage = stage();
    let parent = stage.child("parent");
    let mut child = parent.child("child").with_quota(ms(4), ms(10));
    // Linux 5.10 has no bursts.
    if ["cpu.max.burst", "cpu.cfs_burst_us"]
        .iter()
        .any(|file| child.dir().join(file).exists())
    {
        child = child.with_burst(ms(2));
    }
    let _load = Load::sleeper(ms(50)).started_in(&child);
    let server = Server::start(&[]);
    let expect = |cores: Option<f64>| {
        let limit =
            |scrape: &Scrape| scrape.value("pipe_cpu_limit_cores", &[("cgroup", &child.path())]);
        assert_eq!(limit(&server.fresh_scrape()), cores);
    };

    expect(Some(0.4));
    child.set_quota(ms(150), ms(100));
    expect(Some(1.5));
    child.remove_limit();
    expect(None);
    parent.set_limit(0.25);
    expect(Some(0.25));
}
