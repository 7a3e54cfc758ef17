//! Which order slots this Director's JobDBs hold, and which keys must wait for another JobDB.
//!
//! The JobDBs alone decide, by their handovers, so neither the registry nor a clock can give a slot two holders:
//!
//! 1. A JobDB that wants free slots commits its claim, and then surveys all others. It gets the slots that none of them
//!    claims. Of two that claim at once, at least one sees the other, and tries again later.
//! 2. With the slots it takes over the watermarks, and blocks the keys that are live elsewhere. It reads those
//!    JobDBs' handovers again until they name none.
//! 3. It lets a slot go by committing a handover without the claim, and with the slot's live keys. It goes on with
//!    those jobs. Any that are blocked can go on only in the slot's next holder, so it is then cycled.
//! 4. In a cycle there is no survey; see `passing`.
//! 5. A dead Director's JobDB keeps its claims until it is drained or adopted. Either fences it, and scans it.

mod claims;
pub mod holder;
mod homes;
mod passing;
mod predecessors;
pub mod sequencer;
pub mod slots;
pub mod survey;
mod writer;
