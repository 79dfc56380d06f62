//! What a run was aimed at.

use super::container::Container;
use super::filter::Filter;

/// The rows that a run shows unless a filter asks for others. A recording carries it, so that a
/// report of the file shows what the run showed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Focus {
    /// As the user would say it: `deployment shop/cart`.
    pub title: String,
    /// Empty selects every row.
    pub any_of: Vec<Subject>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Pod {
        namespace: String,
        name: String,
    },
    /// Also covers pods that have been replaced since.
    Workload {
        namespace: String,
        kind: String,
        name: String,
    },
}

impl Subject {
    fn matches(&self, container: &Container) -> bool {
        let pod_in = |namespace: &str| {
            container
                .pod_name()
                .filter(|pod| pod.namespace == namespace)
        };
        match self {
            Self::Pod { namespace, name } => pod_in(namespace).is_some_and(|p| p.pod == *name),
            Self::Workload {
                namespace,
                kind,
                name,
            } => pod_in(namespace)
                .and_then(|pod| pod.workload.as_ref())
                .is_some_and(|workload| workload.kind == *kind && workload.name == *name),
        }
    }
}

/// The rows that are shown: those of the focus that pass the filter.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub filter: Filter,
    focus: Option<Focus>,
}

impl Selection {
    pub fn new(filter: Filter) -> Self {
        let focus = None;
        Self { filter, focus }
    }

    /// A filter that names a pod or a cgroup overrides it, so that every row can be reached.
    pub fn focus_on(&mut self, focus: &Focus) {
        if self.filter.pod.is_none() && self.filter.cgroup.is_none() {
            self.focus = Some(focus.clone());
        }
    }

    pub fn title(&self) -> Option<&str> {
        self.focus.as_ref().map(|focus| &*focus.title)
    }

    /// The same, unless the focus is on whole nodes.
    pub fn narrowing_title(&self) -> Option<&str> {
        let focus = self.focus.as_ref().filter(|it| !it.any_of.is_empty());
        focus.map(|focus| &*focus.title)
    }

    pub fn matches(&self, container: &Container) -> bool {
        let subjects = self.focus.as_ref().map_or(&[][..], |focus| &focus.any_of);
        self.filter.matches(container)
            && (subjects.is_empty() || subjects.iter().any(|subject| subject.matches(container)))
    }
}
