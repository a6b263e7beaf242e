//! What this host offers.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use fishplate::{FastPath, Gid, Gpu, NetworkInterface, RdmaPort, Survey, UnknownSetting};

use super::{Keeper, fishplate_report, publish};
use crate::settings::{fishplate_settings, translate};
use crate::status::fishplate_status;

/// A network interface.
#[repr(C)]
pub struct fishplate_interface {
    /// Such as `eth0`.
    pub name: *const c_char,
    /// Without the link-local ones.
    pub addresses: *const *const c_char,
    /// For each address, the bits that name its subnet.
    pub prefix_lengths: *const u8,
    /// How many there are.
    pub address_count: usize,
    /// Such as `up` or `down`, or null if the kernel does not say.
    pub state: *const c_char,
    /// Its line rate, or 0.
    pub megabits_per_second: u32,
    /// The largest packet, or 0.
    pub mtu_bytes: u32,
    /// Whether it may carry data between hosts.
    pub is_used: bool,
}

/// An address of an RDMA port.
#[repr(C)]
pub struct fishplate_gid {
    /// As in `verbs:DEVICE:gid=INDEX`.
    pub index: u8,
    /// An IPv4 one is given as such.
    pub address: *const c_char,
    /// Such as `RoCE v2`, or null.
    pub kind: *const c_char,
    /// The network interface whose address it is, or null.
    pub interface_name: *const c_char,
}

/// A port of an RDMA device.
#[repr(C)]
pub struct fishplate_rdma_port {
    /// Such as `mlx5_0`.
    pub device: *const c_char,
    /// From 1.
    pub number: u8,
    /// Such as `ACTIVE` or `DOWN`.
    pub state: *const c_char,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: *const c_char,
    /// Such as `100 Gb/sec (4X EDR)`.
    pub rate: *const c_char,
    /// The entries of its address table that are not empty.
    pub gids: *const fishplate_gid,
    /// How many there are.
    pub gid_count: usize,
    /// The address and MTU with which it carries data, or null if it carries none.
    pub usage: *const c_char,
    /// The GID that it then sends from, or -1.
    pub gid_index: i16,
    /// The largest path MTU that it then offers, or 0.
    pub mtu_bytes: u16,
}

/// A GPU.
#[repr(C)]
pub struct fishplate_gpu {
    /// As in `FISHPLATE_GPU`.
    pub pci_address: *const c_char,
    /// The cards that carry data, nearest first.
    pub cards: *const *const c_char,
    /// How many there are.
    pub card_count: usize,
}

/// Something that makes transfers faster, and that they can do without.
#[repr(C)]
pub struct fishplate_fast_path {
    /// Such as `io_uring`.
    pub name: *const c_char,
    /// What happens while it is off.
    pub fallback: *const c_char,
    /// Why it is off, or null if it is on.
    pub cause: *const c_char,
    /// What to change, or null if it is on.
    pub cure: *const c_char,
}

/// What a domain would find on this host. An empty list is null.
#[repr(C)]
pub struct fishplate_survey {
    /// The rails that may carry data: `shm`, `tcp` or `verbs`.
    pub rails: *const *const c_char,
    /// How many there are.
    pub rail_count: usize,
    /// Those that have an address.
    pub interfaces: *const fishplate_interface,
    /// How many there are.
    pub interface_count: usize,
    /// All that the kernel knows, usable or not.
    pub rdma_ports: *const fishplate_rdma_port,
    /// How many there are.
    pub rdma_port_count: usize,
    /// NVIDIA's.
    pub gpus: *const fishplate_gpu,
    /// How many there are.
    pub gpu_count: usize,
    /// On or off.
    pub fast_paths: *const fishplate_fast_path,
    /// How many there are.
    pub fast_path_count: usize,
    /// A sentence about each variable that starts with `FISHPLATE_`, and that nothing reads.
    pub unknown_settings: *const *const c_char,
    /// How many there are.
    pub unknown_setting_count: usize,
}

fn interface(keeper: &mut Keeper, interface: &NetworkInterface) -> fishplate_interface {
    fishplate_interface {
        name: keeper.text(&interface.name),
        addresses: keeper.texts(&interface.addresses),
        prefix_lengths: keeper.list(&interface.prefix_lengths, |_, bits| *bits),
        address_count: interface.addresses.len(),
        state: keeper.text_if(interface.state.as_ref()),
        megabits_per_second: interface.megabits_per_second.unwrap_or(0),
        mtu_bytes: interface.mtu.unwrap_or(0),
        is_used: interface.is_used,
    }
}

fn gid(keeper: &mut Keeper, gid: &Gid) -> fishplate_gid {
    fishplate_gid {
        index: gid.index,
        address: keeper.text(gid.address),
        kind: keeper.text_if(gid.kind.as_ref()),
        interface_name: keeper.text_if(gid.interface.as_ref()),
    }
}

fn rdma_port(keeper: &mut Keeper, port: &RdmaPort) -> fishplate_rdma_port {
    fishplate_rdma_port {
        device: keeper.text(&port.device),
        number: port.number,
        state: keeper.text(&port.state),
        link_layer: keeper.text(&port.link_layer),
        rate: keeper.text(&port.rate),
        gids: keeper.list(&port.gids, gid),
        gid_count: port.gids.len(),
        usage: keeper.text_if(port.usage.as_ref()),
        gid_index: port.gid_index.map_or(-1, i16::from),
        mtu_bytes: port.mtu.unwrap_or(0),
    }
}

fn gpu(keeper: &mut Keeper, gpu: &Gpu) -> fishplate_gpu {
    let (pci_address, cards) = (keeper.text(gpu.address), keeper.texts(&gpu.cards));
    fishplate_gpu { pci_address, cards, card_count: gpu.cards.len() }
}

fn fast_path(keeper: &mut Keeper, path: &FastPath) -> fishplate_fast_path {
    fishplate_fast_path {
        name: keeper.text(path.name),
        fallback: keeper.text(path.fallback),
        cause: keeper.text_if(path.hindrance.as_ref().map(|it| &it.cause)),
        cure: keeper.text_if(path.hindrance.as_ref().map(|it| &it.cure)),
    }
}

/// Fills `survey`, whose lists and texts last until the caller passes `report` to `fishplate_report_destroy`. It sends
/// nothing, and fails as `fishplate_domain_create` would if a rail that was asked for is missing. `settings` is copied,
/// and may be null. Any thread may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fishplate_report_survey(
    settings: Option<&fishplate_settings>,
    survey: Option<&mut MaybeUninit<fishplate_survey>>,
    report: Option<&mut MaybeUninit<*mut fishplate_report>>,
) -> fishplate_status {
    publish((survey, "survey"), report, |keeper| {
        // SAFETY: the caller's texts end in zeros.
        let found = Survey::new(&unsafe { translate(settings) }?)?;
        let unknown = UnknownSetting::all();
        Ok(fishplate_survey {
            rails: keeper.texts(&found.rails),
            rail_count: found.rails.len(),
            interfaces: keeper.list(&found.interfaces, interface),
            interface_count: found.interfaces.len(),
            rdma_ports: keeper.list(&found.rdma_ports, rdma_port),
            rdma_port_count: found.rdma_ports.len(),
            gpus: keeper.list(&found.gpus, gpu),
            gpu_count: found.gpus.len(),
            fast_paths: keeper.list(&found.fast_paths, fast_path),
            fast_path_count: found.fast_paths.len(),
            unknown_settings: keeper.texts(&unknown),
            unknown_setting_count: unknown.len(),
        })
    })
}
