//! The little that Pipe reads of machine code, to tell a right stack from a wrong one.

/// Compilers may put other work, and early returns, before a function's frame is set up.
pub const PROLOGUE_LENGTH: usize = 256;
pub const CALL_LENGTH: usize = 5;

const IS_AMD64: bool = cfg!(target_arch = "x86_64");

const PUSH_RBP: u8 = 0x55;
const MOV_RSP_TO_RBP: [[u8; 3]; 2] = [[0x48, 0x89, 0xe5], [0x48, 0x8b, 0xec]];
/// Code without frames also copies `rsp` to `rbp`, but only after it has made room on the stack.
const SUB_FROM_RSP: [[u8; 3]; 2] = [[0x48, 0x83, 0xec], [0x48, 0x81, 0xec]];

/// The offset of the instruction with which a function sets its frame pointer, if it keeps one.
pub fn frame_set_up_at(prologue: &[u8]) -> Option<usize> {
    if !IS_AMD64 {
        // On arm64: `add x29, sp, #N`, or Go's `sub x29, sp, #8`.
        let (instructions, _) = prologue.as_chunks();
        let mut instructions = instructions.iter().map(|&it| u32::from_le_bytes(it));
        return Some(4 * instructions.position(|it| it & 0xbfc0_03ff == 0x9100_03fd)?);
    }
    /// `mov rbp` to the stack and `lea` from there, as Go had before 1.21.
    const OLD_GO: [[u8; 4]; 2] = [[0x48, 0x8d, 0x6c, 0x24], [0x48, 0x8d, 0xac, 0x24]];

    let rests = (0..prologue.len()).map(|at| (&prologue[..at], &prologue[at..]));
    rests.into_iter().position(|(before, rest)| {
        let since_push = before
            .iter()
            .rposition(|&it| it == PUSH_RBP)
            .map(|at| &before[at..]);
        let is_next = |code: &[u8]| {
            code.len() <= 32
                && !code
                    .windows(3)
                    .any(|it| SUB_FROM_RSP.iter().any(|sub| it == sub))
        };
        let saved_by_go =
            |lea: &[u8; 4]| before.windows(4).any(|it| it == [0x48, 0x89, lea[2], 0x24]);
        MOV_RSP_TO_RBP.iter().any(|it| rest.starts_with(it)) && since_push.is_some_and(is_next)
            || OLD_GO
                .iter()
                .any(|it| rest.starts_with(it) && saved_by_go(it))
    })
}

/// Whether generated code saves `rbp` as just another register, as a JVM's does by default.
pub fn omits_its_frame(prologue: &[u8]) -> bool {
    const MOV_RBP_TO_STACK: [u8; 4] = [0x48, 0x89, 0x6c, 0x24];
    let saves = |it: &[u8]| {
        it == MOV_RBP_TO_STACK
            || it[0] == PUSH_RBP && SUB_FROM_RSP.iter().any(|sub| &it[1..] == sub)
    };
    let sets = |it: &[u8]| MOV_RSP_TO_RBP.iter().any(|mov| it == mov);
    IS_AMD64 && prologue.windows(4).any(saves) && !prologue.windows(3).any(sets)
}

pub fn ends_with_return([.., last]: [u8; CALL_LENGTH]) -> bool {
    IS_AMD64 && last == 0xc3
}

/// Where these bytes lead, if they are a direct call that returns to `next`.
pub fn call_target(call: [u8; CALL_LENGTH], next: u64) -> Option<u64> {
    let [opcode, distance @ ..] = call;
    let target = next.wrapping_add_signed(i32::from_le_bytes(distance).into());
    (IS_AMD64 && opcode == 0xe8).then_some(target)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_frame_pointer_counts_as_one() {
        let framed: [&[u8]; 3] = [
            b"\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x48\x83\xec\x10",
            b"\x49\x3b\x66\x10\x76\x2a\x55\x31\xc0\x48\x89\xe5",
            b"\x48\x83\xec\x18\x48\x89\x6c\x24\x10\x48\x8d\x6c\x24\x10",
        ];
        let bare: [&[u8]; 3] = [
            b"\x31\xc0\xc3",
            b"\x55\x53\x48\x83\xec\x28\x48\x89\xe5",
            b"\x55\x48\x83\xec\x28\x48\x8d\x6c\x24\x10",
        ];
        assert_eq!(framed.map(frame_set_up_at), [5, 9, 9].map(Some));
        assert_eq!(bare.map(frame_set_up_at), [None; 3]);
    }

    #[test]
    fn generated_code_has_a_frame_unless_it_plainly_has_none() {
        let framed: [&[u8]; 3] = [
            b"\x55\x48\x8b\xec\x48\x83\xec\x30",
            b"\x48\x83\xec\x18\x48\x89\x6c\x24\x10\x48\x8b\xec\x48\x83\xc5\x10",
            b"\xe8\x10\0\0\0",
        ];
        let bare: [&[u8]; 2] = [
            b"\x89\x84\x24\0\xc0\xfe\xff\x55\x48\x83\xec\x30",
            b"\x48\x83\xec\x18\x48\x89\x6c\x24\x10\x8b\xc6",
        ];
        assert_eq!(framed.map(omits_its_frame), [false; 3]);
        assert_eq!(bare.map(omits_its_frame), [true; 2]);
    }

    #[test]
    fn a_direct_call_leads_backwards_or_forwards() {
        assert_eq!(call_target(*b"\xe8\xf0\xff\xff\xff", 0x1000), Some(0xff0));
        assert_eq!(call_target(*b"\xe8\x10\0\0\0", 0x1000), Some(0x1010));
        assert_eq!(call_target(*b"\xe9\x10\0\0\0", 0x1000), None);
    }
}
