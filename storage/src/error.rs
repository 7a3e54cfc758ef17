/// Classed by what the caller does next. No message holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    /// Try the same call again.
    #[error("{0}")]
    Unavailable(String),
    /// Another owner has claimed this JobDB, or it is sealed. Let it go.
    #[error("the JobDB has another owner, or is sealed")]
    Fenced,
    /// It does not exist, or no longer does.
    #[error("{0} does not exist")]
    Missing(String),
    /// A person must act: a newer format, a refused login, a setting that breaks the promises.
    #[error("{0}")]
    Invalid(String),
    /// Stored data cannot be decoded. Other rows may still be read; a caller that cannot go on without this one treats
    /// it as `Invalid`.
    #[error("{0}")]
    Damaged(String),
}

pub type Result<T, E = StorageError> = std::result::Result<T, E>;
