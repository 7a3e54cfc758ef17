//! Drives the `centrifuge` command as a user does, against the services of `compose/stack`.
//!
//! Tests start in the order of their names, so `absence`, which waits for five minutes, overlaps all the others.

mod browser;
mod fixture;
mod outside;
mod remains;

mod absence;
mod access;
mod archive;
mod batches;
mod catalog;
mod chaos;
mod clock;
mod crashes;
mod credentials;
mod dashboard;
mod dashboard_history;
mod dashboard_sources;
mod debezium;
mod delivery;
mod deployment;
mod disk;
mod draining;
mod erasure;
mod history;
mod input;
mod isolation;
mod kafka_faults;
mod kafka_security;
mod listener;
mod moving;
mod mysql;
mod oncall;
mod order;
mod pairs;
mod records;
mod replay;
mod replay_api;
mod replay_filters;
mod replies;
mod requests;
mod rights;
mod roles;
mod routes;
mod rows;
mod schema_registry;
mod secrets;
mod takeover;
mod traces;
mod upgrade;
