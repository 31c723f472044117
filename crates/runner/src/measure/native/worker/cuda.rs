//! Waiting for the work that an entry has launched on GPUs.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_LAZY};
use oneknob_format::error::error;
use oneknob_format::records::VisitStatus;

use crate::measure::native::job::Fault;

/// What the driver answers before it is initialised, if it is the toolkit's stub, or with no GPU.
const NOT_IN_USE: [c_int; 3] = [3, 34, 100];

type Context = *mut c_void;

/// Calls a function of the driver, with the type of each argument, and gives its code.
macro_rules! call {
    ($driver:expr, $name:ident($($arg:expr => $kind:ty),*)) => {
        // SAFETY: the types are those of cuda.h, and each pointer is a handle that the driver gave
        // or leads to a local variable.
        unsafe {
            let function = $driver.get::<unsafe extern "C" fn($($kind),*) -> c_int>(stringify!($name));
            Answer { function: stringify!($name), code: function.ok().map(|it| it($($arg),*)) }
        }
    };
}

struct Answer {
    function: &'static str,
    /// Absent if the driver lacks the function.
    code: Option<c_int>,
}

impl Answer {
    fn check(self) -> Result<(), Fault> {
        let why = match self.code {
            Some(0) => return Ok(()),
            Some(code) => error!(
                "its work on the GPU did not finish: {} gave CUDA's error {code}", self.function;
                help: "`compute-sanitizer` finds what a kernel did wrong"
            ),
            None => error!("its work on the GPU cannot be timed: there is no {}", self.function),
        };
        Err(Fault::new(VisitStatus::Crashed, why))
    }
}

/// CUDA's driver, once the entry has loaded it.
#[derive(Default)]
pub struct Cuda(Option<Library>);

impl Cuda {
    /// Looks whether the driver has been loaded since, and then waits. It searches the disk, so it
    /// belongs outside the clock.
    pub fn notice(&mut self) -> Result<(), Fault> {
        if self.0.is_some() {
            return Ok(());
        }
        // SAFETY: with RTLD_NOLOAD nothing is loaded, so no code runs.
        self.0 = unsafe { Library::open(Some("libcuda.so.1"), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
        self.wait()
    }

    /// Waits for every stream of every GPU.
    pub fn wait(&self) -> Result<(), Fault> {
        self.0.as_ref().map_or(Ok(()), wait_for_all)
    }
}

/// That is the current context, and the primary context of each GPU, which CUDA's runtime uses.
fn wait_for_all(driver: &Library) -> Result<(), Fault> {
    let (mut current, mut count) = (null_mut(), 0);
    match call!(driver, cuCtxGetCurrent(&mut current => *mut Context)) {
        Answer { code: Some(code), .. } if NOT_IN_USE.contains(&code) => return Ok(()),
        answer => answer.check()?,
    }
    if !current.is_null() {
        call!(driver, cuCtxSynchronize()).check()?;
    }
    match call!(driver, cuDeviceGetCount(&mut count => *mut c_int)) {
        Answer { code: None, .. } => return Ok(()),
        answer => answer.check()?,
    }
    (0..count).try_for_each(|ordinal| wait_for_primary(driver, ordinal, current))
}

fn wait_for_primary(driver: &Library, ordinal: c_int, current: Context) -> Result<(), Fault> {
    let (mut device, mut flags, mut active, mut primary) = (0, 0, 0, null_mut());
    call!(driver, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int)).check()?;
    call!(driver, cuDevicePrimaryCtxGetState(
        device => c_int, &mut flags => *mut c_uint, &mut active => *mut c_int
    ))
    .check()?;
    // Retaining a context that is not active would create it.
    if active == 0 {
        return Ok(());
    }
    call!(driver, cuDevicePrimaryCtxRetain(&mut primary => *mut Context, device => c_int))
        .check()?;
    if primary != current {
        call!(driver, cuCtxSetCurrent(primary => Context)).check()?;
        call!(driver, cuCtxSynchronize()).check()?;
        call!(driver, cuCtxSetCurrent(current => Context)).check()?;
    }
    call!(driver, cuDevicePrimaryCtxRelease(device => c_int)).check()
}
