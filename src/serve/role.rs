#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    All,
    Ingest,
    Director,
    Manager,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "run",
            Self::Ingest => "ingest",
            Self::Director => "director",
            Self::Manager => "manager",
        }
    }

    pub fn includes(self, role: Self) -> bool {
        self == role || self == Self::All
    }
}
