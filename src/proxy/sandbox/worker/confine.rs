//! What the kernel forbids a worker. The engines offer no way out; this holds if one has a flaw.

use anyhow::Result;

/// Only Linux's kernel holds a process to a limit on its memory, so elsewhere the allocator counts.
#[cfg(not(target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, usize::MAX);

pub(super) fn confine(memory: usize) -> Result<()> {
    #[cfg(not(target_os = "linux"))]
    ALLOCATOR
        .set_limit(memory)
        .map_err(|()| anyhow::anyhow!("it is over sandbox.memory already"))?;
    #[cfg(unix)]
    limit_resources(memory)?;
    #[cfg(target_os = "linux")]
    filter_system_calls()?;
    Ok(())
}

#[cfg(unix)]
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn limit_resources(memory: usize) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    // SAFETY: this process has opened nothing. These are descriptors that a host let leak.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
    }
    let limits: [(_, usize); _] = [
        #[cfg(target_os = "linux")]
        (libc::RLIMIT_DATA, memory),
        (libc::RLIMIT_CORE, 0),
        (libc::RLIMIT_FSIZE, 0),
        (libc::RLIMIT_NOFILE, 0),
        (libc::RLIMIT_NPROC, 0),
    ];
    for (resource, limit) in limits {
        let limit =
            libc::rlimit { rlim_cur: limit as libc::rlim_t, rlim_max: limit as libc::rlim_t };
        // SAFETY: the pointer is to a live `rlimit`.
        if unsafe { libc::setrlimit(resource, &raw const limit) } != 0 {
            let error = std::io::Error::last_os_error();
            // That refusal means that a lower limit is in force already.
            if error.kind() != std::io::ErrorKind::PermissionDenied {
                return Err(error);
            }
        }
    }
    Ok(())
}

/// Leaves the pipes, memory, the clock and exiting. All else fails with `EPERM`.
#[cfg(target_os = "linux")]
fn filter_system_calls() -> Result<()> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let allowed = [
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_mremap,
        libc::SYS_munmap,
        libc::SYS_mprotect,
        libc::SYS_madvise,
        libc::SYS_futex,
        libc::SYS_sched_yield,
        libc::SYS_clock_gettime,
        libc::SYS_gettimeofday,
        libc::SYS_getrandom,
        libc::SYS_gettid,
        libc::SYS_sigaltstack,
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigprocmask,
        libc::SYS_rt_sigreturn,
        libc::SYS_restart_syscall,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];
    let filter = SeccompFilter::new(
        allowed.into_iter().map(|call| (call, Vec::new())).collect(),
        SeccompAction::Errno(libc::EPERM.unsigned_abs()),
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)?)
}
