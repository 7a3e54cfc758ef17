//! Made by `build.rs`.

include!(concat!(env!("OUT_DIR"), "/centrifuge.v1.Director.rs"));
