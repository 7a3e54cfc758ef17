//! The shapers of all routes, and the registry that they share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use centrifuge_schemas::form::{self, Decoded, Record};
use centrifuge_schemas::parse::Invalid;
use centrifuge_schemas::route::Route;
use centrifuge_schemas::settings::Settings;

use super::registry::{RegistryOptions, SchemaRegistry, Unshaped};
use super::shaper::Shaper;
use crate::Error;

#[derive(Default)]
pub struct Shapers {
    all: Vec<Shaper>,
    pub registry: Option<Arc<SchemaRegistry>>,
}

impl Shapers {
    pub fn new(routes: &[Route], registry: Option<RegistryOptions>, settings: &Settings) -> Result<Self, Error> {
        let registry = registry.map(SchemaRegistry::new).transpose()?;
        let shaper = |route| Shaper::new(route, registry.clone(), settings).map_err(|error| Error(error.to_string()));
        Ok(Self { all: routes.iter().map(shaper).collect::<Result<_, _>>()?, registry })
    }

    pub fn of(&mut self, topic: &str) -> Option<&mut Shaper> {
        self.all.iter_mut().find(|shaper| **shaper.topic() == *topic)
    }

    pub fn routes(&self) -> Vec<Route> {
        self.all.iter().map(|shaper| shaper.route.clone()).collect()
    }

    /// The jobs of a record of any topic. It blocks for a schema, for `longest` at most.
    pub fn decode(&mut self, record: &Record, settings: &Settings, longest: Duration) -> Result<Decoded, Unshaped> {
        loop {
            let decoded = match self.of(record.topic) {
                // The record would come back at every restart.
                Some(shaper) => catch_unwind(AssertUnwindSafe(|| shaper.shape(record, settings)))
                    .unwrap_or_else(|_| Err(Invalid("reading it made a decoder panic".to_owned()).into())),
                None => form::decode(record, None, settings).map_err(Unshaped::from),
            };
            match (&decoded, &self.registry) {
                (Err(Unshaped::Waits(id)), Some(registry)) if registry.wait_for(*id, longest) => {}
                _ => return decoded,
            }
        }
    }

    /// For a command, which gives up where the registry does not answer.
    pub fn decode_now(&mut self, record: &Record, settings: &Settings) -> Result<Result<Decoded, Invalid>, Error> {
        match self.decode(record, settings, Duration::from_mins(1)) {
            Ok(decoded) => Ok(Ok(decoded)),
            Err(Unshaped::Invalid(cause)) => Ok(Err(cause)),
            Err(Unshaped::Waits(id)) => {
                let problem = self.registry.as_ref().and_then(|registry| registry.problem());
                Err(Error(problem.unwrap_or_else(|| format!("the registry takes too long for schema {id}"))))
            }
        }
    }
}
