//! What each system tells of other processes.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

/// Linux names the running program by this, even after its file has been replaced or removed.
const RUNNING: &str = "/proc/self/exe";

/// The path that this program was started by. After an upgrade, the new version is there.
pub fn own_program() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    // Linux marks a file that has been replaced.
    let unmarked = path.to_str().and_then(|it| it.strip_suffix(" (deleted)")).map(PathBuf::from);
    Ok(unmarked.filter(|_| !path.exists()).unwrap_or(path))
}

/// For a process that has to be of this very version, where the system allows that.
pub fn running_program() -> io::Result<PathBuf> {
    let running = PathBuf::from(RUNNING);
    if cfg!(target_os = "linux") && running.symlink_metadata().is_ok() {
        Ok(running)
    } else {
        own_program()
    }
}

/// The arguments that this process's parent was started with. Only Linux tells them.
pub fn parents_arguments() -> Vec<String> {
    cfg_select! {
        target_os = "linux" => {{
            let line = std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()));
            String::from_utf8_lossy(&line.unwrap_or_default()).split('\0').skip(1).map(str::to_owned).collect()
        }}
        _ => { Vec::new() }
    }
}

/// Names this process's parent. Ids are used again, so the name also has when it started.
pub fn parent() -> Option<String> {
    cfg_select! {
        windows => { super::windows::parent().ok() }
        target_os = "macos" => {{
            let facts = parents_facts();
            Some(format!("{} {} {}", std::os::unix::process::parent_id(), facts.pbi_start_tvsec, facts.pbi_start_tvusec))
        }}
        _ => {{
            let (started, boot) = (parents_ticks().unwrap_or_default(), read("/proc/sys/kernel/random/boot_id"));
            Some(format!("{} {started} {boot}", std::os::unix::process::parent_id()))
        }}
    }
}

/// Only Linux and macOS tell it.
pub fn parent_started() -> Option<SystemTime> {
    cfg_select! {
        windows => { None }
        target_os = "macos" => {{
            let facts = parents_facts();
            Some(SystemTime::UNIX_EPOCH + std::time::Duration::from_micros(facts.pbi_start_tvsec * 1_000_000 + facts.pbi_start_tvusec))
        }}
        _ => {{
            // SAFETY: `sysconf` takes a plain integer.
            let ticks_a_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64;
            let uptime: f64 = read("/proc/uptime").split(' ').next()?.parse().ok()?;
            let age = uptime - parents_ticks()?.parse::<f64>().ok()? / ticks_a_second;
            SystemTime::now().checked_sub(std::time::Duration::try_from_secs_f64(age.max(0.0)).ok()?)
        }}
    }
}

#[cfg(target_os = "macos")]
fn parents_facts() -> libc::proc_bsdinfo {
    let (id, size) = (std::os::unix::process::parent_id(), size_of::<libc::proc_bsdinfo>() as i32);
    // SAFETY: the struct is plain integers, so zeros are valid, and it has the size that is given.
    unsafe {
        let mut facts: libc::proc_bsdinfo = std::mem::zeroed();
        libc::proc_pidinfo(
            id.cast_signed(),
            libc::PROC_PIDTBSDINFO,
            0,
            (&raw mut facts).cast(),
            size,
        );
        facts
    }
}

/// From the machine's start to the parent's.
#[cfg(all(unix, not(target_os = "macos")))]
fn parents_ticks() -> Option<String> {
    let status = read(&format!("/proc/{}/stat", std::os::unix::process::parent_id()));
    Some(status.rsplit(')').next()?.split_whitespace().nth(19)?.to_owned())
}

#[cfg(all(unix, not(target_os = "macos")))]
fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

#[cfg(target_os = "macos")]
pub fn children_of(process: i32) -> Vec<i32> {
    let mut children = vec![0; 1024];
    // SAFETY: the buffer has the size that is given.
    unsafe {
        libc::proc_listchildpids(
            process,
            children.as_mut_ptr().cast(),
            size_of_val(&children[..]) as i32,
        )
    };
    children.retain(|child| *child > 0);
    children
}

#[cfg(all(unix, not(target_os = "macos")))]
pub fn children_of(process: i32) -> Vec<i32> {
    let threads =
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// So that it goes on when the host ends this process's group.
pub fn detach(command: &mut Command) {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    std::os::windows::process::CommandExt::creation_flags(command, super::windows::IN_BACKGROUND);
}

/// Windows cannot load much without `SystemRoot`, so that stays.
pub fn clear_environment(command: &mut Command) {
    let needed = std::env::var_os("SystemRoot").filter(|_| cfg!(windows));
    command.env_clear().envs(needed.map(|folder| ("SystemRoot", folder)));
}
