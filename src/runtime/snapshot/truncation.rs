//! Turns the `SIGBUS` from reading a truncated file's mapping into a flag, so that the run in progress can end with an error.

use std::{
    ffi::{c_int, c_void},
    io, mem,
    ops::Range,
    ptr,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::Result;

struct Region {
    address_ranges: Vec<Range<usize>>,
    has_faulted: AtomicBool,
}

/// The handler may lock this: it does so only for a faulting read, and no thread reads a mapping while it holds the lock.
static REGIONS: Mutex<Vec<Arc<Region>>> = Mutex::new(Vec::new());
static PREVIOUS_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

/// While it exists, an unreadable page in one of its address ranges reads as zeros. Drop it before the ranges are unmapped.
pub(super) struct TruncationGuard(Arc<Region>);

impl TruncationGuard {
    pub fn new(address_ranges: Vec<Range<usize>>) -> Result<Self> {
        let region = Arc::new(Region { address_ranges, has_faulted: AtomicBool::new(false) });
        let mut regions = lock_regions();
        if PREVIOUS_ACTION.get().is_none() {
            install_handler()?;
        }
        regions.push(region.clone());
        Ok(Self(region))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.has_faulted.load(Ordering::SeqCst)
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        lock_regions().retain(|region| !Arc::ptr_eq(region, &self.0));
    }
}

fn lock_regions() -> MutexGuard<'static, Vec<Arc<Region>>> {
    REGIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn install_handler() -> io::Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and `handle_signal` has the signature that `SA_SIGINFO` requires.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = handle_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        if libc::sigaction(libc::SIGBUS, &raw const action, &raw mut previous) != 0 {
            return Err(io::Error::last_os_error());
        }
        PREVIOUS_ACTION.get_or_init(|| previous);
    }
    Ok(())
}

/// # Safety
/// Only the kernel or another `SA_SIGINFO` handler may call it.
unsafe extern "C" fn handle_signal(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: `info` is valid, and has an address for `BUS_ADRERR`. The flags of an action state its handler's signature.
    unsafe {
        if (*info).si_code == libc::BUS_ADRERR && replace_with_zeros((*info).si_addr().addr()) {
            return;
        }
        let Some(previous) = PREVIOUS_ACTION.get() else { return };
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&previous.sa_sigaction) {
            libc::sigaction(signal, previous, ptr::null_mut());
            libc::raise(signal);
        } else if previous.sa_flags & libc::SA_SIGINFO != 0 {
            type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        } else {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(previous.sa_sigaction)(signal);
        }
    }
}

/// Returns whether `address` is in a guarded range, which is then readable.
fn replace_with_zeros(address: usize) -> bool {
    let mut faulting_range = None;
    let regions = lock_regions();
    // Sessions that were created concurrently may have recorded each other's mappings.
    for region in regions.iter() {
        if let Some(range) = region.address_ranges.iter().find(|range| range.contains(&address)) {
            region.has_faulted.store(true, Ordering::SeqCst);
            faulting_range = Some(range);
        }
    }
    faulting_range.is_some_and(|range| {
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (start, protection) = (range.start as *mut c_void, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the range is a weight file's mapping, which holds only numbers. Its session discards all later results.
        unsafe { libc::mmap(start, range.len(), protection, flags, -1, 0) != libc::MAP_FAILED }
    })
}
