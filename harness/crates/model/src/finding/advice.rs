//! What each kind of finding means, for reports that describe their rules.

use super::Kind;

impl Kind {
    /// The cause, and the usual fix.
    #[doc(hidden)]
    pub fn advice(self) -> (&'static str, &'static str) {
        const FOLLOW: &str = "Follow the run with `jitrig trace` or `jitrig debug`.";
        match self {
            Kind::MissingRoot => (
                "A reference that the map omits is used after the safepoint.",
                "List the location, or reload the value from one that is listed.",
            ),
            Kind::BadRoot => (
                "A listed location holds no current object.",
                "List a slot only from its first store, and at every safepoint until its last use.",
            ),
            Kind::WrongBase => (
                "A derived pointer is paired with another object.",
                "Pair it with the object that it was computed from.",
            ),
            Kind::DuplicateRoot => (
                "A location is listed twice, in a format that forbids it.",
                "List it once; look for two names of one slot.",
            ),
            Kind::MissingMap => (
                "A frame is suspended where there is no record.",
                "Emit a record for every call that can reach the collector.",
            ),
            Kind::BadFrame => (
                "A frame's size, return address or saved registers are described wrongly.",
                "Describe the frame as it is at the call, pushed arguments included.",
            ),
            Kind::WrongType => {
                ("A typed slot holds another type of value.", "Correct the slot's type in the frame.")
            }
            Kind::WrongCallStack => (
                "The frames recovered from inline info are not the program's.",
                "Correct the entry's method index, invoke type or bytecode pc.",
            ),
            Kind::ClobberedRegister => (
                "A register does not keep the value that the convention or the code relies on.",
                "Save and restore it, or describe the convention.",
            ),
            Kind::MissingBarrier => (
                "A reference is stored or dropped, and no write barrier covers that.",
                "Call the barrier, or mark the card, with no safepoint between it and the store.",
            ),
            Kind::BelowStack => (
                "A value kept below sp is used after an interrupt.",
                "Lower sp before the store, and raise it after the load.",
            ),
            Kind::MissingFlush => (
                "Written code is not flushed, or can be reached before it is.",
                "Flush every written byte, and flush a body before linking it in.",
            ),
            Kind::TornPatch => (
                "A running thread can execute a mix of old and new code.",
                "Publish with one aligned store, or stop the threads.",
            ),
            Kind::UnsafeSwap => (
                "An instruction changes under a thread, and the architecture does not allow that.",
                "Swap only the instructions that it allows; write the rest behind a jump.",
            ),
            Kind::MissingSync => (
                "A thread can run old code after it has learnt that the new code is there.",
                "Serialise the thread after its load, or sync every thread before publishing.",
            ),
            Kind::MissingAcquire => (
                "A thread can load old data after it has seen a later store.",
                "Make the first load an acquire, or put a barrier between the two.",
            ),
            Kind::PatchRace => (
                "Two patchers can interleave to an outcome that neither order of them gives.",
                "Hold a lock, or use one compare-and-swap.",
            ),
            Kind::PatchOverrun => {
                ("A patch writes code outside its extents.", "Reserve room for the longest form.")
            }
            Kind::LiveReturn => (
                "A suspended frame returns into the middle of rewritten code.",
                "Pad, so that the next return address lies past the patch.",
            ),
            Kind::BranchRange => ("The target is out of the instruction's reach.", "Go through a veneer."),
            Kind::PatternMismatch => (
                "A patcher was pointed at bytes that are not the sequence it expects.",
                "Emit the sequence exactly, with no pool inside.",
            ),
            Kind::CounterOverflow => {
                ("A counter that should saturate wrapped.", "Clamp it at its largest value.")
            }
            Kind::WrongProfile => (
                "An edge count, inline cache or type profile is not the interpreter's.",
                "Correct the code that counts it; `jitrig emit` shows that code.",
            ),
            Kind::WrongFingerprint => (
                "A method that the optimiser recognises is missing, or has changed.",
                "Check the optimiser against the new source, then update the fingerprint.",
            ),
            Kind::WrongResult => ("The result is wrong, even if nothing moves.", FOLLOW),
            Kind::Crash => ("The code faults, even if nothing moves.", FOLLOW),
            Kind::Timeout => ("The budget of guest work ran out.", "End the loop, or raise `--budget`."),
        }
    }
}
