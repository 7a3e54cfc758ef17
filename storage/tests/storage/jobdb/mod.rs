mod backend;
mod faults;
mod formats;
mod lifecycle;
mod order;
mod outbox;
mod proxy;
mod samples;
mod scans;
mod writes;

/// Runs each of the named functions against MySQL and against SQLite.
macro_rules! suite {
    ($($test:ident),* $(,)?) => {
        mod on_mysql {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&super::Backend::mysql()).await;
            })*
        }
        mod on_sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&super::Backend::sqlite()).await;
            })*
        }
    };
}
use suite;
