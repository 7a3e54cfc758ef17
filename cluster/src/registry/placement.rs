//! Which JobDBs a server was last seen to have, so that it is missed if the config stops naming it.

use std::collections::BTreeSet;

use centrifuge_storage::Result;
use centrifuge_storage::catalog::Catalog;
use serde::{Deserialize, Serialize};

use super::key::{self, key_for};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub server: String,
    /// Those that may hold jobs.
    pub used: BTreeSet<String>,
    pub spares: BTreeSet<String>,
}

impl Placement {
    pub(super) fn key(server: &str) -> String {
        key_for(key::PLACEMENTS, &server)
    }

    pub async fn all_in(catalog: &Catalog) -> Result<Vec<Self>> {
        Ok(key::values(&catalog.read(key::PLACEMENTS).await?, key::PLACEMENTS))
    }

    /// It needs no registry, which the leading Manager brings into line.
    pub async fn forget(&self, catalog: &Catalog) -> Result<()> {
        catalog.write([(Self::key(&self.server), None)].into()).await
    }
}
