//! Traffic through sources' own destinations, each with credentials of its own that keep changing.

mod changes;
mod credentials;
mod endpoints;
mod inspector;
mod layout;

pub use changes::{Change, Changes};
pub use endpoints::Pairs;
pub use layout::{Kind, Layout};
