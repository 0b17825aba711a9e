//! What Windows does differently: owner-only files, process trees, and a process's parent.

use std::ffi::c_void;
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle, RawHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{
    ERROR_INVALID_FUNCTION, ERROR_NOT_SUPPORTED, FILETIME, GENERIC_ALL, HANDLE, LocalFree,
};
use windows_sys::Win32::Security::Authorization::{
    EXPLICIT_ACCESS_W, SE_FILE_OBJECT, SET_ACCESS, SetEntriesInAclW, SetNamedSecurityInfoW,
    TRUSTEE_IS_SID, TRUSTEE_W,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetTokenInformation, PROTECTED_DACL_SECURITY_INFORMATION,
    SUB_CONTAINERS_AND_OBJECTS_INHERIT, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject,
};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_SUSPENDED, GetCurrentProcess,
    GetProcessTimes, OpenProcess, OpenProcessToken, PROCESS_BASIC_INFORMATION,
    PROCESS_QUERY_LIMITED_INFORMATION,
};

/// For a process that needs no console, and must not get its parent's Ctrl-C.
pub const IN_BACKGROUND: u32 = CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP;
/// For one that [`Job::holding`] is to take. It must start nothing before it is in the job.
pub const FOR_A_JOB: u32 = IN_BACKGROUND | CREATE_SUSPENDED;

#[link(name = "ntdll")]
unsafe extern "system" {
    /// The standard library gives no handle of a child's thread, which `ResumeThread` would need.
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// A process and all that it starts. They are killed when this is dropped, or when its owner is.
pub struct Job(OwnedHandle);

fn checked(has_succeeded: i32) -> io::Result<()> {
    if has_succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
///
/// `handle` is null, or is open and has no other owner.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    checked((!handle.is_null()).into())?;
    // SAFETY: the caller has promised that, and it is not null.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

impl Job {
    /// Takes a process that was started with [`FOR_A_JOB`], and lets it run.
    ///
    /// # Safety
    ///
    /// `process` is an open handle.
    pub unsafe fn holding(process: RawHandle) -> io::Result<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        // SAFETY: both handles are open, and `limits` has the size that is given.
        unsafe {
            let job = Self(owned(CreateJobObjectW(null(), null()))?);
            let (handle, size) = (job.0.as_raw_handle(), size_of_val(&limits) as u32);
            checked(SetInformationJobObject(
                handle,
                JobObjectExtendedLimitInformation,
                (&raw const limits).cast(),
                size,
            ))?;
            checked(AssignProcessToJobObject(handle, process))?;
            if NtResumeProcess(process) < 0 {
                Err(io::Error::other("it cannot be resumed"))
            } else {
                Ok(job)
            }
        }
    }
}

/// Replaces who may use a file or folder by this user alone. What is made in the folder inherits that.
pub fn keep_for_owner(path: &Path) -> io::Result<()> {
    let name: Vec<u16> = path.as_os_str().encode_wide().chain([0]).collect();
    // A `TOKEN_USER` and the longest id that it can point to, aligned for both.
    let (mut user, mut token, mut list, mut written) = ([0_usize; 32], null_mut(), null_mut(), 0);
    // SAFETY: each pointer is to a live value of the size that is given. `list` is freed once, after its use.
    let status = unsafe {
        checked(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &raw mut token))?;
        let (token, size) = (owned(token)?, size_of_val(&user) as u32);
        checked(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            user.as_mut_ptr().cast(),
            size,
            &raw mut written,
        ))?;
        let id = (*user.as_ptr().cast::<TOKEN_USER>()).User.Sid;
        let entry = EXPLICIT_ACCESS_W {
            grfAccessPermissions: GENERIC_ALL,
            grfAccessMode: SET_ACCESS,
            grfInheritance: SUB_CONTAINERS_AND_OBJECTS_INHERIT,
            Trustee: TRUSTEE_W {
                TrusteeForm: TRUSTEE_IS_SID,
                ptstrName: id.cast(),
                ..TRUSTEE_W::default()
            },
        };
        let mut status = SetEntriesInAclW(1, &raw const entry, null(), &raw mut list);
        if status == 0 {
            let parts = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
            status = SetNamedSecurityInfoW(
                name.as_ptr(),
                SE_FILE_OBJECT,
                parts,
                null_mut(),
                null_mut(),
                list,
                null(),
            );
            LocalFree(list.cast::<c_void>());
        }
        status
    };
    match status {
        // Some file systems have no permissions at all.
        0 | ERROR_NOT_SUPPORTED | ERROR_INVALID_FUNCTION => Ok(()),
        error => Err(io::Error::from_raw_os_error(error.cast_signed())),
    }
}

/// The id of this process's parent, and when that started.
pub fn parent() -> io::Result<String> {
    let (mut own, mut times) = (PROCESS_BASIC_INFORMATION::default(), [FILETIME::default(); 4]);
    let [started, ended, in_kernel, in_user] = &mut times;
    // SAFETY: each pointer is to a live value of the size that is given.
    unsafe {
        let size = size_of_val(&own) as u32;
        NtQueryInformationProcess(
            GetCurrentProcess(),
            ProcessBasicInformation,
            (&raw mut own).cast(),
            size,
            null_mut(),
        );
        let parent = owned(OpenProcess(
            PROCESS_QUERY_LIMITED_INFORMATION,
            0,
            own.InheritedFromUniqueProcessId as u32,
        ))?;
        checked(GetProcessTimes(parent.as_raw_handle(), started, ended, in_kernel, in_user))?;
    }
    Ok(format!(
        "{} {} {}",
        own.InheritedFromUniqueProcessId, started.dwHighDateTime, started.dwLowDateTime
    ))
}
