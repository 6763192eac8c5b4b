//! What the runtime keeps for each device, and each thread's current device.

#![allow(missing_docs)]

use std::cell::Cell;
use std::sync::OnceLock;

use parking_lot::RwLock;
use twinlane::{Device, ErrorKind, FoundMemory, Priority, Stream};

use crate::error::{Code, Failure, Outcome};
use crate::stream::LegacyOrder;

/// Lives as long as the process, like CUDA's primary context.
pub struct Context {
    pub device: Device,
    pub order: LegacyOrder,
    /// The failure with which the device was lost.
    pub fault: OnceLock<Failure>,
    private_stream: OnceLock<Stream>,
}

static CONTEXTS: RwLock<Vec<&'static Context>> = RwLock::new(Vec::new());

thread_local!(static CURRENT: Cell<Option<&'static Context>> = const { Cell::new(None) });

impl Context {
    pub fn of(device: &Device) -> &'static Self {
        let find =
            |contexts: &[&'static Self]| contexts.iter().copied().find(|context| context.device == *device);
        if let Some(context) = find(&CONTEXTS.read()) {
            return context;
        }
        let mut contexts = CONTEXTS.write();
        if let Some(context) = find(&contexts) {
            return context;
        }
        let context = Box::leak(Box::new(Self {
            device: device.clone(),
            order: LegacyOrder::default(),
            fault: OnceLock::new(),
            private_stream: OnceLock::new(),
        }));
        contexts.push(context);
        context
    }

    /// The context of the thread's current device, which at first is Twinlane's default device.
    #[inline]
    pub fn current() -> Outcome<&'static Self> {
        if let Some(context) = CURRENT.get() {
            return Ok(context);
        }
        let device = Device::open_default().map_err(|error| Failure { code: Code::NO_DEVICE, error })?;
        let context = Self::of(&device);
        CURRENT.set(Some(context));
        Ok(context)
    }

    pub(crate) fn current_if_open() -> Option<&'static Self> {
        CURRENT.get()
    }

    /// Sets the thread's current context, and returns the one that it had.
    pub fn swap_current(context: Option<&'static Self>) -> Option<&'static Self> {
        CURRENT.replace(context)
    }

    /// The context of a device of the current device's backend.
    pub fn numbered(ordinal: i32) -> Outcome<&'static Self> {
        let current = Self::current()?;
        let Ok(ordinal) = usize::try_from(ordinal) else {
            return Code::INVALID_DEVICE
                .fail(format!("there is no device {ordinal}; devices are numbered from 0"));
        };
        if ordinal == current.device.ordinal() {
            return Ok(current);
        }
        match Device::open(current.device.backend(), ordinal) {
            Ok(device) => Ok(Self::of(&device)),
            Err(error) if error.kind() == ErrorKind::NoDevice => {
                Err(Failure { code: Code::INVALID_DEVICE, error })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A stream that the program never has, so that waiting for it waits for none of the program's work.
    pub(crate) fn private_stream(&self) -> Outcome<&Stream> {
        if let Some(stream) = self.private_stream.get() {
            return Ok(stream);
        }
        let stream = self.device.dedicated_stream(Priority::Normal)?;
        Ok(self.private_stream.get_or_init(|| stream))
    }

    /// The buffer that holds `address`, on this device or on any other that the runtime has used.
    pub fn locate(&self, address: u64) -> Option<FoundMemory> {
        // SAFETY: as under CUDA, the C++ program answers for the races between its threads.
        let find = |context: &Self| unsafe { context.device.memory_at(address) };
        find(self).or_else(|| CONTEXTS.read().iter().find_map(|context| find(context)))
    }

    /// Like [`locate`](Self::locate), for an address on the host.
    pub fn locate_pinned(address: u64) -> Option<FoundMemory> {
        // SAFETY: as in `locate`.
        CONTEXTS
            .read()
            .iter()
            .find_map(|context| unsafe { twinlane::compat::pinned_at(&context.device, address) })
    }
}

/// Waits for every device that has not yet reported a fault.
pub fn synchronize_all() -> twinlane::Result<()> {
    let contexts = CONTEXTS.read().clone();
    for context in contexts.into_iter().filter(|context| context.fault.get().is_none()) {
        context.device.synchronize()?;
    }
    Ok(())
}
