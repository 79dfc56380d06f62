use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::object::PodObject;
use super::*;

const POD: &str = "/kubepods/burstable/pod1234";

/// Folders that stand for a node's cgroups and logs, and an API server's word on one pod.
struct Node {
    dir: TempDir,
    names: Names,
}

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn cart(statuses: Value) -> Value {
    json!({
        "metadata": {"namespace": "shop", "name": "cart-0", "uid": "1234", "ownerReferences": [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "cart", "uid": "1", "controller": true}]},
        "spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "250m"}}}]},
        "status": {"containerStatuses": statuses},
    })
}

fn running(digit: char) -> Value {
    cart(json!([{"name": "app", "containerID": format!("containerd://{}", id(digit))}]))
}

impl Node {
    /// With old cgroups for the containers `a`, `b` and `c`, made in that order.
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let names = Names::new(dir.path(), Watch::default());
        let node = Self { dir, names };
        let mut made = ["x", "y", "z"].map(|name| node.create(&format!("{POD}/{name}")));
        made.sort_by_key(|dir| dir.metadata().unwrap().ino());
        for (dir, digit) in made.iter().zip('a'..) {
            fs::rename(dir, dir.with_file_name(id(digit))).unwrap();
            node.set_age(digit, SETTLED * 2);
        }
        node
    }

    fn create(&self, path: &str) -> std::path::PathBuf {
        let dir = self.dir.path().join(&path[1..]);
        fs::create_dir_all(&dir).unwrap();
        dir
    }

    fn set_age(&self, digit: char, age: Duration) {
        let dir = File::open(self.create(&format!("{POD}/{}", id(digit)))).unwrap();
        dir.set_modified(SystemTime::now() - age).unwrap();
    }

    fn log(&mut self, digit: char) {
        self.create("/pods/shop_cart-0_1234");
        self.create(&format!("/containers/cart-0_shop_app-{}.log", id(digit)));
        assert!(self.names.refresh());
    }

    fn list(&mut self, objects: &[Value]) {
        let objects = objects
            .iter()
            .map(|pod| PodObject::deserialize(pod).unwrap());
        let mut pods = self.names.watch.pods();
        pods.by_uid = objects.map(|object| (object.uid, object.pod)).collect();
        pods.is_current = true;
    }

    fn owner(&mut self, path: &str) -> Owner {
        self.names.owner(path, &self.dir.path().join(&path[1..]))
    }

    /// `POD/CONTAINER WORKLOAD REQUEST`, with `-` for what is missing.
    fn name(&mut self, digit: char) -> Option<String> {
        let Owner::Pod(pod) = self.owner(&format!("{POD}/{}/nested", id(digit))) else {
            panic!("not a pod");
        };
        let name = pod.name?;
        let [container, workload, request] = [
            name.container,
            name.workload.map(|workload| workload.name),
            pod.request_millicores.map(|request| request.to_string()),
        ]
        .map(|part| part.unwrap_or("-".to_owned()));
        Some(format!("{}/{container} {workload} {request}", name.pod))
    }
}

#[test]
fn the_log_folders_alone_name_a_container_and_its_sandbox() {
    let mut node = Node::new();
    assert_eq!((node.name('a'), node.name('b')), (None, None));
    node.log('b');
    assert_eq!(node.name('a').unwrap(), "cart-0/- - -");
    assert_eq!(node.name('b').unwrap(), "cart-0/app - -");
    assert!(!node.names.refresh());
}

#[test]
fn a_log_link_that_was_cut_short_still_names() {
    let mut node = Node::new();
    let pod = "p".repeat(200);
    let link = format!("{pod}_shop_my-app-{}", id('b'));
    node.create(&format!("/containers/{}.log", &link[..251]));
    node.names.refresh();
    assert_eq!(node.name('b').unwrap(), format!("{pod}/my-app - -"));
}

#[test]
fn a_log_link_names_a_container_before_its_status_does() {
    let mut node = Node::new();
    node.list(&[cart(json!([]))]);
    node.log('b');
    assert_eq!(node.name('b').unwrap(), "cart-0/app cart 250");
}

#[test]
fn nothing_is_a_sandbox_while_a_status_is_due() {
    let mut node = Node::new();
    node.list(&[cart(json!([{"name": "app"}]))]);
    assert_eq!(node.name('a'), None);
    node.list(&[running('b')]);
    assert_eq!(node.name('a').unwrap(), "cart-0/- cart -");
}

#[test]
fn a_restarted_container_is_no_sandbox_however_late_its_status() {
    let mut node = Node::new();
    node.list(&[running('b')]);
    assert_eq!(node.name('c'), None);
}

#[test]
fn without_a_sandbox_only_age_and_a_current_source_make_one() {
    let mut node = Node::new();
    node.list(&[running('b')]);
    node.set_age('a', Duration::ZERO);
    assert_eq!(node.name('a'), None);
    assert!(node.names.take_unsettled());

    node.set_age('a', SETTLED * 2);
    node.names.watch.pods().is_current = false;
    assert_eq!(node.name('a'), None);
}

#[test]
fn a_name_outlasts_restarts_and_the_pod() {
    let mut node = Node::new();
    node.log('b');
    node.list(&[running('b')]);
    let names = (node.name('a'), node.name('b'));
    assert_eq!(names.1.as_deref(), Some("cart-0/app cart 250"));

    node.list(&[]);
    assert_eq!((node.name('a'), node.name('b')), names);
    fs::remove_dir_all(&node.dir).unwrap();
    node.names.refresh();
    assert_eq!((node.name('a'), node.name('b')), names);
    node.list(&[running('c')]);
    assert_eq!((node.name('a'), node.name('b')), names);
}

#[test]
fn a_standalone_container_has_the_name_of_its_oldest_process() {
    let mut node = Node::new();
    let path = format!("/docker/{}/container", id('d'));
    let mut younger = std::process::Command::new("sleep")
        .arg("60")
        .spawn()
        .unwrap();
    let pids = format!("{}\n{}\n", younger.id(), std::process::id());
    fs::write(node.create(&path).join("cgroup.procs"), pids).unwrap();
    let owner = node.owner(&path);
    younger.kill().and_then(|()| younger.wait()).unwrap();

    let own_name = fs::read_to_string("/proc/self/comm").unwrap();
    let expected = Owner::Standalone(Standalone {
        root: format!("/docker/{}", id('d')),
        runtime: "docker".to_owned(),
        container_id: id('d'),
        name: None,
        process: Some(own_name.trim().to_owned()),
    });
    assert_eq!(owner, expected);
    fs::remove_dir_all(&node.dir).unwrap();
    assert_eq!(node.owner(&path), expected);
}
