//! A source's own destinations, its tokens, and its erasure.

pub(crate) mod erasure;
pub(crate) mod listing;
pub(crate) mod pairs;
pub(crate) mod test_event;
pub(crate) mod tokens;

mod change;
mod path;
mod view;

pub use erasure::ErasureView;
pub use listing::{SourceList, SourceRow};
pub use test_event::TestResult;
pub use tokens::{NewToken, TokenList};
pub use view::{PairList, PairView};
