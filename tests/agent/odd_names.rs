//! A cgroup's name stays text in every output.

use pipe_tests::{Cgroup, Load, Profile, Server, agent};

#[test]
fn quotes_escapes_and_invalid_utf8_stay_text() {
    let scratch = Cgroup::scratch();
    let names: [&[u8]; 2] = [b"a \"b\" \\n \x1b[31m\r\xff", b"a \"b\" \\n \x1b[31m\r\xfe"];
    let [victim, culprit] = names.map(|name| scratch.child(name));
    let loads = [&victim, &culprit].map(|it| Load::spin(1).on_cpus(&[0]).parked_in(it));

    let server = Server::start(&[]);
    let json = Profile::start(&[]);
    let table = Profile::spawn(&mut agent(&["profile", "--cgroup", &scratch.path()]));
    crate::contend(&loads);

    assert!(json.finish().row(&victim).blame(&culprit) > 0.0);

    let table = table.end().stdout;
    let drives_a_terminal = |it: char| it.is_control() && it != '\n';
    assert!(!table.contains(drives_a_terminal), "{table:?}");
    assert!(table.contains(r#"a "b" \n \u{1b}[31m\r\xff"#), "{table}");

    let (victim, culprit) = (victim.path(), culprit.path());
    let labels = [("cgroup", &*victim), ("culprit_cgroup", &*culprit)];
    let scrape = server.fresh_scrape();
    assert!(scrape.sum("pipe_neighbor_wait_seconds_total", &labels) > 0.0);
}
