//! A scheduler written in eBPF takes the place of the kernel's own.

use std::fs;
use std::io;

use btfparse::{Offset, TypeInformation};
use pipe_tests::{Load, Profile, Report, Server, agent, wait_until};

use crate::scene::{RUN, schedstat, stage};

const WARNING: &str = "a sched_ext scheduler is loaded";

#[test]
fn is_named_and_the_totals_hold() {
    if !fs::exists("/sys/kernel/sched_ext").unwrap() {
        return println!("measured: this kernel has no sched_ext");
    }
    let server = Server::start(&[]);
    assert!(!server.process.stderr().contains(WARNING));
    load_scheduler();
    wait_until("the running agent to notice", || {
        server.process.stderr().contains(WARNING)
    });
    drop(server);

    let cgroup = stage().child("hogs");
    let load = Load::spin(5).parked_in(&cgroup);
    let profile = Profile::start(&[]);
    assert!(profile.process.stderr().contains(WARNING));
    load.run_for(RUN);
    let run = profile.end();
    assert!(run.stderr.lines().last().unwrap().contains(WARNING));
    let counted = schedstat(Report::parse(&run.stdout).row(&cgroup));
    counted.assert_agrees("under sched_ext", load.schedstat());
    counted.assert_cpu_agrees("under sched_ext", load.schedstat());

    let doctor = agent(&["doctor"]).output().unwrap();
    assert!(String::from_utf8_lossy(&doctor.stdout).contains(WARNING));
}

/// A scheduler needs only a name. Without callbacks, all threads take turns in one global queue.
fn load_scheduler() {
    const MAP_CREATE: i32 = 0;
    const MAP_UPDATE: i32 = 2;
    const BTF_LOAD: i32 = 18;
    const STRUCT_OPS: u32 = 26;

    let kernel =
        TypeInformation::new(&Bytes(fs::read("/sys/kernel/btf/vmlinux").unwrap())).unwrap();
    let ops = kernel.id_of("bpf_struct_ops_sched_ext_ops").unwrap();
    let mut value = vec![0; kernel.size_of(ops).unwrap()];
    let (_, Offset::ByteOffset(name)) = kernel.offset_of(ops, "data.name").unwrap() else {
        panic!("the name is a bitfield");
    };
    value[name as usize..][..4].copy_from_slice(b"fifo");

    // The map must bring BTF of its own: here a header, the type `void *`, and no names.
    let btf: [u32; 10] = [0x1_eb9f, 24, 0, 12, 12, 4, 0, 2 << 24, 0, 0];
    let btf = bpf(
        BTF_LOAD,
        &[btf.as_ptr() as u64, 0, size_of_val(&btf) as u64],
    );
    let mut map = [0; 16];
    map[..4].copy_from_slice(&[STRUCT_OPS, 4, value.len() as u32, 1]);
    (map[12], map[15]) = (btf, ops);
    let map = bpf(MAP_CREATE, &map);
    let key = [0u32];
    bpf(
        MAP_UPDATE,
        &[map.into(), key.as_ptr() as u64, value.as_ptr() as u64],
    );
}

/// aya cannot load a scheduler.
#[expect(unsafe_code)]
#[track_caller]
fn bpf<T>(command: i32, attributes: &[T]) -> u32 {
    let (start, size) = (attributes.as_ptr(), size_of_val(attributes));
    // SAFETY: the kernel checks the attributes, and these commands write to no memory of ours.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, start, size) };
    assert!(result >= 0, "{}", io::Error::last_os_error());
    result as u32
}

struct Bytes(Vec<u8>);

impl btfparse::Readable for Bytes {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> btfparse::Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
