//! Puts the run's cgroups into a scene.

use std::collections::BTreeMap;
use std::time::Duration;

use super::observed::Observed;
use super::scene::{Demand, GroupIndex, Load, Scene};
use crate::model::excerpt::lineage;
use crate::model::scheduling::{Cpus, Settings};
use crate::model::snapshot::{Row, Snapshot};
use crate::model::weight::Weights;

/// Adds the groups down to a row's own, and returns that.
pub fn add_groups(scene: &mut Scene, row: &Row, node: &Snapshot) -> GroupIndex {
    let container = &row.container;
    let mut group = Scene::ROOT;
    let paths: Vec<_> = lineage(node.cgroup_that_runs(row)).collect();
    for path in paths.into_iter().rev() {
        group = scene.find(path).unwrap_or_else(|| {
            let recorded = node.excerpt.groups.get(path).map(|it| it.settings);
            let settings = recorded.unwrap_or_else(|| assumed(scene, path, row, node));
            scene.add_group(path, Some(group), settings)
        });
        if path == container.cgroup && container.pod().is_some() {
            let is_recorded = node.excerpt.groups.contains_key(path);
            let request = container.request_cores();
            scene.groups[group].request =
                request.or_else(|| is_recorded.then(|| request_behind(scene, group, node)));
        }
    }
    group
}

/// On cgroup v2, a runtime may give a container more weight than its request stands for. Its pod's
/// weight is always the kubelet's own, and no request is above its limit.
fn request_behind(scene: &Scene, container: GroupIndex, node: &Snapshot) -> f64 {
    let weights = Weights::of(&node.node);
    let levels = if weights == Weights::Weight { 2 } else { 1 };
    let groups = scene.lineage(container).take(levels);
    let requests = groups.map(|it| weights.request_behind(scene.groups[it].settings.weight));
    let limit = scene.groups[container].settings.limit_cores();
    requests.chain(limit).fold(f64::INFINITY, f64::min)
}

/// What a row's description tells of a group whose settings were not recorded.
fn assumed(scene: &Scene, path: &str, row: &Row, node: &Snapshot) -> Settings {
    let (container, mut settings) = (&row.container, scene.default_settings());
    if let Some(limit) = container.limit.as_ref().filter(|it| it.set_on == path) {
        settings.quota = Some(limit.quota);
        settings.period = limit.period.max(Duration::from_millis(1));
    }
    let is_container_or_pod = lineage(&container.cgroup).take(2).any(|it| it == path);
    if let Some(request) = container.request_cores().filter(|_| is_container_or_pod) {
        settings.weight = Weights::of(&node.node).for_request(request);
    }
    settings
}

/// Sums the rows that have no load of their own, under the nearest group that the scene has.
pub fn add_the_rest(scene: &mut Scene, rest: &[Observed], node: &Snapshot) {
    #[derive(Default)]
    struct Sum<'a> {
        threads: f64,
        cpus: Cpus,
        /// The weight and the runnable threads of each of the group's children.
        children: BTreeMap<&'a str, (u32, f64)>,
    }
    let mut sums = BTreeMap::<GroupIndex, Sum>::new();
    for observed in rest {
        let path = &observed.row.container.cgroup;
        let parent = lineage(path).find_map(|it| scene.find(it));
        let child = lineage(path)
            .take_while(|it| scene.find(it).is_none())
            .last();
        let child = child.unwrap_or(path);
        let weight = match node.excerpt.groups.get(child) {
            Some(recorded) => recorded.settings.weight,
            None => assumed(scene, child, observed.row, node).weight,
        };
        let threads = observed.wanted().as_secs_f64() / observed.elapsed();
        let sum = sums.entry(parent.unwrap_or(Scene::ROOT)).or_default();
        sum.threads += threads;
        sum.children.entry(child).or_insert((weight, 0.0)).1 += threads;
        if threads > 0.01 {
            sum.cpus.extend(node.cpus_of(observed.row));
        }
    }
    for (
        parent,
        Sum {
            threads,
            mut cpus,
            children,
        },
    ) in sums
    {
        // Even a little work makes the kernel move threads that would otherwise stay put.
        if threads < 0.005 {
            continue;
        }
        if cpus.is_empty() {
            cpus = node.cpus();
        }
        let weights = children.values();
        let weight: f64 = weights.map(|it| f64::from(it.0) * it.1.min(1.0)).sum();
        let settings = Settings {
            weight: weight.ceil() as u32,
            ..scene.default_settings()
        };
        let group = scene.add_group("", Some(parent), settings);
        scene.loads.push(Load {
            group,
            cpus,
            is_real_time: false,
            demand: Demand::Constant { threads },
        });
    }
}
