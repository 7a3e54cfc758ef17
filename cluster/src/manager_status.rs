/// What the API needs of the Manager in its process.
pub trait ManagerStatus: Send + Sync {
    /// What keeps the leading Manager, this one or another, from its work.
    fn problems(&self) -> Vec<String>;

    /// Takes the number of jobs between Directors, for a metric that only the leader shows.
    fn show_moving_jobs(&self, jobs: u64);
}
