//! What a laptop's worth of proxies takes once they have listed their tools: `cargo bench --bench idle`.
//!
//! `CTXTAX_BASELINE` names an earlier build to run beside this one.

mod support;

use std::time::Duration;

use anyhow::{Context, Result};
use support::pipes::Host;
use support::{CTXTAX, command, server};

/// Twelve servers in five windows.
const PROXIES: usize = 60;
const TOOLS: usize = 20;
const ROUNDS: usize = 3;
/// From the last tool list to the measurement, so that counting and booking are included.
const IDLE: Duration = Duration::from_secs(10);

/// Of the proxies alone, without their servers.
#[derive(Default)]
struct Use {
    mebibytes: f64,
    seconds: f64,
    threads: usize,
    warnings: usize,
}

impl Use {
    /// Each round starts cold, in a new home.
    fn of(program: &str) -> Result<Self> {
        let (home, server) = (tempfile::tempdir()?, server::line(TOOLS)?);
        let log = home.path().join("log");
        let start = |number: usize| {
            let name = format!("server-{}", number % 12);
            let own =
                [program, "proxy", "--wrapped", "--host", "claude-code", "--name", &name, "--"];
            let mut proxy = command(
                home.path(),
                &Vec::from_iter(own.into_iter().chain(server.iter().map(String::as_str))),
            );
            proxy.stderr(std::fs::File::options().create(true).append(true).open(&log)?);
            Host::start(proxy)
        };
        let hosts: Vec<_> = std::thread::scope(|scope| {
            let starting =
                Vec::from_iter((0..PROXIES).map(|number| scope.spawn(move || start(number))));
            starting
                .into_iter()
                .map(|it| it.join().ok().context("a host panicked")?)
                .collect::<Result<_>>()
        })?;
        std::thread::sleep(IDLE);
        let mut used = Self::default();
        hosts.iter().try_for_each(|host| used.add(host.process.0.id()))?;
        hosts.into_iter().try_for_each(Host::finish)?;
        used.warnings = std::fs::read_to_string(log)?.matches("WARN").count();
        Ok(used)
    }

    fn add(&mut self, process: u32) -> Result<()> {
        let memory = std::fs::read_to_string(format!("/proc/{process}/smaps_rollup"))?;
        let share =
            memory.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next());
        self.mebibytes += share.context("no Pss")?.parse::<f64>()? / 1024.0;
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both calls write only to the values that they are given.
        unsafe {
            libc::clock_getcpuclockid(process.cast_signed(), &raw mut clock);
            libc::clock_gettime(clock, &raw mut time);
        }
        self.seconds += time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
        self.threads += std::fs::read_dir(format!("/proc/{process}/task"))?.count();
        Ok(())
    }
}

fn main() -> Result<()> {
    if let Some(served) = server::take_over() {
        return served;
    }
    let baseline = std::env::var("CTXTAX_BASELINE").ok();
    let builds = [("ctxtax", Some(CTXTAX)), ("baseline", baseline.as_deref())];
    println!("{PROXIES} proxies     PSS, MiB   CPU, s  threads  warnings");
    for (name, program) in builds.repeat(ROUNDS) {
        let Some(Use { mebibytes, seconds, threads, warnings }) =
            program.map(Use::of).transpose()?
        else {
            continue;
        };
        println!("{name:<12} {mebibytes:>10.0} {seconds:>8.2} {threads:>8} {warnings:>9}");
    }
    Ok(())
}
