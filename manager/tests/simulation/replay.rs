//! Running a seed so that it goes the same way every time.
//!
//! The simulation's own choices come from the seed. Tokio's (which `watch` receiver wakes first) and the order of hash
//! maps come from the system's random bytes and a counter of the whole process. So each seed gets a process of its own,
//! in which those bytes are fixed.

use std::env;
use std::ops::Range;
use std::process::Command;

/// Set it to one seed (`7`) or a range (`0..500`) to run those in place of a test's own.
const SEEDS: &str = "SIMULATION_SEEDS";
/// Set it to print every event, and the logs of Directors and Managers.
pub const VERBOSE: &str = "SIMULATION_VERBOSE";
/// The seed of a child process.
const CHILD: &str = "SIMULATION_CHILD";

/// The standard library looks this up by name so that it can be replaced. Nothing in this binary needs secrets.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    // SAFETY: the caller passes `length` writable bytes.
    unsafe { buffer.write_bytes(0x5a, length) };
    length.cast_signed()
}

/// Runs the scenario once for each seed, on paused time, and returns what each run printed.
/// `test` is the name of the calling test. In a child process it does not return.
pub fn each_seed(test: &str, seeds: impl IntoIterator<Item = u64>, scenario: impl AsyncFn(u64) + Send) -> Vec<String> {
    if let Ok(seed) = env::var(CHILD) {
        let seed = seed.parse().unwrap();
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        // A panic in a task must fail the run, and not only end that task.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(1);
        }));
        std::thread::scope(|scope| drop(scope.spawn(move || runtime().block_on(scenario(seed)))));
        std::process::exit(0);
    }
    let seeds: Vec<u64> = env::var(SEEDS).map_or_else(|_| seeds.into_iter().collect(), |text| parse(&text).collect());
    seeds.into_iter().map(|seed| in_child(test, seed)).collect()
}

fn parse(text: &str) -> Range<u64> {
    let number = |text: &str| text.trim().parse::<u64>().unwrap_or_else(|_| panic!("{SEEDS} is like 7 or 0..500"));
    text.split_once("..").map_or_else(|| number(text)..number(text) + 1, |(from, to)| number(from)..number(to))
}

fn in_child(test: &str, seed: u64) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["--exact", test, "--nocapture"]).env(CHILD, seed.to_string()).output().unwrap();
    let (printed, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    print!("{printed}");
    assert!(
        output.status.success() && !printed.contains("running 0 tests"),
        "seed {seed} failed: {errors}\nReplay it with:\n  \
         {SEEDS}={seed} {VERBOSE}=1 cargo test -p centrifuge-manager --test simulation -- --exact {test}"
    );
    printed.into_owned()
}
