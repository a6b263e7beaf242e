//! The network devices that NCCL is shown: one for each set of cards.

use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use fishplate_transport::raw::CardSet;
use fishplate_transport::{Error, Result, Settings};

use crate::abi::{GROUP_MAX, POINTER_CUDA, POINTER_DMA_BUF, POINTER_HOST, Properties};
use crate::log;

/// NCCL keeps their number and their strings, so they are listed once in a process.
static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();

pub struct Device {
    pub cards: CardSet,
    index: c_int,
    name: CString,
    pci_path: Option<CString>,
}

/// Lists the devices, unless that has succeeded before.
pub fn find() -> Result<()> {
    if DEVICES.get().is_some() {
        return Ok(());
    }
    let settings = Settings::from_env()?;
    log::forward_events();
    let devices = (0..).zip(CardSet::all(&settings)?).map(Device::new).collect();
    DEVICES.get_or_init(|| devices).iter().for_each(|device| log::info(&device.describe()));
    Ok(())
}

pub fn all() -> &'static [Device] {
    DEVICES.get().map_or(&[], Vec::as_slice)
}

pub fn get(index: c_int) -> Result<&'static Device> {
    usize::try_from(index).ok().and_then(|index| all().get(index)).ok_or_else(|| {
        Error::invalid(format_args!(
            "there is no device {index} among the plugin's {}",
            all().len()
        ))
    })
}

impl Device {
    fn new((index, cards): (c_int, CardSet)) -> Self {
        let text = |bytes: &[u8]| CString::new(bytes).unwrap_or_default();
        let pci_path = cards.pci_path.as_ref().map(|path| text(path.as_os_str().as_bytes()));
        Self { index, name: text(cards.name.as_bytes()), pci_path, cards }
    }

    /// Whether NCCL may pass it GPU memory.
    pub fn reaches_gpus(&self) -> bool {
        self.cards.takes_dma_bufs || self.cards.takes_device_pointers
    }

    pub fn properties<const MEMBERS: usize, Later: Default>(
        &'static self,
    ) -> Properties<MEMBERS, Later> {
        /// NCCL cuts messages here anyway.
        const BYTES_MAX: usize = 1 << 30;
        let cards = &self.cards;
        let flag = |flag, is_set| if is_set { flag } else { 0 };
        Properties {
            name: self.name.as_ptr(),
            pci_path: self.pci_path.as_ref().map_or(std::ptr::null(), |path| path.as_ptr()),
            guid: cards.guid,
            pointer_kinds: POINTER_HOST
                | flag(POINTER_CUDA, cards.takes_device_pointers)
                | flag(POINTER_DMA_BUF, cards.takes_dma_bufs),
            is_registration_global: 1,
            forces_flush: 0,
            megabits_per_second: cards.megabits_per_second.try_into().unwrap_or(c_int::MAX),
            port: cards.port.into(),
            // Unknown, as in NCCL's own transports, so that its tuning stays the same.
            latency_microseconds: 0.0,
            comms_max: 1 << 16,
            group_max: GROUP_MAX as c_int,
            offload_kind: 0,
            offload_version: 0,
            member_count: 1,
            members: std::array::from_fn(|place| flag(self.index, place == 0)),
            message_bytes_max: BYTES_MAX,
            collective_bytes_max: BYTES_MAX,
            later: Later::default(),
        }
    }

    fn describe(&self) -> String {
        let CardSet { name, megabits_per_second, takes_dma_bufs, .. } = &self.cards;
        let memory = match self.reaches_gpus() {
            true if *takes_dma_bufs => "GPU memory through dma-buf",
            true => "GPU memory through nvidia-peermem",
            false => "host memory only",
        };
        format!("device {} is {name}, {megabits_per_second} Mb/s, {memory}", self.index)
    }
}
