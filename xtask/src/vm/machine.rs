//! How many CPUs a guest has. A test chooses that with the name of its module.

/// The tests of `guest::cpus_48` get 48 CPUs. Those of `guest::cpus_2_of_240` get 2, with room to
/// plug in 238 more. All others get 2, which for `guest::smt` are the halves of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    online_cpus: u32,
    possible_cpus: u32,
    has_smt: bool,
}

impl Machine {
    pub const USUAL: Self = Self {
        online_cpus: 2,
        possible_cpus: 2,
        has_smt: false,
    };

    pub fn for_test(name: &str) -> Self {
        let named = name.split("::").find_map(|module| {
            let counts = module.strip_prefix("cpus_")?;
            let (online, possible) = counts.split_once("_of_").unwrap_or((counts, counts));
            Some(Self {
                online_cpus: online.parse().ok()?,
                possible_cpus: possible.parse().ok()?,
                has_smt: false,
            })
        });
        named.unwrap_or(Self {
            has_smt: name.contains("::smt::"),
            ..Self::USUAL
        })
    }

    pub fn qemu_arguments(self) -> [String; 4] {
        let mut cpus = format!("{},maxcpus={}", self.online_cpus, self.possible_cpus);
        if self.has_smt {
            cpus += ",threads=2";
        }
        let mebibytes = 1024 + 4 * self.possible_cpus;
        ["-smp".into(), cpus, "-m".into(), mebibytes.to_string()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_names_its_machine() {
        let cpus = |test| Machine::for_test(test).qemu_arguments()[1].clone();
        assert_eq!(cpus("guest::cpus_48::totals"), "48,maxcpus=48");
        assert_eq!(cpus("guest::cpus_2_of_240::memory"), "2,maxcpus=240");
        assert_eq!(cpus("guest::hotplug::cpus_come_and_go"), "2,maxcpus=2");
    }
}
