#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Role {
    #[display("run")]
    All,
    Ingest,
    Director,
    Manager,
}

impl Role {
    pub fn includes(self, role: Self) -> bool {
        self == role || self == Self::All
    }
}
