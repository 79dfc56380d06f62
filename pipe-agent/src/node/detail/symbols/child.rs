//! The process that reads symbol files. It answers questions until its standard input ends.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use blazesym::MaybeDefault;
use blazesym::symbolize::source::{Elf, Kernel, Source};
use blazesym::symbolize::{Input, Sym, Symbolizer};
use pipe_core::model::detail::frame;
use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use super::perf_map::PerfMap;
use super::{Answer, Process, Question, Symbol, code};

/// What it may allocate. Files are only mapped, and the kernel can drop their pages.
const MOST_MEMORY: u64 = 160 << 20;
/// C++ names can run to many thousands of characters.
const LONGEST_NAME: usize = 256;

pub fn run() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"pipe-symbols")?;
    for (resource, most) in [(Resource::Data, MOST_MEMORY), (Resource::Core, 0)] {
        let (current, maximum) = (Some(most), Some(most));
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    let mut finder = Finder {
        files: Symbolizer::builder().enable_code_info(false).build(),
        perf_maps: HashMap::new(),
    };
    for line in io::stdin().lock().lines() {
        let (process, addresses): Question = serde_json::from_str(&line?)?;
        let symbols = match process {
            Some(process) => finder.in_process(&process, &addresses),
            None => finder.in_kernel(&addresses),
        };
        let answer: Answer = symbols.map_err(|error| format!("{error:#}"));
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(())
}

struct Finder {
    files: Symbolizer,
    perf_maps: HashMap<Process, PerfMap>,
}

impl Finder {
    fn in_kernel(&self, addresses: &[u64]) -> Result<Vec<Symbol>> {
        let kernel = Source::Kernel(Kernel {
            vmlinux: MaybeDefault::None,
            debug_syms: false,
            ..Kernel::default()
        });
        let found = self.files.symbolize(&kernel, Input::AbsAddr(addresses))?;
        let name = |sym: &Sym| format!("{}{}", sym.name, frame::IN_KERNEL);
        let names = found.iter().map(|it| it.as_sym().map(name));
        let symbol = |name: Option<String>| named(name.as_deref().unwrap_or(frame::KERNEL_UNNAMED));
        Ok(names.map(symbol).collect())
    }

    fn in_process(&mut self, process: &Process, addresses: &[u64]) -> Result<Vec<Symbol>> {
        let live = procfs::process::Process::new(process.id.cast_signed())?;
        let (maps, memory) = (live.maps()?.0, live.mem()?);
        ensure!(!maps.is_empty(), "it has ended");
        let mut perf_map = None;
        let mut symbol = |&address: &u64| {
            let map = maps.get(maps.partition_point(|it| it.address.1 <= address));
            let is_code = |it: &&MemoryMap| {
                it.address.0 <= address && it.perms.contains(MMPermissions::EXECUTE)
            };
            let Some(map) = map.filter(is_code) else {
                return Symbol {
                    is_code: false,
                    ..named("")
                };
            };
            let mut symbol = self.in_file(process, map, address, &memory);
            // A JIT may also keep its code in a file, as .NET does.
            if symbol.start.is_none() {
                let known = || {
                    self.perf_maps
                        .remove(process)
                        .unwrap_or_default()
                        .refreshed(&live)
                };
                if let Some((function, name)) = perf_map.get_or_insert_with(known).find(address) {
                    let prologue = prologue(&memory, function.start, function.end - function.start);
                    symbol = named(name);
                    // JITs set frames up in too many ways to know them all.
                    symbol.has_frame = Some(!prologue.is_ok_and(|it| code::omits_its_frame(&it)));
                }
            }
            let mut call = [0; code::CALL_LENGTH];
            let read = memory.read_exact_at(
                &mut call,
                (address + 1).saturating_sub(code::CALL_LENGTH as u64),
            );
            if read.is_ok() {
                symbol.calls = code::call_target(call, address + 1);
                symbol.is_return = code::ends_with_return(call);
            }
            symbol
        };
        let symbols = addresses.iter().map(&mut symbol).collect();
        self.perf_maps
            .extend(perf_map.map(|it| (process.clone(), it)));
        let name = fs::read(format!("/proc/{}/comm", process.id))?;
        ensure!(
            name.strip_suffix(b"\n") == Some(&process.name),
            "it runs another program now"
        );
        Ok(symbols)
    }

    fn in_file(&self, process: &Process, map: &MemoryMap, address: u64, memory: &File) -> Symbol {
        let path = match &map.pathname {
            MMapPath::Path(path) => path,
            MMapPath::Vdso => return named(frame::VDSO),
            _ => return named(frame::JIT),
        };
        // This is the file that is mapped, in whichever container, even if it was deleted since.
        let (start, end) = map.address;
        let mapped = PathBuf::from(format!("/proc/{}/map_files/{start:x}-{end:x}", process.id));
        let file = Source::Elf(Elf {
            debug_syms: false,
            ..Elf::new(mapped)
        });
        let found =
            (self.files).symbolize_single(&file, Input::FileOffset(address - start + map.offset));
        // A symbol without a size may be the last one before a function that has none.
        let found = found.ok().and_then(|it| it.into_sym());
        let Some(sym) = found.filter(|it| it.size > Some(it.offset)) else {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            return named(&format!("[{}]", name.trim_end_matches(" (deleted)")));
        };
        let start = address.saturating_sub(sym.offset as u64);
        let prologue = prologue(memory, start, sym.size.unwrap_or(0) as u64).ok();
        let is_set_up = |at| at < sym.offset;
        Symbol {
            start: Some(start),
            has_frame: prologue.map(|it| code::frame_set_up_at(&it).is_some_and(is_set_up)),
            ..named(&sym.name)
        }
    }
}

fn prologue(memory: &File, start: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; code::PROLOGUE_LENGTH.min(size as usize)];
    memory.read_exact_at(&mut bytes, start).map(|()| bytes)
}

fn named(name: &str) -> Symbol {
    Symbol {
        name: name[..name.floor_char_boundary(LONGEST_NAME)].into(),
        is_code: true,
        start: None,
        has_frame: None,
        is_return: false,
        calls: None,
    }
}
