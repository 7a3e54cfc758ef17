//! Each of storage's traits has one suite, which runs against both of its implementations. It needs the real services:
//! `compose/stack up`, then `eval "$(compose/stack env)"`.

mod archive;
mod catalog;
mod catalog_races;
mod history;
mod jobdb;
mod services;
